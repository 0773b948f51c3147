"""Kinds that turn ids, times and positions into features."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from shardwright.manifest.fields import Amount, Count, Flag, PositiveNumber, Record, Size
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


class Sincos(Record):
    """Named as in diffusers' `get_2d_sincos_pos_embed`."""

    base_size: Size = 16
    interpolation_scale: PositiveNumber = 1.0


def _as_sizes(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else (value,)


class PositionTableSpec(LayerSpec):
    kind: Literal["position_table"]
    size: Annotated[tuple[Size] | tuple[Size, Size] | None, BeforeValidator(_as_sizes)] = Field(
        None, description="Of a learned table: its rows, or for images [height, width]."
    )
    crop: Literal["start", "centre"] = "start"
    offset: Amount = Field(0, description="Rows that are skipped at the start.")
    stored: Literal["weight", "bare"] = Field("weight", description="`bare`: [1, rows, D], under the layer's own name.")
    sincos: Sincos | None = None

    @model_validator(mode="after")
    def _check_source(self) -> "PositionTableSpec":
        if (self.size is None) == (self.sincos is None):
            raise ValueError("a `position_table` needs either the `size` of a learned table, or `sincos`.")
        if self.sincos and (self.offset or self.crop != "start" or self.stored != "weight"):
            raise ValueError("`sincos` is computed for the input's size. Leave out `crop`, `offset` and `stored`.")
        if self.offset and (self.crop == "centre" or len(self.size or ()) > 1):
            raise ValueError("`offset` is for tokens that take a table from its start. Leave it out.")
        return self


class RelativeBiasSpec(LayerSpec):
    kind: Literal["relative_bias"]
    heads: Count
    buckets: Annotated[int, Field(ge=4, le=4096)] = 32
    max_distance: Size = 128
    bidirectional: Flag = True

    @model_validator(mode="after")
    def _check_distance(self) -> "RelativeBiasSpec":
        if self.max_distance <= (exact := self.buckets // (4 if self.bidirectional else 2)):
            raise ValueError(f"`max_distance` must be above {exact}, below which each distance has its own bucket.")
        return self
