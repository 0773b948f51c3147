# One decoder layer of Llama-3.1-8B for prefill, loaded from transformers' `model.layers[i]`.
version: 1
name: llama31_8b_block
runtime: shared
meshes:
  n150: {system: n150}
  n300: {system: n300, parallel: {tensor: 1}}
  p150x4: {system: p150x4, parallel: {tensor: 1}}
  t3k: {system: t3k, shape: [1, 8], fabric: ring, parallel: {tensor: 1}}
modules:
  DecoderLayer:
    kind: sequential
    input: [1, 2048, 4096]
    layers:
      input_layernorm: {kind: rms_norm, eps: 1e-5}
      self_attn:
        kind: attention
        heads: 32
        kv_heads: 8
        causal: true
        rope:
          theta: 500000
          scaling:
            rope_type: llama3
            factor: 8
            low_freq_factor: 1
            high_freq_factor: 4
            original_max_position_embeddings: 8192
      post_attention_layernorm: {kind: rms_norm, eps: 1e-5}
      mlp: {kind: mlp, hidden_features: 14336, gated: true, activation: silu, bias: false}
    residual: [[input_layernorm, self_attn], [post_attention_layernorm, mlp]]
