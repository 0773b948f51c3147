"""`rms_norm`, `layer_norm` and `group_norm`."""

from typing import Literal

from shardwright.manifest.fields import Flag, PositiveNumber, Size
from shardwright.manifest.layer import Activation, LayerSpec


class RmsNormSpec(LayerSpec):
    kind: Literal["rms_norm"]
    eps: PositiveNumber
    unit_offset: Flag = False
    mode: Literal["prefill", "decode"] = "prefill"


class LayerNormSpec(LayerSpec):
    kind: Literal["layer_norm"]
    eps: PositiveNumber = 1e-5
    affine: Flag = True


class GroupNormSpec(LayerSpec):
    kind: Literal["group_norm"]
    groups: Size
    eps: PositiveNumber = 1e-5
    affine: Flag = True
    activation: Activation | None = None
