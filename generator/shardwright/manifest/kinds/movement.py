"""Kinds without weights: `halo`, `reshard`, `upsample` and `activation`."""

from typing import Literal

from pydantic import Field, model_validator

from shardwright.manifest.fields import Amount, Flag, Size, SizePair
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
    mode: Literal["nearest", "bilinear"] = "nearest"
    align_corners: Flag = False

    @model_validator(mode="after")
    def _check_corners(self) -> "UpsampleSpec":
        if self.align_corners and self.mode == "nearest":
            raise ValueError("`align_corners` is for `mode: bilinear`. Add that, or leave it out")
        return self


class ActivationSpec(LayerSpec):
    kind: Literal["activation"]
    function: Activation
