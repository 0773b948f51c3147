# The distinct 3x3 convolutions of Stable Diffusion 3.5's decoder at 1024x1024, for use one at a time in a
# hand-written model that splits channels over four chips.
version: 1
name: vae_convs
runtime: shared
x-conv: &conv {kind: conv2d, kernel_size: 3, padding: 1}
x-split: &split {<<: *conv, split: out, input_placement: sharded}
meshes:
  tp4: {system: t3k, shape: [1, 4], parallel: {tensor: 1}}
modules:
  ConvIn: {<<: *conv, input: [1, 128, 128, 16], out_channels: 512, split: out}
  Conv512: {<<: *split, input: [[1, 128, 128, 512], [1, 256, 256, 512], [1, 512, 512, 512]], out_channels: 512}
  Conv512To256: {<<: *split, input: [1, 512, 512, 512], out_channels: 256}
  Conv256: {<<: *split, input: [[1, 512, 512, 256], [1, 1024, 1024, 256]], out_channels: 256}
  Conv256To128: {<<: *split, input: [1, 1024, 1024, 256], out_channels: 128}
  Conv128: {<<: *split, input: [1, 1024, 1024, 128], out_channels: 128}
  ConvOut: {<<: *conv, input: [1, 1024, 1024, 128], out_channels: 3, input_placement: sharded}
