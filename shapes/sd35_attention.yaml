# The joint attention of Stable Diffusion 3.5 Large at 1024x1024, loaded from a diffusers block's `attn`.
version: 1
name: sd35_attention
runtime: shared
meshes:
  t3k: {system: t3k, shape: [2, 4], parallel: {batch: 0, tensor: 1}}
  galaxy: {system: galaxy, shape: [4, 8], parallel: {sequence: 0, tensor: 1}}
  p150x8: {system: p150x8, shape: [2, 4], parallel: {batch: 0, tensor: 1}}
  # Half of a Galaxy, as each side of classifier-free guidance gets.
  half_galaxy: {system: galaxy, shape: [4, 4], parallel: {sequence: 0, tensor: 1}}
modules:
  JointAttention:
    kind: attention
    input: [2, 4096, 2432]  # with and without the prompt's guidance
    heads: 38
    bias: true
    qk_norm: {eps: 1e-6}
    joint: {tokens: 333}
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
