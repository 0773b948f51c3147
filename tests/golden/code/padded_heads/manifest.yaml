version: 1
name: golden
meshes:
  heads: {system: t3k, shape: [1, 8], parallel: {tensor: 1}}
modules:
  Attention: {kind: attention, input: [1, 128, 3584], heads: 28, kv_heads: 4, causal: true, rope: {theta: 1e6}}
