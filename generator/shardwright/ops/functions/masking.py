"""`masked_fill`. It computes nothing with the values that it replaces, so they need not be finite."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType, broadcast
from shardwright.ops.functions.arithmetic import Arithmetic
from shardwright.ops.functions.function import Operands, carried_over
from shardwright.ops.numerics import unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import call as ttnn_call


class MaskedFill(Arithmetic):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, mask = call.operands
        if any(size not in (1, x.sizes.get(name)) for name, size in mask.sizes.items()) or broadcast(x, mask) != x:
            raise PlanError(f"the mask of `masked_fill` must broadcast to its tensor, and these are {mask} and {x}.")
        return (x,)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return super().strategies(call, given, replace(context, dtype=unblocked(context.dtype)))

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x, mask), (whole, given) = operands, call.operands
        aligned = TensorType(whole.names, tuple(given.sizes.get(name, 1) for name in whole.names))
        mask = on_chip.reshape(b, mask, carried_over(mask.spec, given, aligned))
        expression, l1_bytes = ttnn_call("ttnn.where", mask, call["value"], x), on_chip.stream_l1_bytes(*[x.spec] * 4)
        return [
            on_chip.typecast(
                b, b.emit("where", expression, x.spec.soiled(), "filled", l1_bytes=l1_bytes), b.context.dtype
            )
        ]
