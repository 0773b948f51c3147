# The part of the catalogue whose layers call a package's helpers, or keep temporaries in L1.
meshes:
  one: {system: n150, shape: [1, 1]}
  one_blackhole: {system: p150, shape: [1, 1]}  # the simulated Wormhole stops at float32 elementwise ops
  height: {system: n300, shape: [1, 2], parallel: {height: 1}}
  width: {system: n300, shape: [1, 2], parallel: {width: 1}}

x-conv: &conv {kind: conv2d, out_channels: 32, kernel_size: 3, padding: 1}
x-diagonal: &diagonal {kind: group_norm, input: [1, 5, 40, 64], groups: 8, form: matmul, activation: silu,
  input_layout: row_major, output_layout: row_major}

modules:
  one:
    upsampling_conv:
      kind: graph
      inputs: {x: [1, 3, 5, 32]}
      layers: {conv: {<<: *conv, op: auto, upsample: folded}}
      forward: return conv(upsample(x))
    rows_added_to_tiles:
      kind: graph
      inputs: {x: [1, 32, 64, 32]}
      input_layout: tile
      output_layout: tile
      layers: {conv: {<<: *conv, op: conv3d}}
      forward: return x + conv(x)
  one_blackhole:
    group_norm_by_diagonal: *diagonal
    group_norm_by_diagonal_of_tiles: {kind: group_norm, input: [1, 2, 640, 32], groups: 8, form: matmul,
      activation: relu, affine: false}
  height:
    # With the largest blocks, which leave the least room for the window that halos are read into.
    conv_with_halo_buffer: {<<: *conv, input: [1, 5, 9, 512], out_channels: 128, halo: buffer}
    group_norm_by_diagonal_over_chips: *diagonal
  width:
    conv_with_halo_buffer_of_columns: {<<: *conv, input: [2, 3, 5, 32], halo: buffer}
