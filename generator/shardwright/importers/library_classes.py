"""The classes of diffusers whose ops say less than their settings. Others are traced, or told by their values."""

from typing import Any

import torch

from shardwright.importers.known import Layer, register
from shardwright.importers.traced.stops import call_layer

_EMBEDDINGS = "diffusers.models.embeddings"


@register(f"{_EMBEDDINGS}.Timesteps")
def _timesteps(module: Any, timesteps: torch.Tensor) -> Layer:
    settings = {name: getattr(module, name) for name in ("flip_sin_to_cos", "downscale_freq_shift", "scale")}
    return Layer({"kind": "timesteps", "channels": module.num_channels, **settings}, timesteps)


@register("diffusers.models.transformers.transformer_flux.FluxPosEmbed")
def _flux_positions(module: Any, ids: torch.Tensor) -> Layer:
    return Layer({"kind": "rotary_tables", "axes_dims": list(module.axes_dim), "theta": module.theta}, ids)


@register(f"{_EMBEDDINGS}.PatchEmbed")
def _patches(module: Any, latent: torch.Tensor) -> torch.Tensor | None:
    """Its table is cut, or computed, for each size of image when the weights are loaded."""
    if module.pos_embed is None or module.layer_norm or not module.flatten:
        return None
    patches = module.proj(latent)
    if size := module.pos_embed_max_size:
        fields: dict[str, Any] = {"size": [size, size], "crop": "centre", "stored": "bare"}
    else:
        fields = {"sincos": {"base_size": module.base_size, "interpolation_scale": module.interpolation_scale}}
        if patches.shape[2:] == (module.height, module.width) and module.height != module.width:
            return None  # it then adds the square table that it holds
    table = Layer({"kind": "position_table", **fields}, patches, channels=1)
    return call_layer(module, "pos_embed", table, patches).flatten(2).transpose(1, 2)
