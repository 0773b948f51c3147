version: 1
name: golden
meshes:
  channels: {system: t3k, shape: [1, 4], parallel: {tensor: 1}}
  patches: {system: t3k, shape: [2, 4], parallel: {height: 0, width: 1}}
modules:
  Smooth:
    kind: conv2d
    input: [1, 510, 512, 128]
    out_channels: 128
    kernel_size: 3
    padding: 1
    per_mesh: {channels: {split: in}}
