"""`vae_decoder`: diffusers' decoder, on [N, C, H, W] inside."""

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.vae import VaeDecoderSpec
from shardwright.verify.reference.scope import Reference, Scope

EPS = 1e-6


def vae_decoder(spec: VaeDecoderSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    groups, widths = spec.norm_num_groups, spec.block_out_channels[::-1]
    x = x.permute(0, 3, 1, 2).contiguous()
    if spec.post_quant_conv:
        x = _conv(x, scope.child("post_quant_conv"), x.shape[1], 1)
    x = _conv(x, scope.child("conv_in"), widths[0])
    x = _resnet(x, scope.child("mid_block.resnets.0"), widths[0], groups)
    if spec.mid_block_add_attention:
        x = _attention(x, scope.child("mid_block.attentions.0"), groups)
    x = _resnet(x, scope.child("mid_block.resnets.1"), widths[0], groups)
    for block, width in enumerate(widths):
        for index in range(spec.layers_per_block + 1):
            x = _resnet(x, scope.child(f"up_blocks.{block}.resnets.{index}"), width, groups)
        if block < len(widths) - 1:
            x = _conv(F.interpolate(x, scale_factor=2), scope.child(f"up_blocks.{block}.upsamplers.0.conv"), width)
    x = F.silu(_norm(x, scope.child("conv_norm_out"), groups))
    return _conv(x, scope.child("conv_out"), spec.out_channels).permute(0, 2, 3, 1)


def _conv(x: torch.Tensor, scope: Scope, channels: int, size: int = 3) -> torch.Tensor:
    weight = scope.weight("weight", (channels, x.shape[1], size, size))
    return F.conv2d(x, weight, scope.bias("bias", channels), padding=size // 2)


def _norm(x: torch.Tensor, scope: Scope, groups: int) -> torch.Tensor:
    return torch.group_norm(x, groups, scope.gamma("weight", x.shape[1]), scope.bias("bias", x.shape[1]), EPS)


def _resnet(x: torch.Tensor, scope: Scope, channels: int, groups: int) -> torch.Tensor:
    hidden = _conv(F.silu(_norm(x, scope.child("norm1"), groups)), scope.child("conv1"), channels)
    hidden = _conv(F.silu(_norm(hidden, scope.child("norm2"), groups)), scope.child("conv2"), channels)
    return hidden + (x if x.shape[1] == channels else _conv(x, scope.child("conv_shortcut"), channels, 1))


def _attention(x: torch.Tensor, scope: Scope, groups: int) -> torch.Tensor:
    """One head, in which each pixel is a token."""
    channels = x.shape[1]
    tokens = _norm(x, scope.child("group_norm"), groups).flatten(2).mT
    query, key, value = (scope.linear(name, tokens, channels)[:, None] for name in ("to_q", "to_k", "to_v"))
    attended = F.scaled_dot_product_attention(query, key, value)[:, 0]
    return x + scope.linear("to_out.0", attended, channels).mT.reshape(x.shape)


REFERENCES: dict[str, Reference] = {"vae_decoder": vae_decoder}
