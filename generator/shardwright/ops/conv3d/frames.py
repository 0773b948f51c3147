"""Gives a chip the frames before and after its own: padding, or its neighbours'."""

from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.video import Conv3dPaddingMode
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.conv2d.patches import Sweep
from shardwright.ops.conv3d.local import TIME
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.steps.windows import pad, take_windows
from shardwright.target.placement import Shard, TensorSpec, with_axes


def require_video(spec: LayerSpec, x: TensorType) -> TensorType:
    if len(x.shape) != 5:
        raise PlanError(f"`{spec.kind}` takes [N, T, H, W, C], and its input is {x}.", "input")
    return x


def padded_in_time(b: Builder, x: Value, sweep: Sweep, given: TensorSpec, mode: Conv3dPaddingMode) -> Value:
    """`x` is a per-chip temporary in rows, whose frames are still placed as in `given`."""
    if not sweep.is_split(b.context):
        return pad(b, x, TIME, sweep.before, sweep.after, mode)
    frames = x.spec.per_chip().resized(TIME, given.shape[TIME], given.padded[TIME])
    frames = replace(frames, placement=with_axes(frames.placement, given.axes(TIME), Shard(TIME)))
    window = sweep.window(given, b.context)
    return on_chip.to_layout(b, take_windows(b, on_chip.relabel(x, frames), [window], mode), "row_major")
