"""The A* search behind `find_route`. It runs thousands of times for one graph, so its states are plain tuples."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from math import inf, prod
from typing import Literal, NamedTuple

from shardwright.steps.collectives import Links, gather_programs
from shardwright.target.costs import streams
from shardwright.target.costs.calls import Tensor
from shardwright.target.costs.cost import LAUNCH_SECONDS
from shardwright.target.costs.links import Exchange, collective
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, DType, Layout, round_up
from shardwright.target.placement import (
    AxisPlacement,
    MeshShape,
    Partial,
    Replicate,
    Shape,
    Shard,
    TensorSpec,
    with_size,
)

Op = Literal["relayout", "typecast", "repad", "all_gather", "reduce_scatter", "all_to_all", "partition", "divide"]

# What a state has on an axis is one of these, or the dim that the axis splits.
_REPLICATE, _PARTIAL = -1, -2


@dataclass(frozen=True)
class Move:
    op: Op
    result: TensorSpec
    axis: int = 0
    dim: int = 0


@dataclass(frozen=True)
class Route:
    moves: tuple[Move, ...]
    seconds: float


class State(NamedTuple):
    """All of a `TensorSpec` that a move can change."""

    on: tuple[int, ...]
    padded: Shape
    layout: Layout
    dtype: DType


_Edge = tuple[Op, State, int, int]  # a move's op, result, axis and dim


def state_of(spec: TensorSpec) -> State:
    return State(tuple(map(_code, spec.placement)), spec.padded, spec.layout, spec.dtype)


def _code(on_axis: AxisPlacement) -> int:
    return on_axis.dim if isinstance(on_axis, Shard) else _PARTIAL if isinstance(on_axis, Partial) else _REPLICATE


def _spec_of(state: State, shape: Shape, mesh: MeshShape) -> TensorSpec:
    placement = tuple(Shard(on) if on >= 0 else Partial() if on == _PARTIAL else Replicate() for on in state.on)
    return TensorSpec(shape, state.padded, state.dtype, state.layout, placement, mesh)


@lru_cache(maxsize=1 << 16)
def cheapest_route(links: Links, mesh: MeshShape, shape: Shape, start: State, goal: State) -> Route:
    search, order = _Search(links, mesh, start, goal), count()
    queue: list[tuple[float, int, float, State, tuple[_Edge, ...]]] = [(0.0, next(order), 0.0, start, ())]
    best = {start: 0.0}
    while True:  # some route always exists: sum, gather, repad and partition
        _, _, seconds, state, edges = heapq.heappop(queue)
        if state == goal:
            moves = (Move(op, _spec_of(result, shape, mesh), axis, dim) for op, result, axis, dim in edges)
            return Route(tuple(moves), seconds)
        if seconds > best[state]:
            continue
        for edge in search.edges(state):
            result = edge[1]
            known = best.get(result, inf)
            if known > seconds + LAUNCH_SECONDS and (total := seconds + search.cost(state, edge)) < known:
                best[result] = total
                heapq.heappush(queue, (total + search.at_least(result), next(order), total, result, (*edges, edge)))


@lru_cache(maxsize=1 << 14)
def _share(state: State, mesh: MeshShape) -> Tensor:
    """What each chip holds."""
    local = state.padded
    for on, chips in zip(state.on, mesh, strict=True):
        if on >= 0:
            local = with_size(local, on, local[on] // chips)
    return Tensor(local, state.dtype, state.layout)


@lru_cache(maxsize=1 << 16)
def _pass_seconds(chip: Chip, read: Tensor, written: Tensor) -> float:
    return LAUNCH_SECONDS + streams.stream(chip, (read.operand, written.operand)).seconds


@lru_cache(maxsize=1 << 14)
def _collective_seconds(links: Links, op: Exchange, shard_bytes: float, axis: int, chips: int) -> float:
    return LAUNCH_SECONDS + collective(links.chip, op, shard_bytes, links.along(axis, chips)).seconds


class _Search:
    """The moves on the way to one goal, what they cost, and what is left to pay at least."""

    def __init__(self, links: Links, mesh: MeshShape, start: State, goal: State) -> None:
        self.links, self.mesh, self.goal = links, mesh, goal
        self.axes = [axis for axis, chips in enumerate(mesh) if chips > 1]
        self.tiled_from = len(goal.padded) - 2
        # No state is smaller than the shorter length of each dim, in the smaller dtype, split over all that may split.
        value_bytes = min(TILE_BYTES[start.dtype], TILE_BYTES[goal.dtype]) / TILE**2
        is_split = max(goal.on) >= 0
        chips = prod(mesh[axis] for axis in self.axes if is_split or start.on[axis] != _REPLICATE)
        least = prod(map(min, start.padded, goal.padded)) * value_bytes / chips
        self.least_move = LAUNCH_SECONDS + streams.copy(links.chip, 2 * least).seconds
        self.least_collective = {
            axis: min(self._sent("all_gather", least, axis), self._sent("reduce_scatter", least, axis))
            for axis in self.axes
        }
        self.least_all_to_all = {
            axis: self._sent("all_to_all", least, axis) if links.has_all_to_all else inf for axis in self.axes
        }
        self.split_dims = sorted({dim for dim in goal.on if dim >= 0})

    def at_least(self, state: State) -> float:
        """Never more than the cheapest way to the goal costs, so the first route to arrive is the cheapest."""
        on, padded, layout, _ = state
        wanted, sizes = self.goal.on, self.goal.padded
        moves = int(layout != self.goal.layout)
        if padded != sizes:
            moves += sum(map(int.__ne__, padded, sizes))
        seconds = 0.0
        for axis in self.axes:
            ours, theirs = on[axis], wanted[axis]
            if ours == theirs:
                # A split is undone to repad its dim, or to make or undo a coarser cut of it.
                is_in_the_way = ours >= 0 and (
                    padded[ours] != sizes[ours] or (ours in on[:axis]) != (ours in wanted[:axis])
                )
                if not is_in_the_way:
                    continue
            if ours == _PARTIAL:
                seconds += self.least_collective[axis] * (2 if theirs == _REPLICATE else 1)
            elif ours >= 0 and theirs >= 0:
                directly = self.least_all_to_all[axis] * (2 if ours == theirs else 1)
                seconds += min(directly, self.least_collective[axis] + self.least_move)
            else:
                seconds += self.least_collective[axis] if ours >= 0 else 0
                moves += theirs != _REPLICATE
        return seconds + moves * self.least_move

    def edges(self, state: State) -> Iterator[_Edge]:
        local = _share(state, self.mesh).shape
        yield from self._on_chip(state)
        for axis in self.axes:
            yield from self._on_axis(state, local, axis)

    def cost(self, state: State, edge: _Edge) -> float:
        op, result, axis, dim = edge
        before, after, chip = _share(state, self.mesh), _share(result, self.mesh), self.links.chip
        if op == "all_gather":
            programs = gather_programs(before.shape, state.layout, state.dtype, dim, self.mesh[axis], chip.arch)
            return self._sent(op, before.bytes, axis) + (programs - 1) * LAUNCH_SECONDS
        if op == "reduce_scatter":
            return self._sent(op, after.bytes, axis)
        if op == "all_to_all":
            return self._sent(op, before.bytes, axis)
        reads_part = op == "partition" or (op == "repad" and after.shape[dim] < before.shape[dim])
        return _pass_seconds(chip, after if reads_part else before, after)

    def _sent(self, op: Exchange, shard_bytes: float, axis: int) -> float:
        return _collective_seconds(self.links, op, shard_bytes, axis, self.mesh[axis])

    def _keeps_tiles(self, dim: int, size: int) -> bool:
        return dim < self.tiled_from or size % TILE == 0

    def _on_chip(self, state: State) -> Iterator[_Edge]:
        on, padded, layout, dtype = state
        is_tiled, goal = layout == "tile", self.goal
        if is_tiled:  # bfloat8_b exists in tiles only
            yield "relayout", State(on, padded, "row_major", "bfloat16" if dtype == "bfloat8_b" else dtype), 0, 0
            if dtype != goal.dtype:
                yield "typecast", State(on, padded, layout, goal.dtype), 0, 0
        else:
            yield "relayout", State(on, padded, "tile", dtype), 0, 0
        if padded == goal.padded and _PARTIAL not in on:
            return
        for dim, old in enumerate(padded):
            if dim in on:
                continue
            sizes = {goal.padded[dim]}
            if dim == len(padded) - 1:  # so that there is always one dim that partial sums can be scattered on
                sizes.update(round_up(old, TILE * self.mesh[axis]) for axis in self.axes if on[axis] == _PARTIAL)
            for new in sorted(sizes - {old}):
                # Padding inside a tile would be done in place, in a tensor that may be the caller's.
                if new < old or not is_tiled or (self._keeps_tiles(dim, old) and self._keeps_tiles(dim, new)):
                    yield "repad", State(on, with_size(padded, dim, new), layout, dtype), 0, dim

    def _on_axis(self, state: State, local: Shape, axis: int) -> Iterator[_Edge]:
        def placed(code: int) -> State:
            return State(with_size(on, axis, code), padded, layout, dtype)

        def may_move(dim: int, share: int) -> bool:
            """Only the finest cut of a dim is made or undone, and never through a tile."""
            return dim not in on[axis + 1 :] and (not is_tiled or self._keeps_tiles(dim, share))

        def cuts(dims: range | list[int]) -> list[int]:
            return [dim for dim in dims if local[dim] % chips == 0 and may_move(dim, local[dim] // chips)]

        on, padded, layout, dtype = state
        ours, chips, is_tiled = on[axis], self.mesh[axis], layout == "tile"
        if ours >= 0:
            if may_move(ours, local[ours]):
                yield "all_gather", placed(_REPLICATE), axis, ours
                # A split may wait on any dim while its own is repadded, or is cut by the other axis.
                dims = range(len(local)) if ours in self.split_dims else self.split_dims
                for dim in cuts(dims) if is_tiled and self.links.has_all_to_all else ():
                    if dim != ours:
                        yield "all_to_all", placed(dim), axis, dim
        elif ours == _REPLICATE:
            for dim in cuts(self.split_dims):
                yield "partition", placed(dim), axis, dim
            if self.goal.on[axis] == _PARTIAL and is_tiled:
                yield "divide", placed(_PARTIAL), axis, 0
        elif is_tiled:
            for dim in cuts(range(len(local))):
                yield "reduce_scatter", placed(dim), axis, dim
