version: 1
name: golden
meshes:
  one: {system: n150, l1_reserve: 16k}
modules:
  Smooth:
    kind: conv2d
    input: [1, 64, 0, 32]
    out_channels: 010
    kernel_size: 16:9
    bias: on
    bias: false
