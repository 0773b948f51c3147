version: 1
name: golden
meshes:
  one: {system: n150}
modules:
  TooFew:
    kind: conv2d
    input: [1, 1024, 1024, 128]
    out_channels: 3
    kernel_size: 3
    padding: 1
    slices: {count: 4, direction: width}
  TooMany:
    kind: conv2d
    input: [1, 128, 128, 16]
    out_channels: 512
    kernel_size: 3
    padding: 1
    slices: {count: 8, direction: width}
