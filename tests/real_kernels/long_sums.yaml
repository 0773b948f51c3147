# Sums as long as real models', and the settings that keep the fewest bits. The random sweep has neither.
version: 1
name: long_sums
meshes:
  one: {system: n150}
x-half: &half {compute: {fp32_accumulation: false}}
x-lofi: &lofi {compute: {fidelity: lofi, approximate: true}}
modules:
  Linear: &linear {kind: linear, input: [1, 32, 14336], out_features: 32}
  LinearHalf: {<<: [*half, *linear]}
  LinearLofi: {<<: [*lofi, *linear]}
  Conv: &conv {kind: conv2d, input: [1, 4, 32, 1024], out_channels: 32, kernel_size: 3, padding: 1}
  ConvLofi: {<<: [*lofi, *conv]}
  ConvInBlockFloats: {<<: *conv, input: [1, 4, 8, 1024], out_channels: 128, dtype: bfloat8_b, shard_layout: width}
  Rms: {kind: rms_norm, input: [1, 32, 8192], eps: 1e-6}
  LayerNorm: {kind: layer_norm, input: [1, 32, 8192]}
  GroupNorm: {kind: group_norm, input: [1, 128, 128, 32], groups: 8}
  Attention: {kind: attention, input: [1, 1024, 64], heads: 1}
  MlpLofi: {<<: *lofi, kind: mlp, input: [1, 32, 64], hidden_features: 4096, gated: true}
  ConvAcrossCores: {<<: *conv, input: [1, 4, 8, 2048], out_channels: 128, shard_layout: width}
  TallConv: {kind: conv2d, input: [1, 140, 8, 32], out_channels: 32, kernel_size: [128, 1]}
  Conv3d: {kind: conv3d, input: [1, 3, 4, 8, 1024], out_channels: 32, kernel_size: 3, padding: 1}
  GlobalPool: {kind: adaptive_avg_pool2d, input: [1, 128, 128, 32], output_size: 1}
  GroupNormByMatmul: {kind: group_norm, input: [1, 256, 256, 32], groups: 8, form: matmul}
