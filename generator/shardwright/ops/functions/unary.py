"""Functions of each value by itself, beside the activations that layers can apply, and `cast`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import OwnDType
from shardwright.ops.functions.arithmetic import finite_padding
from shardwright.ops.functions.function import Function, Operands
from shardwright.ops.functions.indexing import as_float32
from shardwright.ops.numerics import unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.hardware import Layout

_MAY_NOT_BE_FINITE = ("exp", "log", "pow", "rsqrt", "sqrt")  # of whatever padding holds


class _OfEachValue(Function):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return call.operands

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        return after

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x = replace(given[0], dtype=unblocked(context.dtype), layout="tile", l1=None).soiled()
        context = context.for_type(call.results[0])
        return [(x,), (replace(context.split(x, context.all_dims), dtype=x.dtype),)]


class Unary(_OfEachValue):
    """ttnn's op has the function's name, and takes its numbers in their order."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        if call.name == "clamp":
            low, high = call["min"], call["max"]
            if (low is None and high is None) or (isinstance(low, float) and isinstance(high, float) and low > high):
                raise PlanError("`clamp` needs a `min`, a `max`, or both with `min` no greater.")
        return call.operands

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        numbers = [call["min"], call["max"]] if call.name == "clamp" else [value for _, value in call.options]
        y = on_chip.elementwise(b, call.name, operands[0], *numbers, name="hidden")
        if call.name in _MAY_NOT_BE_FINITE:
            y = finite_padding(b, y, f"The {call.name} of padding may not be finite.")
        return [on_chip.typecast(b, y, b.context.dtype)]


class Cast(_OfEachValue):
    """The router converts floats to the strategy's dtype, so only ids leave `lower` anything to do."""

    def result_dtype(self, call: FunctionCall, given: Sequence[OwnDType | None]) -> OwnDType | None:
        if call["dtype"] not in ("float32", "default"):
            raise PlanError(f"`cast` gives `float32`, or `default` for the graph's dtype, and not `{call['dtype']}`.")
        return "float32" if call["dtype"] == "float32" else None

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        if given[0].dtype == "uint32":
            return [given]
        return [(replace(given[0], dtype=context.dtype, layout="tile", l1=None).soiled(),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,) = operands
        return [on_chip.typecast(b, as_float32(b, x), b.context.dtype) if x.spec.dtype == "uint32" else x]
