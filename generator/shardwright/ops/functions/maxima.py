"""`amax`, and `softmax`, which first subtracts the largest value. Each chip holds all of the dims that they reduce."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.ops.functions.arithmetic import finite_padding
from shardwright.ops.functions.function import Function, Operands, carried_over
from shardwright.ops.functions.mean import Mean, reduced_along, reduced_slots
from shardwright.ops.numerics import binary, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import list_of
from shardwright.target.hardware import Layout


def _whole_in(call: FunctionCall, given: Operands, context: Context) -> list[Operands]:
    x = replace(given[0], dtype=unblocked(context.dtype), layout="tile", l1=None)
    return [(x.made_whole(*reduced_slots(call)).soiled(),)]


def _largest_along(b: Builder, x: Value, dim: int) -> Value:
    y = reduced_along(b, "max", x, dim, x.spec.resized(dim, 1))
    why = "ttnn.max leaves minus infinity there."
    on_chip.fill_tile_padding(b, x, why)
    return on_chip.fill_tile_padding(b, y, why)


class Largest(Mean):
    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return _whole_in(call, given, context)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (given,) = operands, call.operands
        for dim in reduced_slots(call):
            x = _largest_along(b, x, dim) if x.spec.shape[dim] > 1 else x
        spec = carried_over(x.spec, TensorType(given.names, given.from_device(x.spec.shape)), call.results[0])
        return [on_chip.typecast(b, on_chip.reshape(b, x, spec), b.context.dtype)]


class Softmax(Function):
    """ttnn's own op keeps whole rows in L1. These steps need a few tiles at any length, and take any dim."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        reduced_slots(call)  # it refuses a dim that the tensor lacks
        return call.operands

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return _whole_in(call, given, context)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (dim,) = operands, reduced_slots(call)
        is_long = x.spec.shape[dim] > 1
        largest = _largest_along(b, x, dim) if is_long else x
        weights = binary(b, "subtract", x, largest, "weights", after=list_of(on_chip.unary("exp")))
        total = reduced_along(b, "sum", weights, dim, largest.spec) if is_long else weights
        y = finite_padding(b, binary(b, "divide", weights, total, "weights"), "Padding may have been divided by zero.")
        return [on_chip.typecast(b, y, b.context.dtype)]
