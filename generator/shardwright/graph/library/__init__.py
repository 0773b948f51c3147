"""The kinds that are made of other layers."""

from collections.abc import Callable
from typing import Any

from shardwright.graph.blueprint import Blueprint
from shardwright.graph.library import mlp, sequential, vae, written
from shardwright.graph.types import TensorType

# Each takes a layer's fields, and the type of its first input.
BLUEPRINTS: dict[str, Callable[[Any, TensorType], Blueprint]] = {
    "graph": written.graph,
    "mlp": mlp.mlp,
    "sequential": sequential.sequential,
    "vae_decoder": vae.decoder,
    # Parts of the decoder, which no manifest names.
    "vae_mid_block": vae.mid_block,
    "vae_resnet": vae.resnet,
    "vae_up_block": vae.up_block,
    "vae_upsampler": vae.upsampler,
}
