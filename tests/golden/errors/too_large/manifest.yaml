version: 1
name: golden
meshes:
  one: {system: n150}
modules:
  Huge: {kind: conv2d, input: [1, 8192, 8192, 128], out_channels: 128, kernel_size: 3, padding: 1}
