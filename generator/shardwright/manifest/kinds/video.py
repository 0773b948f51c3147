"""`conv3d` and `upsample_time`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shardwright.manifest.fields import Amount, Count, Flag, Record, Size
from shardwright.manifest.layer import LayerSpec


def _as_triple(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,) * 3


def _as_six_sides(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value if value in ("same", "valid") else (value,) * 6
    if len(value) not in (3, 6):
        forms = "one amount, [time, height, width] or [before, after, top, bottom, left, right]"
        raise ValueError(f"`padding` takes {forms}, not a list of {len(value)}.")
    return tuple(amount for amount in value for _ in range(2)) if len(value) == 3 else value


SizeTriple = Annotated[tuple[Size, Size, Size], BeforeValidator(_as_triple)]
Sides = tuple[Amount, Amount, Amount, Amount, Amount, Amount]
VolumePadding = Annotated[Sides | Literal["same", "valid"], BeforeValidator(_as_six_sides)]
Conv3dPaddingMode = Literal["zeros", "replicate"]


class BlockPins(Record):
    """What a core computes at once."""

    pixels: tuple[Count, Count, Count] | None = Field(None, description="Frames, rows and columns of the result.")
    in_channels: Count | None = None
    out_channels: Count | None = None


class Conv3dSpec(LayerSpec):
    kind: Literal["conv3d"]
    out_channels: Size
    kernel_size: SizeTriple
    stride: SizeTriple = (1, 1, 1)
    dilation: SizeTriple = (1, 1, 1)
    groups: Size = 1
    padding: VolumePadding = (0, 0, 0, 0, 0, 0)
    causal: Flag = Field(False, description="Pads time at the start only, so that no frame sees a later one.")
    padding_mode: Conv3dPaddingMode = "zeros"
    time_padding_mode: Conv3dPaddingMode | None = Field(None, description="Default: `padding_mode`.")
    bias: Flag = True
    split: Literal["auto", "in", "out", "none"] = Field("auto", description="Which channels the `tensor` role splits.")
    conv3d_blocks: BlockPins = BlockPins()


class UpsampleTimeSpec(LayerSpec):
    kind: Literal["upsample_time"]
    factor: Annotated[int, Field(ge=2, le=16)] = 2
    kernel_size: Count = Field(3, description="In frames.")
    bias: Flag = True
