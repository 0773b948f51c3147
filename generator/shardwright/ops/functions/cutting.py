"""`chunk`, `slice`, `concat` and `pad`. Each chip holds all of the dim that changes, and shards of the others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import cast, get_args

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import DEVICE_RANK, TensorType, dim_name
from shardwright.manifest.kinds.conv import PaddingMode
from shardwright.ops.functions.function import Function, Operands, in_dram
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.edges import check_amount
from shardwright.steps.records import Value
from shardwright.steps.windows import Window, pad, take_windows
from shardwright.target.hardware import TILE, div_up
from shardwright.target.placement import TensorSpec


def _index(call: FunctionCall) -> int:
    dim = call["dim"]
    assert isinstance(dim, int | str)
    has_it = (its for its in call.operands if isinstance(dim, str) and dim_name(dim) in its.names)
    return next(has_it, call.operands[0]).index(dim)


def _slot(call: FunctionCall) -> int:
    return call.operands[0].slots[_index(call)]


class _AlongOneDim(Function):
    def cuts(self, call: FunctionCall) -> Iterable[int]:
        """Where parts of the dim begin. Tiles serve only if these fall between them."""
        return ()

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        dim = _slot(call)
        cuts_tiles = dim >= len(given[0].shape) - 2 and any(cut % TILE for cut in self.cuts(call))
        for like in dict.fromkeys(in_dram(spec, context).made_whole(dim).resized(dim, 1) for spec in given):
            like = like.in_layout("row_major") if cuts_tiles else like
            yield tuple(like.resized(dim, spec.shape[dim]) for spec in given)

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        return 1 if dim == _slot(call) else after


def _cut(b: Builder, x: Value, dim: int, start: int, stop: int) -> Value:
    return on_chip.relabel(on_chip.cut(b, x, dim, start, stop, "part"), x.spec.resized(dim, stop - start))


class Chunk(_AlongOneDim):
    """As in torch, the last chunk is the shorter one."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, starts = call.operands[0], self.cuts(call)
        length = x.shape[_index(call)]
        if len(starts) != call.integer("chunks"):
            raise PlanError(f"the {length} of `{x.names[_index(call)]}` do not make {call['chunks']} chunks.")
        return tuple(x.resized(_index(call), min(starts.step, length - start)) for start in starts)

    def cuts(self, call: FunctionCall) -> range:
        length = call.operands[0].shape[_index(call)]
        return range(0, length, div_up(length, call.integer("chunks")))

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        starts = self.cuts(call)
        return [_cut(b, operands[0], _slot(call), start, min(start + starts.step, starts.stop)) for start in starts]


class Slice(_AlongOneDim):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        if not (kept := self._kept(call)):
            raise PlanError(f"this slice of {call.operands[0]} is empty.")
        return (call.operands[0].resized(_index(call), len(kept)),)

    def cuts(self, call: FunctionCall) -> Iterable[int]:
        """Tiles that are cut short would keep the rest of their features as padding."""
        kept, length = self._kept(call), call.operands[0].shape[_index(call)]
        is_last = _index(call) == len(call.operands[0].shape) - 1
        return [kept.start, kept.stop if is_last and kept.stop < length else 0]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        kept = self._kept(call)
        return [_cut(b, operands[0], _slot(call), kept.start, kept.stop)]

    def _kept(self, call: FunctionCall) -> range:
        start, stop = (None if call[end] is None else call.integer(end) for end in ("start", "stop"))
        return range(call.operands[0].shape[_index(call)])[start:stop]


class Concat(_AlongOneDim):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        """Tokens with a name of their own can join a sequence, and the result is one."""
        first, index = call.operands[0], _index(call)

        def rest(of: TensorType) -> tuple[object, ...]:
            return of.slots, *(its[:index] + its[index + 1 :] for its in (of.names, of.shape))

        for other in call.operands:
            if rest(other) != rest(first):
                raise PlanError(f"{first} and {other} differ in more than the dim that joins them.")
        named = next((its for its in call.operands if its.names[index] == "sequence"), first)
        return (named.resized(index, sum(its.shape[index] for its in call.operands)),)

    def cuts(self, call: FunctionCall) -> Iterable[int]:
        return (its.shape[_index(call)] for its in call.operands)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        dim, first = _slot(call), operands[0].spec
        dirty = frozenset().union(*(x.spec.dirty for x in operands))
        spec = replace(first, dirty=dirty).resized(dim, call.results[0].device_shape[dim])
        return [_in_four_dims(b, operands, dim, spec, lambda parts, dim: on_chip.concat(b, parts, dim, "joined"))]


class Pad(_AlongOneDim):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, before, after = call.operands[0], call.integer("before"), call.integer("after")
        check_amount(self._mode(call), max(before, after), x.shape[_index(call)])
        return (x.resized(_index(call), before + x.shape[_index(call)] + after),)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """ttnn pads tiles only at the end, and then in place. Shards that have room for it all shift by a halo."""
        x, dim = in_dram(given[0], context).in_layout("row_major"), _slot(call)
        has_room = call.results[0].device_shape[dim] <= x.padded[dim] and call.integer("before") <= x.local[dim]
        if has_room and x.axes(dim) and dim < len(x.shape) - 1 and len(x.shape) == DEVICE_RANK:
            yield (x,)
        yield (x.made_whole(dim),)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), dim, mode = operands, _slot(call), self._mode(call)
        before, after, length = call.integer("before"), call.integer("after"), call.results[0].device_shape[dim]
        if axes := x.spec.axes(dim):
            y = take_windows(b, x, [Window(dim, axes, x.spec.local[dim], before, -before, after > 0, after)], mode)
            spec = x.spec.resized(dim, length, x.spec.padded[dim])
            return [on_chip.relabel(on_chip.to_layout(b, y, "row_major"), spec)]
        spec = x.spec.resized(dim, length)
        return [_in_four_dims(b, operands, dim, spec, lambda parts, dim: pad(b, parts[0], dim, before, after, mode))]

    def _mode(self, call: FunctionCall) -> PaddingMode:
        if call["mode"] not in (modes := get_args(PaddingMode)):
            raise PlanError(f"`pad` has no mode `{call['mode']}`. Use one of {', '.join(modes)}.")
        return cast(PaddingMode, call["mode"])


def _in_four_dims(
    b: Builder, parts: Sequence[Value], dim: int, result: TensorSpec, op: Callable[[Sequence[Value], int], Value]
) -> Value:
    """For an op along `dim` that takes no more. The dims on either side of it are viewed as one."""
    rank = len(result.shape)
    if rank == DEVICE_RANK:
        return on_chip.relabel(op(parts, dim), result)
    first = min(dim, rank - 3)

    def view(x: Value) -> Value:
        local = x.spec.local
        shape = (prod(local[:first]), prod(local[first:-2]), *local[-2:])
        if dim < rank - 3:
            shape = (prod(local[:dim]), local[dim], prod(local[dim + 1 : -1]), local[-1])
        return on_chip.reshape(b, x, x.spec.per_chip(shape))

    y = op([view(x) for x in parts], dim - first + 1)
    return on_chip.reshape(b, y, result)
