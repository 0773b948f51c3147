version: 1
name: golden
meshes:
  part: {system: t3000, paralel: {tensor: 1}}
modules:
  Smooth:
    kind: conv2d
    input: [1, 64, 64, 32]
    in_channels: 32
    out_chanels: 32
    kernel_size: 3
    dtype: bf16
    per_mesh: {prat: {stride: 2}}
