"""Kinds that turn ids, times and positions into features."""

from typing import Literal

from pydantic import Field, model_validator

from shardwright.manifest.fields import Flag, PositiveNumber, Size
from shardwright.manifest.layer import LayerSpec, Signature


class EmbeddingSpec(LayerSpec):
    kind: Literal["embedding"]
    num_embeddings: Size
    embedding_dim: Size


class TimestepsSpec(LayerSpec):
    """Named as in diffusers' `Timesteps`."""

    kind: Literal["timesteps"]
    channels: Size
    flip_sin_to_cos: Flag = False
    downscale_freq_shift: float = 1.0
    scale: float = 1.0
    max_period: PositiveNumber = 10000.0

    @model_validator(mode="after")
    def _check_channels(self) -> "TimestepsSpec":
        if self.channels // 2 <= max(self.downscale_freq_shift, 0):
            raise ValueError("half of `channels` must be at least 1, and more than `downscale_freq_shift`.")
        return self


class RotaryTablesSpec(LayerSpec):
    kind: Literal["rotary_tables"]
    axes_dims: tuple[Size, ...] = Field(min_length=1, max_length=8)
    theta: PositiveNumber = 10000.0
    pairs: Literal["halves", "adjacent"] = "adjacent"

    @property
    def signature(self) -> Signature:
        return Signature(results=("cos", "sin"))

    @model_validator(mode="after")
    def _check_pairs(self) -> "RotaryTablesSpec":
        if any(size % 2 for size in self.axes_dims):
            raise ValueError("values turn in pairs, so each of `axes_dims` must be even.")
        return self
