# FLUX.1-dev's transformer at 1024x1024. Apart from `runtime`, it is as imported:
#   shardwright import benchmarks/configs/flux1_dev.json --system t3k --parallel tensor=0,sequence=1
version: 1
name: flux1_dev  # of the generated package
runtime: shared
meshes:  # one generated file each; `shardwright explain` shows how each is laid out
  t3k: {system: t3k, parallel: {tensor: 0, sequence: 1}}
blocks:
  flux_transformer_block:
    inputs: [x, context, conditioning, cos, sin, prompt_cos, prompt_sin]
    layers:
      norm1.linear: {kind: linear, out_features: 18432}
      norm1.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      norm1_context.linear: {kind: linear, out_features: 18432}
      norm1_context.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      attn: {kind: attention, heads: 24, joint: true, bias: true, qk_norm: true, rope: {tables: true, pairs: adjacent},
        keys: {q_proj: to_q, k_proj: to_k, v_proj: to_v, q_norm: norm_q, k_norm: norm_k, add_q_norm: norm_added_q,
        add_k_norm: norm_added_k, o_proj: to_out.0, add_o_proj: to_add_out}}
      norm2: {kind: layer_norm, eps: 1.0e-06, affine: false}
      ff: {kind: mlp, hidden_features: 12288, activation: gelu_tanh, keys: {up_proj: net.0.proj, down_proj: net.2}}
      norm2_context: {kind: layer_norm, eps: 1.0e-06, affine: false}
      ff_context: {kind: mlp, hidden_features: 12288, activation: gelu_tanh, keys: {up_proj: net.0.proj,
        down_proj: net.2}}
    forward: |
      emb = silu(conditioning)
      shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp = chunk(norm1.linear(emb), 6)
      x2 = norm1.norm(x) * (scale_msa + 1) + shift_msa
      shift_msa, scale_msa, gate_msa2, shift_mlp2, scale_mlp2, gate_mlp2 = chunk(norm1_context.linear(emb), 6)
      x3 = norm1_context.norm(context) * (scale_msa + 1) + shift_msa
      x2, x3 = attn(x2, x3, cos=cos, sin=sin, prompt_cos=prompt_cos, prompt_sin=prompt_sin)
      x = x + gate_msa * x2
      x = x + gate_mlp * ff(norm2(x) * (scale_mlp + 1) + shift_mlp)
      context = context + gate_msa2 * x3
      context = context + gate_mlp2 * ff_context(norm2_context(context) * (scale_mlp2 + 1) + shift_mlp2)
      return x, context
  flux_single_transformer_block:
    inputs: [x, conditioning, cos, sin]
    layers:
      norm.linear: {kind: linear, out_features: 9216}
      norm.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      proj_mlp: {kind: linear, out_features: 12288}
      attn: {kind: attention, heads: 24, bias: true, qk_norm: true, rope: {tables: true, pairs: adjacent},
        output: false, keys: {q_proj: to_q, k_proj: to_k, v_proj: to_v, q_norm: norm_q, k_norm: norm_k}}
      proj_out: {kind: linear, out_features: 3072}
    forward: |
      shift_msa, scale_msa, gate_msa = chunk(norm.linear(silu(conditioning)), 3)
      x2 = norm.norm(x) * (scale_msa + 1) + shift_msa
      x2 = proj_out(concat([attn(x2, cos=cos, sin=sin), gelu_tanh(proj_mlp(x2))], 2))
      x = x + gate_msa * x2
      return x
modules:
  Model:
    kind: graph
    copies: 1  # loaded at once: the layout leaves room for them all
    inputs:
      hidden_states: [1, 4096, 64]
      encoder_hidden_states: {batch: 1, text: 512, features: 4096}
      pooled_projections: [1, 768]
      timestep: [1, 1]
      img_ids: [1, 4096, 3]
      txt_ids: {batch: 1, text: 512, features: 3}
      guidance: [1, 1]
    dtypes: {timestep: float32, img_ids: float32, txt_ids: float32, guidance: float32}
    torch:
      arguments: [hidden_states, encoder_hidden_states, pooled_projections, timestep, img_ids, txt_ids, guidance]
      dims: {img_ids: [1, 2], txt_ids: [1, 2]}
      defaults: {controlnet_blocks_repeat: false}
      returns: {sample: y}
    layers:
      x_embedder: {kind: linear, out_features: 3072}
      time_text_embed.time_proj: {kind: timesteps, channels: 256, flip_sin_to_cos: true, downscale_freq_shift: 0}
      time_text_embed.timestep_embedder: {kind: mlp, hidden_features: 3072, out_features: 3072,
        keys: {up_proj: linear_1, down_proj: linear_2}}
      time_text_embed.guidance_embedder: {kind: mlp, hidden_features: 3072, out_features: 3072,
        keys: {up_proj: linear_1, down_proj: linear_2}}
      time_text_embed.text_embedder: {kind: mlp, hidden_features: 3072, out_features: 3072, keys: {up_proj: linear_1,
        down_proj: linear_2}}
      context_embedder: {kind: linear, out_features: 3072}
      pos_embed: {kind: rotary_tables, axes_dims: [16, 56, 56]}
      transformer_blocks: {kind: flux_transformer_block, repeat: 19}
      single_transformer_blocks: {kind: flux_single_transformer_block, repeat: 38}
      norm_out.linear: {kind: linear, out_features: 6144}
      norm_out.norm: {kind: layer_norm, eps: 1.0e-06, affine: false}
      proj_out: {kind: linear, out_features: 64}
    forward: |
      sample = time_text_embed.timestep_embedder(time_text_embed.time_proj(timestep * 1000))
      time_guidance_emb = sample + time_text_embed.guidance_embedder(time_text_embed.time_proj(guidance * 1000))
      conditioning = time_guidance_emb + time_text_embed.text_embedder(pooled_projections)
      context = context_embedder(encoder_hidden_states)
      cos, sin = pos_embed(txt_ids)
      cos2, sin2 = pos_embed(img_ids)
      image_rotary_emb = concat([cos, cos2], 1)
      x, context = transformer_blocks(x_embedder(hidden_states), context, conditioning, cos2, sin2, cos, sin)
      x = single_transformer_blocks(concat([context, x], 1), conditioning, image_rotary_emb, concat([sin, sin2], 1))
      scale, shift = chunk(norm_out.linear(silu(conditioning)), 2)
      y = proj_out(norm_out.norm(slice(x, 1, start=context)) * (scale + 1) + shift)
      return y
