"""Kinds without weights: `halo`, `reshard`, `upsample` and `activation`."""

from typing import Literal

from pydantic import Field

from shardwright.manifest.fields import Amount, Size, SizePair
from shardwright.manifest.layer import Activation, LayerSpec

ImageDim = Literal["time", "height", "width"]
ReshardForm = Literal["direct", "gathered"]


class HaloSpec(LayerSpec):
    kind: Literal["halo"]
    dim: ImageDim
    left: Amount = 0
    right: Amount = 0
    mode: Literal["zeros", "replicate"] = "zeros"


class ReshardSpec(LayerSpec):
    kind: Literal["reshard"]
    dim: ImageDim = "time"
    length: Size = Field(description="The new whole length. What lies past the input's end is zero.")
    offset: Amount = 0
    form: ReshardForm | None = Field(None, description="Default: `direct` where ttnn's op for it is sound.")


class UpsampleSpec(LayerSpec):
    kind: Literal["upsample"]
    scale_factor: SizePair = (2, 2)
    mode: Literal["nearest"] = "nearest"


class ActivationSpec(LayerSpec):
    kind: Literal["activation"]
    function: Activation
