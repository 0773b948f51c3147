"""Where each kind is planned. A kind's module is imported when a manifest first names it."""

from functools import cache
from importlib import import_module
from typing import Any

from shardwright.ops.kind import Kind

_KINDS = {
    "activation": "pointwise.Activation",
    "attention": "attention.Attention",
    "conv2d": "conv2d.Conv2d",
    "group_norm": "group_norm.GroupNorm",
    "halo": "movement.Halo",
    "layer_norm": "layer_norm.LayerNorm",
    "linear": "linear.Linear",
    "mlp": "mlp.Mlp",
    "reshard": "movement.Reshard",
    "rms_norm": "rms_norm.RmsNorm",
    "sequential": "sequential.Sequential",
    "upsample": "pointwise.Upsample",
    "vae_decoder": "vae.decoder.Decoder",
    # Parts of the decoder, which no manifest names.
    "vae_attention": "vae.attention.MidAttention",
    "vae_mid_block": "vae.blocks.MidBlock",
    "vae_resnet": "vae.blocks.Resnet",
    "vae_up_block": "vae.blocks.UpBlock",
    "vae_upsampler": "vae.blocks.Upsampler",
}


@cache
def kind_named(name: str) -> Kind[Any]:
    module, _, class_name = _KINDS[name].rpartition(".")
    kind: Kind[Any] = getattr(import_module(f"shardwright.ops.{module}"), class_name)()
    return kind
