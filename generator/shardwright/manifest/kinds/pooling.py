"""Max and average pooling."""

from typing import Literal

from pydantic import Field

from shardwright.manifest.fields import Flag, SizePair
from shardwright.manifest.kinds.conv import FourSides
from shardwright.manifest.layer import LayerSpec


class PoolSpec(LayerSpec):
    kernel_size: SizePair
    stride: SizePair | None = Field(None, description="Default: the kernel's size.")
    padding: FourSides = Field((0, 0, 0, 0), description="One amount, [height, width] or [top, bottom, left, right].")
    ceil_mode: Flag = Field(False, description="Keeps a last window that reaches past the padding.")


class MaxPoolSpec(PoolSpec):
    kind: Literal["max_pool2d"]
    dilation: SizePair = (1, 1)


class AvgPoolSpec(PoolSpec):
    kind: Literal["avg_pool2d"]
    count_include_pad: Flag = Field(True, description="Whether padding counts in the divisor.")


class AdaptivePoolSpec(LayerSpec):
    output_size: SizePair = Field(description="It must divide the input's height and width.")


class AdaptiveMaxPoolSpec(AdaptivePoolSpec):
    kind: Literal["adaptive_max_pool2d"]


class AdaptiveAvgPoolSpec(AdaptivePoolSpec):
    kind: Literal["adaptive_avg_pool2d"]
