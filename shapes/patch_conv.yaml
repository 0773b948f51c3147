# Patch parallelism: each chip convolves its own rows or columns, and takes only a halo from its neighbours.
version: 1
name: patch_conv
runtime: shared
meshes:
  t3k: {system: t3k, parallel: {height: 0, width: 1}}
  p150x4: {system: p150x4, parallel: {height: 1}}
  galaxy: {system: galaxy, parallel: {height: 0, width: 1}}
  bh_galaxy: {system: bh_galaxy, parallel: {tensor: 0, height: 1}}
modules:
  Smooth:
    kind: conv2d
    input: [1, 1024, 1024, 256]
    out_channels: 256
    kernel_size: 3
    padding: 1
  # A first layer: every chip gets the whole picture, of a size that no mesh divides, and cuts its own window.
  Stem:
    kind: conv2d
    input: [1, 250, 333, 3]
    input_placement: replicated
    out_channels: 64
    kernel_size: 5
    stride: 2
    padding: 2
    padding_mode: replicate
