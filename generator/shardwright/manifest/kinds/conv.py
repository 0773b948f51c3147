"""Convolutions over images and over sequences, and their transposes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shardwright.manifest.fields import Amount, Flag, Record, Size, SizePair, as_pair
from shardwright.manifest.layer import Activation, LayerSpec


def _as_four_sides(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value if value in ("same", "valid") else (value,) * 4
    if len(value) not in (2, 4):
        forms = "one amount, [height, width] or [top, bottom, left, right]"
        raise ValueError(f"`padding` takes {forms}, not a list of {len(value)}.")
    return (value[0], value[0], value[1], value[1]) if len(value) == 2 else value


def _as_two_sides(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value if value in ("same", "valid") else (value, value)
    if len(value) not in (1, 2):
        raise ValueError(f"`padding` takes one amount or [before, after], not a list of {len(value)}.")
    return value[0], value[-1]


PaddingMode = Literal["zeros", "replicate", "reflect", "circular"]
Padding = Annotated[tuple[Amount, Amount, Amount, Amount] | Literal["same", "valid"], BeforeValidator(_as_four_sides)]
FourSides = Annotated[tuple[Amount, Amount, Amount, Amount], BeforeValidator(_as_four_sides)]


class SlicePins(Record):
    count: Size | None = None
    direction: Literal["width", "height"] | None = None


class ConvTuning(Record):
    """The planned values of a convolution that can be pinned."""

    op: Literal["auto", "conv2d", "conv3d", "matmul", "elementwise"] | None = Field(
        None,
        description="Default: conv2d, unless it cannot run or would make large depthwise weights dense. `auto`, the "
        "default in a `vae_decoder`, also takes conv3d where conv2d would need slices, or where it is faster with "
        "a halo buffer.",
    )
    halo: Literal["copy", "buffer"] | None = Field(
        None, description="`copy`: the shard is copied with its halos. `buffer`: conv3d reads them from a small buffer."
    )
    upsample: Literal["folded", "first"] | None = Field(
        None, description="Of a conv that an `upsample` is fused into. `folded`: 2x2 convs of the small image."
    )
    slices: SlicePins | Literal["ttnn"] = SlicePins()
    shard_layout: Literal["height", "block", "width"] | None = None
    act_block_h: Size | None = None
    act_double_buffer: Flag | None = None
    weights_double_buffer: Flag | None = None
    config_tensors: Literal["dram", "l1_small"] | None = None
    split: Literal["auto", "in", "out", "none"] = Field("auto", description="Which channels the `tensor` role splits.")


class Conv2dSpec(LayerSpec, ConvTuning):
    kind: Literal["conv2d"]
    out_channels: Size
    kernel_size: SizePair
    stride: SizePair = (1, 1)
    padding: Padding = Field((0, 0, 0, 0), description="One amount, [height, width] or [top, bottom, left, right].")
    dilation: SizePair = (1, 1)
    groups: Size = 1
    bias: Flag = True
    padding_mode: PaddingMode = "zeros"
    activation: Activation | None = None


class ConvTranspose2dSpec(LayerSpec, ConvTuning):
    kind: Literal["conv_transpose2d"]
    out_channels: Size
    kernel_size: SizePair
    stride: SizePair = (1, 1)
    padding: FourSides = Field((0, 0, 0, 0), description="What is cropped from the result, as for `conv2d`.")
    output_padding: Annotated[tuple[Amount, Amount], BeforeValidator(as_pair)] = (0, 0)
    dilation: SizePair = (1, 1)
    groups: Size = 1
    bias: Flag = True
    activation: Activation | None = None


class Conv1dFields(LayerSpec, ConvTuning):
    out_channels: Size
    kernel_size: Size
    stride: Size = 1
    dilation: Size = 1
    groups: Size = 1
    bias: Flag = True
    activation: Activation | None = None
    weight_norm: Flag = Field(False, description="The checkpoint holds the weight as torch's `weight_norm` does.")
    shared_kernel: Flag = Field(False, description="Of a depthwise conv: one kernel, [1, 1, k], serves all channels.")


class Conv1dSpec(Conv1dFields):
    kind: Literal["conv1d"]
    padding: Annotated[tuple[Amount, Amount] | Literal["same", "valid"], BeforeValidator(_as_two_sides)] = Field(
        (0, 0), description="One amount, or [before, after]."
    )
    padding_mode: PaddingMode = "zeros"


class ConvTranspose1dSpec(Conv1dFields):
    kind: Literal["conv_transpose1d"]
    padding: Annotated[tuple[Amount, Amount], BeforeValidator(_as_two_sides)] = Field(
        (0, 0), description="What is cropped from the result: one amount, or [before, after]."
    )
    crop: Annotated[tuple[Amount, Amount], BeforeValidator(as_pair)] = Field(
        (0, 0), description="What the model slices from the result besides, which `from_torch` cannot see."
    )
    output_padding: Amount = 0
    padding_mode: Literal["zeros", "replicate"] = Field("zeros", description="What lies beyond the input's ends.")
