"""Gives a chip the frames before and after its own: padding, its neighbours', or those of the last chunk."""

from dataclasses import replace
from math import prod

from shardwright.errors import PlanError
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.video import Conv3dPaddingMode
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.conv2d.patches import Sweep
from shardwright.ops.conv3d.local import TIME
from shardwright.steps import on_chip, state
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.windows import pad, take_windows
from shardwright.target.placement import Shard, TensorSpec, with_axes, with_size


def require_video(spec: LayerSpec, x: TensorType) -> TensorType:
    if len(x.shape) != 5:
        raise PlanError(f"`{spec.kind}` takes [N, T, H, W, C], and its input is {x}.", "input")
    return x


def padded_in_time(b: Builder, x: Value, sweep: Sweep, given: TensorSpec, mode: Conv3dPaddingMode) -> Value:
    """`x` is a per-chip temporary in rows, whose frames are still placed as in `given`."""
    if b.context.chunk and (sweep.before, sweep.after, sweep.stride) != (sweep.span - 1, 0, 1):
        message = "only a causal convolution with a stride of 1 in time can run in chunks."
        raise PlanError(f"{message} Use `causal: true`, or leave the module's `chunk_frames` out.")
    carried = carried_frames(b, x, sweep.before) if b.context.chunk and sweep.before else None
    axes = given.axes(TIME)
    if carried and b.context.chunk == "later":
        before = _from_neighbours(b, x, carried, axes) if axes else carried
        window = on_chip.concat(b, [before, x], TIME, "window")
    elif axes:
        frames = _over_time(x, axes, given.shape[TIME], given.padded[TIME])
        window = on_chip.to_layout(b, take_windows(b, frames, [sweep.window(given, b.context)], mode), "row_major")
    else:
        window = pad(b, x, TIME, sweep.before, sweep.after, mode)
    if carried:
        chip, last = divmod(given.shape[TIME] - 1, given.local[TIME])
        tail = on_chip.cut(b, window, TIME, last + 1, last + 1 + sweep.before, "tail")
        if axes:  # the chunk ends on one chip, and the next begins on another
            tail = on_chip.cut(
                b, _gathered(b, tail, axes), TIME, chip * sweep.before, (chip + 1) * sweep.before, "tail"
            )
        state.write(b, carried, tail)
    return window


def carried_frames(b: Builder, x: Value, count: int) -> Value:
    """The last frames of the chunk before, with their halos. A first chunk only writes them."""
    return state.read(b, "carried", x.spec.per_chip(with_size(x.spec.local, TIME, count)))


def like_later_chunk(later: TensorSpec, given: TensorSpec) -> TensorSpec:
    """A first chunk's frames, placed as a later chunk's are, so that it can carry some over to that."""
    if later.axes(TIME) != given.axes(TIME):
        return later.made_whole(TIME).resized(TIME, given.shape[TIME]).soiled()
    return later.resized(TIME, given.shape[TIME], given.padded[TIME]).soiled()


def _from_neighbours(b: Builder, x: Value, carried: Value, axes: tuple[int, ...]) -> Value:
    """The first chip's earlier frames are the carried ones, and each other's are the last of the chip before it."""
    count, length = carried.spec.local[TIME], x.spec.local[TIME]
    tails = _gathered(b, on_chip.cut(b, x, TIME, length - count, length, "tail"), axes)
    total = tails.spec.local[TIME]
    shifted = on_chip.concat(b, [carried, on_chip.cut(b, tails, TIME, 0, total - count, "tails")], TIME, "earlier")
    before = route(b, shifted, replace(shifted.spec, placement=with_axes(shifted.spec.placement, axes, Shard(TIME))))
    return on_chip.relabel(before, before.spec.per_chip())


def _gathered(b: Builder, x: Value, axes: tuple[int, ...]) -> Value:
    length = x.spec.local[TIME] * prod(b.mesh.shape[axis] for axis in axes)
    split = _over_time(x, axes, length, length)
    return route(b, split, split.spec.made_whole(TIME))


def _over_time(x: Value, axes: tuple[int, ...], length: int, padded: int) -> Value:
    """A per-chip temporary, understood as a shard of so many frames."""
    whole = x.spec.per_chip().resized(TIME, length, padded)
    return on_chip.relabel(x, replace(whole, placement=with_axes(whole.placement, axes, Shard(TIME))))
