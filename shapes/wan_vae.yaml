# Wan 2.1's decoder for 81 frames of 480x832, as `shardwright import` writes it. It loads from `AutoencoderKLWan`.
version: 1
name: wan_vae  # of the generated package
runtime: shared
meshes:  # one generated file each; `shardwright explain` shows how each is laid out
  t3k: {system: t3k, parallel: {height: 0, width: 1}}
blocks:
  resnet_384:
    layers:
      norm1: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv1: {kind: conv3d, out_channels: 384, kernel_size: 3, padding: 1, causal: true}
      norm2: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv2: {kind: conv3d, out_channels: 384, kernel_size: 3, padding: 1, causal: true}
    forward: |
      hidden = conv1(silu(norm1(x)))
      x = x + conv2(silu(norm2(hidden)))
      return x
  shortcut_resnet_384:
    layers:
      norm1: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv1: {kind: conv3d, out_channels: 384, kernel_size: 3, padding: 1, causal: true}
      norm2: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv2: {kind: conv3d, out_channels: 384, kernel_size: 3, padding: 1, causal: true}
      conv_shortcut: {kind: conv3d, out_channels: 384, kernel_size: 1}
    forward: |
      hidden = conv1(silu(norm1(x)))
      x = conv_shortcut(x) + conv2(silu(norm2(hidden)))
      return x
  resnet_192:
    layers:
      norm1: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv1: {kind: conv3d, out_channels: 192, kernel_size: 3, padding: 1, causal: true}
      norm2: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv2: {kind: conv3d, out_channels: 192, kernel_size: 3, padding: 1, causal: true}
    forward: |
      hidden = conv1(silu(norm1(x)))
      x = x + conv2(silu(norm2(hidden)))
      return x
  resnet_96:
    layers:
      norm1: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv1: {kind: conv3d, out_channels: 96, kernel_size: 3, padding: 1, causal: true}
      norm2: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      conv2: {kind: conv3d, out_channels: 96, kernel_size: 3, padding: 1, causal: true}
    forward: |
      hidden = conv1(silu(norm1(x)))
      x = x + conv2(silu(norm2(hidden)))
      return x
modules:
  # As the autoencoder's `decode`: the caller first undoes `latents_mean` and `latents_std`.
  Decoder:
    kind: graph
    copies: 1  # loaded at once: the plan leaves room for them all
    inputs:
      z:
        - [1, 21, 60, 104, 16]  # the latent (N, T, H, W, C) of 81 by 480x832 pixels
    chunk_frames: auto  # so that DRAM does not grow with the video's length
    output_layout: row_major  # tiles would pad its few channels to 32
    torch: {method: decode, arguments: [z], channels_first: [z, y], returns: {sample: y}}
    layers:
      post_quant_conv: {kind: conv3d, out_channels: 16, kernel_size: 1}
      decoder.conv_in: {kind: conv3d, out_channels: 384, kernel_size: 3, padding: 1, causal: true}
      decoder.mid_block.resnets.0: {kind: resnet_384}
      decoder.mid_block.attentions.0.norm: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      decoder.mid_block.attentions.0: {kind: attention, heads: 1, bias: true, keys: {qkv_proj: {name: to_qkv, squeezed: true}, o_proj: {name: proj, squeezed: true}}}
      decoder.mid_block.resnets.1: {kind: resnet_384}
      decoder.up_blocks.0.resnets.0: {kind: resnet_384}
      decoder.up_blocks.0.resnets.1: {kind: resnet_384}
      decoder.up_blocks.0.resnets.2: {kind: resnet_384}
      decoder.up_blocks.0.upsamplers.0.time_conv: {kind: upsample_time}
      decoder.up_blocks.0.upsamplers.0.resample.0: {kind: upsample}
      decoder.up_blocks.0.upsamplers.0.resample.1: {kind: conv2d, out_channels: 192, kernel_size: 3, padding: 1, op: auto}
      decoder.up_blocks.1.resnets.0: {kind: shortcut_resnet_384}
      decoder.up_blocks.1.resnets.1: {kind: resnet_384}
      decoder.up_blocks.1.resnets.2: {kind: resnet_384}
      decoder.up_blocks.1.upsamplers.0.time_conv: {kind: upsample_time}
      decoder.up_blocks.1.upsamplers.0.resample.0: {kind: upsample}
      decoder.up_blocks.1.upsamplers.0.resample.1: {kind: conv2d, out_channels: 192, kernel_size: 3, padding: 1, op: auto}
      decoder.up_blocks.2.resnets.0: {kind: resnet_192}
      decoder.up_blocks.2.resnets.1: {kind: resnet_192}
      decoder.up_blocks.2.resnets.2: {kind: resnet_192}
      decoder.up_blocks.2.upsamplers.0.resample.0: {kind: upsample}
      decoder.up_blocks.2.upsamplers.0.resample.1: {kind: conv2d, out_channels: 96, kernel_size: 3, padding: 1, op: auto}
      decoder.up_blocks.3.resnets.0: {kind: resnet_96}
      decoder.up_blocks.3.resnets.1: {kind: resnet_96}
      decoder.up_blocks.3.resnets.2: {kind: resnet_96}
      decoder.norm_out: {kind: rms_norm, eps: 1.0e-12, keys: {weight: {name: gamma, squeezed: true}}}
      decoder.conv_out: {kind: conv3d, out_channels: 3, kernel_size: 3, padding: 1, causal: true}
    forward: |
      x = post_quant_conv(z)
      x = decoder.conv_in(x)
      x = decoder.mid_block.resnets.0(x)
      x = x + decoder.mid_block.attentions.0(decoder.mid_block.attentions.0.norm(x))
      x = decoder.mid_block.resnets.1(x)
      x = decoder.up_blocks.0.resnets.0(x)
      x = decoder.up_blocks.0.resnets.1(x)
      x = decoder.up_blocks.0.resnets.2(x)
      x = decoder.up_blocks.0.upsamplers.0.time_conv(x)
      x = decoder.up_blocks.0.upsamplers.0.resample.0(x)
      x = decoder.up_blocks.0.upsamplers.0.resample.1(x)
      x = decoder.up_blocks.1.resnets.0(x)
      x = decoder.up_blocks.1.resnets.1(x)
      x = decoder.up_blocks.1.resnets.2(x)
      x = decoder.up_blocks.1.upsamplers.0.time_conv(x)
      x = decoder.up_blocks.1.upsamplers.0.resample.0(x)
      x = decoder.up_blocks.1.upsamplers.0.resample.1(x)
      x = decoder.up_blocks.2.resnets.0(x)
      x = decoder.up_blocks.2.resnets.1(x)
      x = decoder.up_blocks.2.resnets.2(x)
      x = decoder.up_blocks.2.upsamplers.0.resample.0(x)
      x = decoder.up_blocks.2.upsamplers.0.resample.1(x)
      x = decoder.up_blocks.3.resnets.0(x)
      x = decoder.up_blocks.3.resnets.1(x)
      x = decoder.up_blocks.3.resnets.2(x)
      x = decoder.norm_out(x)
      x = decoder.conv_out(silu(x))
      y = clamp(x, -1, 1)
      return y
