# One decoder layer of Qwen2.5-7B for prefill, loaded from transformers' `model.layers[i]`.
version: 1
name: qwen25_7b_block
runtime: shared
meshes:
  n300: {system: n300, parallel: {tensor: 1}}
  # 28 query and 4 KV heads do not divide by 8: each KV head goes to two chips, with 4 and 3 of its queries.
  t3k: {system: t3k, shape: [1, 8], fabric: ring, parallel: {tensor: 1}}
  p300: {system: p300, parallel: {tensor: 1}}
modules:
  DecoderLayer:
    kind: sequential
    input: [1, 2048, 3584]
    layers:
      input_layernorm: {kind: rms_norm, eps: 1e-6}
      self_attn:
        kind: attention
        heads: 28
        kv_heads: 4
        causal: true
        bias: [q_proj, k_proj, v_proj]
        rope: {theta: 1000000}
      post_attention_layernorm: {kind: rms_norm, eps: 1e-6}
      mlp: {kind: mlp, hidden_features: 18944, gated: true, activation: silu, bias: false}
    residual: [[input_layernorm, self_attn], [post_attention_layernorm, mlp]]
