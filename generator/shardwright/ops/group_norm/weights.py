"""The two ways to store a group norm's `weight` and `bias`."""

from dataclasses import replace

from shardwright.ops.group_norm.groups import Groups
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS
from shardwright.steps.records import Parameter, Value
from shardwright.target.expressions import Attribute, Expression, call
from shardwright.target.hardware import TILE


def folded(b: Builder, name: str, groups: Groups) -> Parameter:
    """In row-major rows of 32 channels, as ttnn's kernels take it."""
    image = groups.image
    tensor: Expression = b.checkpoint_tensor(name, (image.shape[CHANNELS],))
    if CHANNELS in image.filled_dims:
        tensor = call("runtime.pad_to", tensor, (image.padded[CHANNELS],))
    shape = (1, 1, image.padded[CHANNELS] // TILE, TILE)
    rows = call(Attribute(tensor, "reshape"), shape)
    return b.parameter(name, rows, shape, split={2: image.axes(CHANNELS)}, layout="row_major")


def tiled(b: Builder, name: str, groups: Groups) -> Expression:
    """As one row of tiles, which elementwise ops broadcast."""
    image = groups.image
    shape = (1, 1, 1, image.padded[CHANNELS])
    value = call("runtime.pad_to", b.checkpoint_tensor(name, (image.shape[CHANNELS],)), shape)
    return b.parameter(name, value, shape, split={CHANNELS: image.axes(CHANNELS)}).data


def unfolded(b: Builder, name: str, groups: Groups) -> Value:
    """Stored as `folded`, and made into what `tiled` gives on each call, so that `update_weights` reaches it."""
    parameter = folded(b, name, groups)
    row = groups.image.per_chip((1, 1, 1, groups.channels))
    row = replace(row, dtype=parameter.dtype, layout="row_major")
    expression = call("ttnn.reshape", parameter.data, row.local)
    if groups.channels == TILE:  # it is one row already
        flat = b.emit("view", expression, row, name, borrowed=True, programs=0)
    else:
        flat = b.emit("reshape", expression, row, f"{name}_row", l1_bytes=on_chip.stream_l1_bytes(row, row))
    return b.rename(on_chip.to_layout(b, flat, "tile"), name)
