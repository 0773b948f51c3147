# The double-stream blocks of FLUX.1 at 1024x1024, written by hand. They load from diffusers' `FluxTransformer2DModel`.
version: 1
name: flux1_blocks
runtime: shared
meshes:
  t3k: {system: t3k, shape: [2, 4], parallel: {sequence: 0, tensor: 1}}
blocks:
  double_block:
    inputs: [x, prompt, temb]
    layers:
      norm1.linear: &modulation {kind: linear, out_features: 18432}
      norm1_context.linear: *modulation
      norm1.norm: &norm {kind: layer_norm, affine: false, eps: 1e-6}
      norm1_context.norm: *norm
      attn:
        {kind: attention, heads: 24, bias: true, qk_norm: true, joint: true, rope: {tables: true, pairs: adjacent},
         keys: {q_proj: to_q, k_proj: to_k, v_proj: to_v, o_proj: to_out.0, q_norm: norm_q, k_norm: norm_k,
                add_o_proj: to_add_out, add_q_norm: norm_added_q, add_k_norm: norm_added_k}}
      norm2: *norm
      norm2_context: *norm
      ff: &ff {kind: mlp, hidden_features: 12288, activation: gelu_tanh, keys: {up_proj: net.0.proj, down_proj: net.2}}
      ff_context: *ff
    forward: |
      time = silu(temb)
      shift, scale, gate, ff_shift, ff_scale, ff_gate = chunk(norm1.linear(time), 6)
      p_shift, p_scale, p_gate, p_ff_shift, p_ff_scale, p_ff_gate = chunk(norm1_context.linear(time), 6)
      attended, p_attended = attn(norm1.norm(x) * (1 + scale) + shift, norm1_context.norm(prompt) * (1 + p_scale) + p_shift)
      x = x + gate * attended
      x = x + ff_gate * ff(norm2(x) * (1 + ff_scale) + ff_shift)
      prompt = prompt + p_gate * p_attended
      prompt = prompt + p_ff_gate * ff_context(norm2_context(prompt) * (1 + p_ff_scale) + p_ff_shift)
      return x, prompt
modules:
  DoubleBlocks:
    kind: graph
    inputs: {x: [1, 4096, 3072], prompt: {batch: 1, text: 512, features: 3072}, temb: [1, 3072]}
    layers:
      transformer_blocks: {kind: double_block, repeat: 19}
    forward: |
      x, prompt = transformer_blocks(x, prompt, temb)
      return x, prompt
