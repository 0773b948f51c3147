# Small modules that between them call every ttnn op, in every form, that the generator can emit.
# Each is run with the mock's wrappers on the simulator. Equal sizes share compiled kernels.
meshes:
  one: {system: n150, shape: [1, 1]}
  one_blackhole: {system: p150, shape: [1, 1]}  # the simulated Wormhole stops at kernels that unpack integers
  tensor: {system: n300, shape: [1, 2], parallel: {tensor: 1}}
  height: {system: n300, shape: [1, 2], parallel: {height: 1}}
  time: {system: n300, shape: [1, 2], parallel: {time: 1}}
  sequence: {system: n300, shape: [1, 2], parallel: {sequence: 1}}
  shared_axis: {system: t3k, shape: [1, 4], parallel: {height: 1, width: 1}}
  ring: {system: t3k, shape: [1, 8], fabric: ring, parallel: {tensor: 1}}
  ring_of_rows: {system: t3k, shape: [1, 8], fabric: ring, parallel: {height: 1}}

x-conv: &conv {kind: conv2d, input: [1, 8, 64, 32], out_channels: 32, kernel_size: 3, padding: 1}
x-depthwise: &depthwise {kind: conv2d, input: [1, 1, 50, 32], out_channels: 32, groups: 32, kernel_size: [1, 2]}
x-conv3d: &conv3d {kind: conv3d, input: [1, 3, 4, 6, 32], out_channels: 32, kernel_size: 3, padding: 1}
x-linear: &linear {kind: linear, input: [1, 32, 64], out_features: 64}
x-rms: &rms {kind: rms_norm, input: [1, 32, 256], eps: 1e-6}
x-layer: &layer {kind: layer_norm, input: [1, 32, 256]}
x-group: &group {kind: group_norm, input: [1, 8, 32, 64], groups: 8}
x-attention: &attention {kind: attention, input: [1, 64, 64], heads: 2}
x-language: &language {kind: language_model, context: 100, users: 32, buckets: [64], page_size: 32, vocabulary: 1100,
  features: 64, depth: 1, heads: 2, kv_heads: 1, hidden_features: 64, eps: 1e-5, rope: {theta: 100}}
x-overlapped: &overlapped {input_placement: sharded, collectives: {overlap: true}}
x-halo: &halo {kind: halo, input: [1, 8, 8, 32], dim: height, left: 1, right: 2}
x-pool: &pool {kind: max_pool2d, input: [1, 7, 9, 32], kernel_size: 3, stride: 2, padding: 1}
x-transposed: &transposed {kind: conv_transpose2d, input: [1, 4, 5, 32], out_channels: 8, kernel_size: 4, stride: 2, padding: 1}

modules:
  one:
    conv: {<<: *conv, activation: relu}
    conv_of_tiles: {<<: *conv, input_layout: tile, activation: silu, slices: {count: 2, direction: width}}
    conv_in_blocks: {<<: *conv, shard_layout: block, slices: {count: 2, direction: height}}
    conv_by_width: {<<: *conv, input: [1, 4, 8, 64], shard_layout: width}
    conv_of_rows_into_block_floats: {<<: *conv, input: [1, 8, 36, 32], dtype: bfloat8_b, slices: {count: 2, direction: height}}
    pointwise_conv_of_rows_into_block_floats: {<<: *conv, input: [1, 8, 36, 32], kernel_size: 1, padding: 0, dtype: bfloat8_b}
    conv_as_conv3d: {<<: *conv, op: conv3d}
    conv_by_strides: {kind: conv1d, input: [2, 700, 1], out_channels: 34, kernel_size: 96, stride: 80, op: matmul}
    conv_as_matmul: {<<: *conv, input: [1, 4, 4, 32], kernel_size: 2, stride: 2, padding: 0, op: matmul}
    conv3d_causal: {<<: *conv3d, input: [1, 3, 4, 6, 12], out_channels: 3, causal: true}
    conv3d_in_float32: {<<: *conv3d, dtype: float32, stride: 2, dilation: [1, 1, 2], padding_mode: replicate, bias: false}
    conv3d_in_parts: {<<: *conv3d, input: [1, 2, 2, 2, 32], kernel_size: 7, padding: 3}
    upsample_time: {kind: upsample_time, input: [1, 3, 4, 6, 32]}
    depth_to_volume: {kind: graph, inputs: {x: [1, 2, 3, 5, 24]}, forward: "return depth_to_volume(x, 3, 2, 2, 2)"}
    video_in_chunks: &chunks
      kind: graph
      inputs: {x: [1, 5, 4, 6, 32]}
      chunk_frames: 2
      layers:
        up: {kind: upsample_time}
        conv: {kind: conv3d, out_channels: 3, kernel_size: 3, padding: 1, causal: true, padding_mode: replicate}
      forward: return conv(up(x))
    depthwise: {<<: *depthwise, bias: false}
    depthwise_elementwise: {<<: *depthwise, op: elementwise}
    upsample: {kind: upsample, input: [1, 4, 32, 32]}
    upsample_of_rows: {kind: upsample, input: [1, 4, 5, 32], input_layout: row_major}
    bilinear: &bilinear {kind: upsample, input: [1, 3, 5, 32], mode: bilinear, align_corners: true}
    max_pool: *pool
    avg_pool: {<<: *pool, kind: avg_pool2d, count_include_pad: false}
    global_pool: &global_pool {kind: adaptive_avg_pool2d, input: [1, 7, 9, 32], output_size: 1}
    batch_norm: {kind: batch_norm, input: [1, 32, 64]}
    snake: {kind: snake, input: [1, 32, 64], beta: true, logscale: true}
    transposed: *transposed
    transposed_depthwise: {kind: conv_transpose1d, input: [1, 20, 8], out_channels: 8, groups: 8, kernel_size: 4, stride: 2}
    embedding: &embedding {kind: embedding, input: [[2, 32], [2, 7]], num_embeddings: 70000, embedding_dim: 32}
    timesteps: {kind: timesteps, input: [2, 2], channels: 32, flip_sin_to_cos: true}
    rotary_tables: {kind: rotary_tables, input: [1, 40, 2], axes_dims: [8, 24]}
    position_table: {kind: position_table, input: [2, 7, 32], size: 9}
    relative_bias: {kind: relative_bias, input: [1, 45, 64], heads: 2}
    masked_cross_attention: {<<: *attention, input: [2, 45, 64], cross: {tokens: 45, features: 32}, mask: true}
    biased_attention: {<<: *attention, input: [2, 45, 64], score_bias: true, mask: true, causal: true}
    attention_without_projections: {<<: *attention, input: [2, 45, 48], projections: false}
    mathematics:
      kind: graph
      input: [1, 30, 40]
      forward: |
        size = abs(x) + 0.5
        a = exp(x) + log(size) + sqrt(size) + rsqrt(size) + pow(size, 1.5) + pow(x, 3) + square(x) + erf(x)
        b = elu(x) + hardsigmoid(x) + hardswish(x) + mish(x) + relu6(x) + softplus(x) + sin(x) + cos(x)
        return a, b, clamp(x, -1, 0.5) + clamp(x, max=0.25) + clamp(x, 0.5)
    rearranged:
      kind: graph
      input: [2, 7, 40]
      parameters: {token: [1, 1, 40]}
      constants: {sizes: {shape: [2], values: [0.5, 2]}}
      forward: |
        x = concat([expand(token, batch, x), x], 1)
        return select(x, 1, 3), merge_features(split_features(x, 2, pairs) * sizes), transpose(x)
    rms_modulation: &rms_modulation
      kind: graph
      inputs: {x: [1, 32, 256], scale: [1, 256], shift: [1, 256]}
      layers: {norm: {kind: rms_norm, affine: false, eps: 1e-6}}
      forward: return norm(x) * scale + shift, norm(x)
    edges: {<<: *halo, mode: replicate}
    zeros: *halo
    activations: &activations
      kind: sequential
      input: [1, 32, 64]
      layers:
        a: {kind: activation, function: silu}
        b: {kind: activation, function: gelu}
        c: {kind: activation, function: gelu_tanh}
        d: {kind: activation, function: tanh}
        e: {kind: activation, function: relu}
        f: {kind: activation, function: sigmoid}
    activations_of_rows: {<<: *activations, input_layout: row_major, residual: true}
    linears:
      kind: sequential
      input: [1, 32, 64]
      residual: true
      layers:
        a: {kind: linear, out_features: 64, activation: silu}
        b: {kind: linear, out_features: 64, activation: gelu}
        c: {kind: linear, out_features: 64, activation: gelu_tanh}
        d: {kind: linear, out_features: 64, activation: relu, dtype: bfloat8_b}
    gated_mlp: {kind: mlp, input: [1, 32, 64], hidden_features: 64, gated: true}
    rms_norm: *rms
    rms_norm_in_decode: {<<: *rms, mode: decode, output_memory: interleaved}
    rms_norm_composite: {<<: *rms, form: composite, dtype: bfloat8_b}
    layer_norm: *layer
    layer_norm_composite: {<<: *layer, input: [1, 32, 100], form: composite}
    group_norm_local: {<<: *group, form: local}
    group_norm_fused: {<<: *group, form: fused, activation: relu}
    group_norm_composite: {<<: *group, input: [1, 3, 5, 12], groups: 3, form: composite, activation: silu}
    attention_causal: {<<: *attention, head_dim: 64, kv_heads: 1, causal: true, qk_norm: true, rope: {theta: 100}}
    attention_joint: {<<: *attention, joint: 32, rope: {tables: true, pairs: adjacent}, dtype: float32}
    attention_accurate: {<<: *attention, precision: accurate}
    attention_with_heads_from_norms: {<<: *attention, input: [1, 1024, 32], head_dim: 64, qk_norm: true, bias: true,
                                      rope: {theta: 100, pairs: adjacent}}
    few_rows: {<<: *linear, input: [2, 3, 1024], out_features: 2100, activation: gelu}
    attention_joint_ragged: {<<: *attention, input: [1, 50, 64], joint: 7}
    arithmetic:
      kind: graph
      inputs: {x: [2, 7, 40], v: [2, 40]}
      forward: |
        x = x + v * x
        x = (1 - x) / (2 + tanh(x)) - 3 / (2 + sigmoid(v)) - 0.5
        return quick_gelu(x / 4) * leaky_relu(v, 0.2)
    activations_of_rows_with_settings:
      kind: graph
      inputs: {x: [1, 7, 40]}
      input_layout: row_major
      forward: return leaky_relu(quick_gelu(x))
    means: {kind: graph, inputs: {x: [2, 3, 5, 40]}, forward: "return mean(x, [0, 1, 2]) - mean(x, features)"}
    cuts:
      kind: graph
      inputs: {x: [2, 3, 64, 40]}
      forward: |
        left, right = chunk(x, 2, width)
        x = concat([right, left], height)
        return pad(concat([x[:, :, :, 3:20], x], features), batch, 1, 1)
    rearrangements:
      kind: graph
      inputs: {x: [2, 4, 6, 12]}
      forward: |
        windows = rearrange(x, [2, 2, 2, 2, 3, 12], [0, 1, 3, 2, 4, 5], [8, 6, 12])
        return windows, rearrange(x, [2, 4, 6, 3, 4], [4, 0, 3, 1, 2], [8, 72])
    pixel_shuffles: {kind: graph, inputs: {x: [1, 4, 6, 12]}, forward: "return space_to_depth(x, 2), depth_to_space(x, 2)"}
    modulation: &modulation
      kind: graph
      inputs: {x: [1, 40, 128], temb: [1, 32]}
      layers:
        linear: {kind: linear, out_features: 256}
        norm: {kind: layer_norm, affine: false}
      forward: |
        shift, scale = chunk(linear(temb), 2)
        return norm(x) * (1 + scale) + shift
    chunks_with_activations:
      kind: graph
      inputs: {x: [1, 32, 64]}
      layers:
        a: {kind: linear, out_features: 96, activation: silu, bias: false}
        b: {kind: linear, out_features: 64, activation: gelu}
        c: {kind: linear, out_features: 64, activation: gelu_tanh}
        d: {kind: linear, out_features: 64, activation: relu, dtype: float32}
      forward: |
        x, y, z = chunk(a(x), 3)
        x, _ = chunk(b(x), 2)
        _, y = chunk(c(y), 2)
        z, _ = chunk(d(z), 2)
        return x, y, z
    state:
      kind: graph
      inputs: {x: [1, 7, 40]}
      state: {total: [1, 7, 40]}
      forward: |
        total = total + x
        return total
    language_model: *language
    language_model_with_options: {<<: *language, qk_norm: true, attention_bias: true, mlp_bias: true, post_norms: true,
      activation: gelu_tanh, embedding_scale: 8, sliding: {window: 20}, rope: {theta: 100, dims: 16}, vocabulary: 100,
      cache_dtype: bfloat8_b, weight_dtype: bfloat4_b}
    language_model_in_dram: {<<: *language, features: 40, hidden_features: 40, heads: 9, head_dim: 32, vocabulary: 100}
    language_model_with_groups: {<<: *language, heads: 6, kv_heads: 2, head_dim: 32, vocabulary: 100}
    four_bit_weights: {<<: *linear, weight_dtype: bfloat4_b}
  one_blackhole:
    language_model_with_many_heads: {<<: *language, heads: 36, kv_heads: 36, head_dim: 32, users: 2, vocabulary: 100}
    pooled_tokens:  # so few ids that most rows have ties
      kind: graph
      inputs: {ids: [3, 77]}
      dtypes: {ids: ids}
      layers: {words: {kind: embedding, num_embeddings: 5, embedding_dim: 32}, places: {kind: position_table, size: 77}}
      forward: |
        x = places(words(ids))
        return take(x, argmax(ids)), take(x, find(ids, 2)), cast(ids, default), number_tokens(ids, 1)
    products_and_maxima:
      kind: graph
      inputs: {x: [2, 3, 9, 40], other: [2, 3, 40, 5], matrix: [1, 1, 40, 33], hidden: [2, 40]}
      forward: |
        x = masked_fill(x + 1, relu(sign(hidden)), -2)
        product, shared = matmul(softmax(x), other + 1), matmul(x, matrix + 1)
        return product, shared, amax(x, width), softmax(x, height), amax(x, batch)
    patches_and_computed_positions:
      kind: graph
      inputs: {x: [2, 5, 6, 40]}
      layers: {places: {kind: position_table, sincos: {base_size: 4}}}
      forward: return unpatchify(places(x), 2)
  tensor:
    language_model_split: {<<: *language, vocabulary: 100}
    language_model_in_block_floats: {<<: *language, vocabulary: 100, precision: fast, compute: {fidelity: hifi2}}
    modulation_fused: {<<: *modulation, input_placement: sharded, pins: {norm: {form: fused}, linear: {split: out}}}
    modulation_gathered: {<<: *modulation, input_placement: sharded, pins: {norm: {form: gathered}, linear: {split: in}}}
    rms_modulation_fused: {<<: *rms_modulation, input_placement: sharded, pins: {norm: {form: fused}}}
    rms_modulation_gathered: {<<: *rms_modulation, input_placement: sharded, pins: {norm: {form: gathered}}}
    gathering_product: {<<: [*linear, *overlapped], input: [2, 50, 600], split: out, activation: gelu_tanh}
    gathering_block_floats: {<<: [*linear, *overlapped], input: [1, 32, 320], split: out, precision: fast,
                             compute: {fidelity: hifi2}, activation: silu}
    few_rows_in_block_floats: {<<: *linear, input: [2, 3, 2048], out_features: 4200, split: out, input_placement: sharded,
                               precision: fast, compute: {fidelity: hifi2}, collectives: {overlap: false}}
    gathering_heads: {<<: [*attention, *overlapped], input: [1, 1000, 64], heads: 4, head_dim: 128, qk_norm: true,
                      output_split: out}
    row_parallel: {<<: *linear, split: in, output_placement: replicated}
    row_parallel_with_buffers: {<<: *linear, split: in, output_placement: replicated, sync: buffer}
    cut: {<<: *linear, split: in, input_placement: replicated, sync: host}
    rms_norm_fused: *rms
    rms_norm_gathered: {<<: *rms, form: gathered}
    rms_norm_gathered_in_decode: {<<: *rms, mode: decode}
    rms_norm_ragged: {<<: *rms, input: [1, 32, 96]}
    ragged_sum: {<<: *linear, out_features: 3, split: in, output_placement: replicated}
    layer_norm_fused: *layer
    layer_norm_gathered: {<<: *layer, form: gathered}
  height:
    halo: *halo
    conv3d_over_rows: {<<: *conv3d, input: [1, 3, 5, 6, 32]}
    halo_of_edges: {<<: *halo, mode: replicate, sync: buffer}
    rows_cut_and_gathered: {<<: *halo, input_placement: replicated, output_placement: replicated}
    group_norm_over_chips: {<<: *group, activation: silu}
    group_norm_with_filler: {<<: *group, input: [1, 3, 5, 12], groups: 3, activation: relu}
    group_norm_without_weights: {<<: *group, input: [1, 3, 5, 12], groups: 3, activation: relu, affine: false}
    filler_zeroed: {<<: *halo, input: [1, 7, 8, 32]}
    filler_replaced_by_edges: {<<: *conv, input: [1, 7, 32, 32], padding_mode: replicate}
    filler_replaced_by_mirrored_rows: {<<: *conv, input: [1, 7, 32, 32], padding_mode: reflect}
    max_pool_over_chips: *pool
    global_max_over_chips: {<<: *global_pool, kind: adaptive_max_pool2d}
    bilinear_over_chips: *bilinear
    recut_by_all_to_all: &recut  # shards of 6 and 4 rows become 5 and 5, while the batch holds the split
      kind: sequential
      input: [2, 5, 32, 512]
      layers:
        a: {kind: upsample, output_layout: tile}
        b: {kind: halo, dim: height, left: 1, right: 2}
  time:
    chunks_over_time: *chunks
    frames_dropped: {kind: graph, inputs: {x: [1, 12, 2, 3, 32]}, forward: "return slice(x, time, 2)"}
    conv3d_over_time: {<<: *conv3d, causal: true, padding_mode: replicate}
    reshard: {kind: reshard, input: [16, 4, 4, 32], offset: 1, length: 16}
  sequence:
    circular_conv1d: {kind: conv1d, input: [1, 41, 32], out_channels: 32, kernel_size: 5, padding: 2, padding_mode: circular}
    embedding_over_chips: {<<: *embedding, input: [2, 45]}
    masked_attention_over_chips: {<<: *attention, input: [2, 45, 64], mask: true, causal: true}
    ring_attention: {<<: [*attention, *overlapped], input: [2, 100, 64], qk_norm: true}
    ring_attention_with_a_prompt: {<<: [*attention, *overlapped], qk_norm: true, joint: 7}
    ring_attention_with_a_split_prompt: {<<: [*attention, *overlapped], input: [1, 200, 64], qk_norm: true, q_chunk: 64,
                                         k_chunk: 64, joint: {tokens: 64, split: true}}
    attention_over_chips: {<<: *attention, input: [1, 50, 64], causal: true}
  shared_axis:
    conv3d_on_a_shared_axis: {<<: *conv3d, input: [1, 2, 3, 5, 32], causal: true, output_placement: replicated}
  ring:
    gathering_product_on_a_ring: {<<: [*linear, *overlapped], input: [1, 32, 768], out_features: 256, split: out}
    scattering_product: {<<: [*linear, *overlapped], input: [1, 500, 8192], out_features: 512, split: in,
                         matmul_blocks: [2, 1, 1]}
    scattering_block_floats: {<<: [*linear, *overlapped], input: [1, 40, 8192], out_features: 256, split: in,
                              dtype: bfloat8_b, bias: false}
    ring_collectives: {<<: *linear, input: [1, 32, 256], out_features: 256, split: in, output_placement: replicated}
    ring_rms_norm: *rms
    ring_layer_norm: *layer
  ring_of_rows:
    ring_group_norm: *group
    ring_all_to_all: {<<: *recut, input: [8, 9, 16, 64]}
