# Stable Diffusion 3.5 large's transformer at 1024x1024, with classifier-free guidance. Apart from `runtime`, it is as imported:
#   shardwright import benchmarks/configs/sd35_large.json --system t3k --batch 2 --parallel batch=0,tensor=1
version: 1
name: sd35_large  # of the generated package
runtime: shared
meshes:  # one generated file each; `shardwright explain` shows how each is laid out
  t3k: {system: t3k, parallel: {batch: 0, tensor: 1}}
blocks:
  joint_transformer_block:
    inputs: [x, context, conditioning]
    layers:
      norm1.linear: {kind: linear, out_features: 14592}
      norm1.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      norm1_context.linear: {kind: linear, out_features: 14592}
      norm1_context.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      attn: {kind: attention, heads: 38, joint: true, bias: true, qk_norm: true, keys: {q_proj: to_q, k_proj: to_k,
        v_proj: to_v, q_norm: norm_q, k_norm: norm_k, add_q_norm: norm_added_q, add_k_norm: norm_added_k,
        o_proj: to_out.0, add_o_proj: to_add_out}}
      norm2: {kind: layer_norm, eps: 1.0e-06, affine: false}
      ff: {kind: mlp, hidden_features: 9728, activation: gelu_tanh, keys: {up_proj: net.0.proj, down_proj: net.2}}
      norm2_context: {kind: layer_norm, eps: 1.0e-06, affine: false}
      ff_context: {kind: mlp, hidden_features: 9728, activation: gelu_tanh, keys: {up_proj: net.0.proj,
        down_proj: net.2}}
    forward: |
      emb = silu(conditioning)
      shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp = chunk(norm1.linear(emb), 6)
      shift_msa2, scale_msa2, gate_msa2, shift_mlp2, scale_mlp2, gate_mlp2 = chunk(norm1_context.linear(emb), 6)
      x2 = norm1_context.norm(context) * (scale_msa2 + 1) + shift_msa2
      attn_output, context_attn_output = attn(norm1.norm(x) * (scale_msa + 1) + shift_msa, x2)
      x = x + gate_msa * attn_output
      x = x + gate_mlp * ff(norm2(x) * (scale_mlp + 1) + shift_mlp)
      context = context + gate_msa2 * context_attn_output
      context = context + gate_mlp2 * ff_context(norm2_context(context) * (scale_mlp2 + 1) + shift_mlp2)
      return x, context
  joint_transformer_block_2:
    inputs: [x, conditioning, context]
    layers:
      norm1.linear: {kind: linear, out_features: 14592}
      norm1.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      norm1_context.linear: {kind: linear, out_features: 4864}
      norm1_context.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      attn: {kind: attention, heads: 38, joint: {output: false}, bias: true, qk_norm: true, keys: {q_proj: to_q,
        k_proj: to_k, v_proj: to_v, q_norm: norm_q, k_norm: norm_k, add_q_norm: norm_added_q, add_k_norm: norm_added_k,
        o_proj: to_out.0}}
      norm2: {kind: layer_norm, eps: 1.0e-06, affine: false}
      ff: {kind: mlp, hidden_features: 9728, activation: gelu_tanh, keys: {up_proj: net.0.proj, down_proj: net.2}}
    forward: |
      emb = silu(conditioning)
      shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp = chunk(norm1.linear(emb), 6)
      scale, shift = chunk(norm1_context.linear(emb), 2)
      x2 = attn(norm1.norm(x) * (scale_msa + 1) + shift_msa, norm1_context.norm(context) * (scale + 1) + shift)
      x = x + gate_msa * x2
      x = x + gate_mlp * ff(norm2(x) * (scale_mlp + 1) + shift_mlp)
      return x
modules:
  Model:
    kind: graph
    copies: 1  # loaded at once: the plan leaves room for them all
    inputs:
      hidden_states: [2, 128, 128, 16]
      encoder_hidden_states: {batch: 2, text: 333, features: 4096}
      pooled_projections: [2, 2048]
      timestep: [2, 1]
    dtypes: {timestep: float32}
    torch:
      arguments: [hidden_states, encoder_hidden_states, pooled_projections, timestep]
      channels_first: [hidden_states, y]
      returns: {sample: y}
    layers:
      pos_embed.proj: {kind: conv2d, out_channels: 2432, kernel_size: 2, stride: 2}
      pos_embed.pos_embed: {kind: position_table, size: [192, 192], crop: centre, stored: bare}
      time_text_embed.time_proj: {kind: timesteps, channels: 256, flip_sin_to_cos: true, downscale_freq_shift: 0}
      time_text_embed.timestep_embedder: {kind: mlp, hidden_features: 2432, out_features: 2432,
        keys: {up_proj: linear_1, down_proj: linear_2}}
      time_text_embed.text_embedder: {kind: mlp, hidden_features: 2432, out_features: 2432, keys: {up_proj: linear_1,
        down_proj: linear_2}}
      context_embedder: {kind: linear, out_features: 2432}
      transformer_blocks: {kind: joint_transformer_block, repeat: 37}
      transformer_blocks.37: {kind: joint_transformer_block_2}
      norm_out.linear: {kind: linear, out_features: 4864}
      norm_out.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      proj_out: {kind: linear, out_features: 64}
    forward: |
      x = pos_embed.pos_embed(pos_embed.proj(hidden_states))
      sample = time_text_embed.timestep_embedder(time_text_embed.time_proj(timestep))
      conditioning = sample + time_text_embed.text_embedder(pooled_projections)
      x2, context = transformer_blocks(to_tokens(x), context_embedder(encoder_hidden_states), conditioning)
      x2 = transformer_blocks.37(x2, conditioning, context)
      scale, shift = chunk(norm_out.linear(silu(conditioning)), 2)
      y = unpatchify(to_image(proj_out(norm_out.norm(x2) * (scale + 1) + shift), x), 2)
      return y
