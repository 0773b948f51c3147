version: 1
name: tiny_layers
host: tt_dit
host_import: tiny_dit # a real pipeline leaves this out, and gets models.tt_dit.layers.module
meshes:
  tp4: {system: t3k, shape: [1, 4], parallel: {tensor: 1}}
modules:
  Widen: # yields its channels split over the chips, which is how the hand-written layer takes them
    kind: conv2d
    input: [1, 32, 32, 32]
    out_channels: 128
    kernel_size: 3
    padding: 1
    split: out
  Narrow:
    kind: conv2d
    input: [1, 32, 32, 128]
    out_channels: 128
    kernel_size: 3
    padding: 1
    split: in
    input_placement: replicated
