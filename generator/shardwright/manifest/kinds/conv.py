"""`conv2d`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shardwright.manifest.fields import Amount, Flag, Record, Size, SizePair
from shardwright.manifest.layer import Activation, LayerSpec


def _as_four_sides(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value if value in ("same", "valid") else (value,) * 4
    if len(value) not in (2, 4):
        forms = "one amount, [height, width] or [top, bottom, left, right]"
        raise ValueError(f"`padding` takes {forms}, not a list of {len(value)}.")
    return (value[0], value[0], value[1], value[1]) if len(value) == 2 else value


Padding = Annotated[tuple[Amount, Amount, Amount, Amount] | Literal["same", "valid"], BeforeValidator(_as_four_sides)]


class SlicePins(Record):
    count: Size | None = None
    direction: Literal["width", "height"] | None = None


class ConvTuning(Record):
    """The planned values of a convolution that can be pinned."""

    op: Literal["auto", "conv2d", "conv3d", "matmul", "elementwise"] | None = Field(
        None,
        description="Default: conv2d, unless it cannot run or would make large depthwise weights dense. `auto`, the "
        "default in a `vae_decoder`, also takes conv3d where conv2d would need slices.",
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
    padding_mode: Literal["zeros", "replicate"] = "zeros"
    activation: Activation | None = None
