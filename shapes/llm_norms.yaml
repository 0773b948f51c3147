# The RMS norms of three language models. Each serves a prefill of 2,048 tokens, and a decode step of 32 users,
# with one set of weights.
version: 1
name: llm_norms
runtime: shared
meshes:
  n150: {system: n150}
  n300: {system: n300, parallel: {tensor: 1}}
  t3k: {system: t3k, shape: [1, 8], fabric: ring, parallel: {tensor: 1}}
  galaxy: {system: galaxy, shape: [8, 4], parallel: {tensor: 1}}
  p150: {system: p150}
  p150x4: {system: p150x4, parallel: {tensor: 1}}
  p150x8: {system: p150x8, shape: [1, 8], parallel: {tensor: 1}}
  bh_galaxy: {system: bh_galaxy, shape: [8, 4], parallel: {tensor: 1}}
modules:
  Llama8BNorm:
    kind: rms_norm
    input: [[1, 32, 4096], [1, 2048, 4096]]
    mode: [prefill, decode]
    eps: 1e-5
  Llama70BNorm:
    kind: rms_norm
    input: [[1, 32, 8192], [1, 2048, 8192]]
    mode: [prefill, decode]
    eps: 1e-5
  Gemma27BNorm:
    kind: rms_norm
    input: [[1, 32, 5376], [1, 2048, 5376]]
    mode: [prefill, decode]
    eps: 1e-6
    unit_offset: true
