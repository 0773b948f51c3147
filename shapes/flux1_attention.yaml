# The attention of a FLUX.1 double-stream block at 1024x1024, loaded from a diffusers block's `attn`.
version: 1
name: flux1_attention
runtime: shared
meshes:
  t3k: {system: t3k, shape: [2, 4], parallel: {sequence: 0, tensor: 1}}
  galaxy: {system: galaxy, shape: [4, 8], parallel: {sequence: 0, tensor: 1}}
  bh_galaxy: {system: bh_galaxy, shape: [4, 8], parallel: {sequence: 0, tensor: 1}}
modules:
  JointAttention:
    kind: attention
    input: [1, 4096, 3072]
    heads: 24
    bias: true
    qk_norm: {eps: 1e-6}
    rope: {tables: true, pairs: adjacent}  # the pipeline makes them from each patch's row and column
    joint: {tokens: 512}
    keys:
      q_proj: to_q
      k_proj: to_k
      v_proj: to_v
      o_proj: to_out.0
      q_norm: norm_q
      k_norm: norm_k
      add_o_proj: to_add_out
      add_q_norm: norm_added_q
      add_k_norm: norm_added_k
