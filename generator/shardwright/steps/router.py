"""Finds the cheapest legal steps from one placement of a tensor to another.

Converting axis by axis in a fixed order gives wrong data where both axes split one dim, so this is a search.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Literal

from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.collectives import is_tile_aligned
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target import estimate
from shardwright.target.hardware import TILE, round_up
from shardwright.target.placement import AxisPlacement, Partial, Replicate, Shard, TensorSpec, with_axes, with_size


@dataclass(frozen=True)
class Move:
    op: Literal["relayout", "typecast", "repad", "all_gather", "reduce_scatter", "partition", "divide"]
    result: TensorSpec
    axis: int = 0
    dim: int = 0


@dataclass(frozen=True)
class Route:
    moves: tuple[Move, ...]
    seconds: float


def route(b: Builder, x: Value, target: TensorSpec, *, any_layout: bool = False) -> Value:
    """Gives `x` the placement, filler, layout, dtype and memory of `target`. Filler is zeroed unless `target.dirty`.

    With `any_layout`, a last change of layout is left to the caller, who might only undo it.
    """
    moves = find_route(b.context, x.spec, target).moves
    if any_layout and moves and moves[-1].op == "relayout":
        moves = moves[:-1]
    soiled = sorted(x.spec.dirty - target.dirty)
    if moves or soiled or x.spec.l1 != target.l1:
        x = on_chip.to_memory(b, x, None)
    for move in moves:
        x = _take(b, x, move)
    x = on_chip.zero_filler(b, x, soiled)
    return on_chip.to_memory(b, x, target.l1)


def find_route(context: Context, source: TensorSpec, target: TensorSpec) -> Route:
    assert source.shape == target.shape, (source, target)
    start, goal = (replace(spec, dirty=frozenset(), l1=None) for spec in (source, target))
    return Route((), 0.0) if start == goal else _search(context, start, goal)


@lru_cache(maxsize=8192)
def _search(context: Context, start: TensorSpec, goal: TensorSpec) -> Route:
    order = count()
    queue: list[tuple[float, int, float, TensorSpec, tuple[Move, ...]]] = [(0.0, next(order), 0.0, start, ())]
    settled = set()
    while True:  # some route always exists: sum, gather, repad and partition
        _, _, seconds, spec, moves = heapq.heappop(queue)
        if spec == goal:
            return Route(moves, seconds)
        if spec not in settled:
            settled.add(spec)
            for move in (*_local_moves(spec, goal), *_axis_moves(spec, goal)):
                if move.result not in settled:
                    total = seconds + _seconds(context, spec, move)
                    at_least = total + _differences(move.result, goal) * estimate.PROGRAM_SECONDS
                    heapq.heappush(queue, (at_least, next(order), total, move.result, (*moves, move)))


def _differences(spec: TensorSpec, goal: TensorSpec) -> int:
    """Each takes at least one program to remove."""
    pairs = zip((*spec.placement, *spec.padded, spec.layout), (*goal.placement, *goal.padded, goal.layout), strict=True)
    return sum(ours != theirs for ours, theirs in pairs)


def _local_moves(spec: TensorSpec, goal: TensorSpec) -> Iterator[Move]:
    is_tiled, last = spec.layout == "tile", len(spec.shape) - 1
    yield Move("relayout", spec.in_layout("row_major" if is_tiled else "tile"))
    if is_tiled and spec.dtype != goal.dtype:
        yield Move("typecast", replace(spec, dtype=goal.dtype))
    for dim, old in enumerate(spec.padded):
        sizes = {goal.padded[dim]}
        if dim == last:  # so that there is always one dim that partial sums can be scattered on
            partial_axes = (axis for axis, on_axis in enumerate(spec.placement) if on_axis == Partial())
            sizes.update(round_up(old, TILE * spec.mesh[axis]) for axis in partial_axes)
        for new in () if spec.axes(dim) else sorted(sizes - {old}):
            result = replace(spec, padded=with_size(spec.padded, dim, new))
            # Padding inside a tile would be done in place, in a tensor that may be the caller's.
            if new < old or not is_tiled or (is_tile_aligned(spec, dim) and is_tile_aligned(result, dim)):
                yield Move("repad", result, dim=dim)


def _axis_moves(spec: TensorSpec, goal: TensorSpec) -> Iterator[Move]:
    def placed(axis: int, on_axis: AxisPlacement) -> TensorSpec:
        return replace(spec, placement=with_axes(spec.placement, (axis,), on_axis))

    def is_finest_cut(axis: int, dim: int) -> bool:
        return axis == 1 or spec.placement[1] != Shard(dim)

    is_tiled = spec.layout == "tile"
    for axis, on_axis in enumerate(spec.placement):
        if spec.mesh[axis] == 1:
            continue
        if isinstance(on_axis, Shard):
            if is_finest_cut(axis, on_axis.dim) and (not is_tiled or is_tile_aligned(spec, on_axis.dim)):
                yield Move("all_gather", placed(axis, Replicate()), axis, on_axis.dim)
            continue
        for dim, size in enumerate(spec.local):
            if size % spec.mesh[axis] or not is_finest_cut(axis, dim):
                continue
            result = placed(axis, Shard(dim))
            cuts_tiles = is_tiled and not is_tile_aligned(result, dim)
            if on_axis == Replicate() and Shard(dim) in goal.placement and not cuts_tiles:
                yield Move("partition", result, axis, dim)
            elif on_axis == Partial() and is_tiled and not cuts_tiles:
                yield Move("reduce_scatter", result, axis, dim)
        if on_axis == Replicate() and goal.placement[axis] == Partial() and is_tiled:
            yield Move("divide", placed(axis, Partial()), axis)


def _seconds(context: Context, spec: TensorSpec, move: Move) -> float:
    smaller = min(spec.bytes, move.result.bytes)
    traffic = 2 * smaller if move.op == "partition" else spec.bytes + move.result.bytes
    chip = context.mesh.chip
    programs = collectives.gather_programs(spec, move.axis, chip.arch) if move.op == "all_gather" else 1
    seconds = estimate.work_seconds(chip, programs=programs, dram_bytes=traffic)
    if move.op in ("all_gather", "reduce_scatter"):
        received = smaller * (spec.mesh[move.axis] - 1)
        seconds += collectives.describe(context, move.op, move.axis, move.dim, received).seconds
    return seconds


def _take(b: Builder, x: Value, move: Move) -> Value:
    match move.op:
        case "relayout":
            return on_chip.to_layout(b, x, move.result.layout)
        case "typecast":
            return on_chip.typecast(b, x, move.result.dtype)
        case "all_gather":
            return collectives.all_gather(b, x, move.axis)
        case "reduce_scatter":
            return collectives.reduce_scatter(b, x, move.axis, move.dim)
        case "partition":
            return collectives.partition(b, x, move.axis, move.dim)
        case "divide":
            spec = replace(move.result, dirty=x.spec.dirty)
            return on_chip.elementwise(b, "multiply", x, 1 / b.mesh.shape[move.axis], name="addend", spec=spec)
        case "repad":
            old, new = x.spec.padded[move.dim], move.result.padded[move.dim]
            y = (
                on_chip.cut(b, x, move.dim, 0, new, "trimmed")
                if new < old
                else on_chip.pad_zeros(b, x, move.dim, 0, new - old)
            )
            return on_chip.relabel(y, replace(move.result, dirty=x.spec.dirty & move.result.filled_dims))
