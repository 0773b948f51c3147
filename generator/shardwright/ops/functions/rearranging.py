"""`rearrange`: any reshape, permutation and reshape, such as into a Swin transformer's windows."""

from collections.abc import Iterable, Sequence
from math import prod

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import DEVICE_RANK, TensorType
from shardwright.manifest.fields import MAX_RANK
from shardwright.ops.functions.function import Function, Operands, carried_over, in_dram
from shardwright.ops.functions.resampling import permuted
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.hardware import Layout
from shardwright.target.placement import Shape, shape_text


def _numbers(call: FunctionCall, option: str) -> Shape:
    given = call[option]
    assert isinstance(given, tuple)
    if len(numbers := tuple(its for its in given if isinstance(its, int) and its >= 0)) != len(given):
        raise PlanError(f"`{option}` takes a list of whole numbers, none of them negative.")
    return numbers


def _kept_ends(call: FunctionCall) -> list[int]:
    """The batch (0) and the features (-1), if they stay as they are. Only these can stay split."""
    (x,), (y,), parts, order = call.operands, call.results, _numbers(call, "parts"), _numbers(call, "order")
    ends = (0, -1) if min(len(x.shape), len(y.shape), len(parts)) > 1 and x.names[0] == "batch" else (-1,)
    return [end for end in ends if x.shape[end] == parts[end] == y.shape[end] and order[end] == end % len(parts)]


class Rearrange(Function):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), (parts, order, shape) = call.operands, (_numbers(call, name) for name in ("parts", "order", "shape"))
        for sizes in (parts, shape):
            if prod(sizes) != x.size:
                raise PlanError(f"the {x.size:,} values of {x} do not make {shape_text(sizes)}.")
        if sorted(order) != list(range(len(parts))) or len(parts) > MAX_RANK:
            raise PlanError(f"`order` must have the position of each part once, and there may be {MAX_RANK} parts.")
        return (TensorType.of(shape),)

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "row_major"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        (x,), rows = call.operands, in_dram(given[0], context).in_layout("row_major")
        kept = {x.slots[end] for end in _kept_ends(call)}
        return [(rows.made_whole(*(dim for dim in range(len(rows.shape)) if dim not in kept)).soiled(),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (given,), parts = operands, call.operands, list(_numbers(call, "parts"))
        spec = carried_over(x.spec, given, call.results[0])
        for end in _kept_ends(call):
            parts[end] = x.spec.local[given.slots[end]]
        extra = max(DEVICE_RANK - len(parts), 0)
        order = (*range(extra), *(dim + extra for dim in _numbers(call, "order")))
        return [on_chip.reshape(b, permuted(b, x, (*[1] * extra, *parts), order), spec, "rearranged")]
