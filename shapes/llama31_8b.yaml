# All of Llama-3.1-8B, with a KV cache. It loads transformers' `LlamaForCausalLM`, or its checkpoint.
version: 1
name: llama31_8b
runtime: shared
meshes:
  n300: {system: n300, parallel: {tensor: 1}}
  t3k: {system: t3k, shape: [1, 8], fabric: ring, parallel: {tensor: 1}}
modules:
  Model:
    kind: language_model
    context: 8192
    users: 32
    cache_tokens: 32768
    per_mesh:
      t3k: {cache_tokens: 262144}  # a whole context for each user
    vocabulary: 128256
    features: 4096
    depth: 32
    heads: 32
    kv_heads: 8
    hidden_features: 14336
    eps: 1e-5
    rope:
      theta: 500000
      scaling: {rope_type: llama3, factor: 8}
    stop_tokens: [128001, 128008, 128009]
