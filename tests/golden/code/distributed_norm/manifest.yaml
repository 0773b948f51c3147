version: 1
name: golden
host: tt_dit
meshes:
  features: {system: t3k, shape: [1, 8], parallel: {tensor: 1}}
modules:
  Norm: {kind: rms_norm, input: [1, 128, 2432], eps: 1e-6, input_placement: sharded}
