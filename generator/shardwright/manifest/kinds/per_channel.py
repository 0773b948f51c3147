"""`batch_norm` and `snake`, which have a few weights for each channel."""

from typing import Literal

from pydantic import Field

from shardwright.manifest.fields import Flag, PositiveNumber
from shardwright.manifest.layer import Activation, LayerSpec


class BatchNormSpec(LayerSpec):
    kind: Literal["batch_norm"]
    eps: PositiveNumber = 1e-5
    affine: Flag = True
    activation: Activation | None = None


class SnakeSpec(LayerSpec):
    kind: Literal["snake"]
    beta: Flag = Field(False, description="Divides by a weight `beta`, and not by `alpha`.")
    logscale: Flag = Field(False, description="The checkpoint holds the logarithms of the weights.")
    eps: PositiveNumber = 1e-9
