"""The kinds that are made of other layers."""

from collections.abc import Callable
from typing import Any

from shardwright.graph.blueprint import Blueprint
from shardwright.graph.library import language, mlp, sequential, vae, written
from shardwright.graph.types import TensorType

# Each takes a layer's fields, and the type of its first input.
BLUEPRINTS: dict[str, Callable[[Any, TensorType], Blueprint]] = {
    "graph": written.graph,
    "language_model": language.model,
    "mlp": mlp.mlp,
    "sequential": sequential.sequential,
    "vae_decoder": vae.decoder,
    # Parts of those, which no manifest names.
    "decoder_layer": language.decoder_layer,
    "decoder_mlp": language.decoder_mlp,
    "vae_mid_block": vae.mid_block,
    "vae_resnet": vae.resnet,
    "vae_up_block": vae.up_block,
    "vae_upsampler": vae.upsampler,
}
