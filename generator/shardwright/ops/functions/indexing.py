"""`argmax`, `find` and `number_tokens`, which give positions among ids, and `take`, which gives the token there."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import OwnDType
from shardwright.ops.functions.function import Function, Operands
from shardwright.ops.functions.mean import Mean
from shardwright.ops.numerics import SUM_L1_BYTES, binary, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, SEQUENCE, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import MESH_DEVICE
from shardwright.target.expressions import call as ttnn_call


def as_float32(b: Builder, ids: Value) -> Value:
    """In tiles. float32 holds every id below 16 million exactly."""
    return on_chip.to_layout(b, on_chip.typecast(b, ids, "float32"), "tile")


class Position(Function):
    """Of the largest id of each row, or of a given one. The first wins a tie."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return (call.operands[0].resized(-1, 1),)

    def result_dtype(self, call: FunctionCall, given: Sequence[OwnDType | None]) -> OwnDType | None:
        if given[0] != "ids":
            raise PlanError(f"`{call.name}` takes ids. Declare the module's input so, as in `dtypes: {{x: ids}}`.")
        return "ids"

    def largest_id(self, call: FunctionCall) -> int:
        return call.operands[0].shape[-1] - 1

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return [given]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (ids,), last = operands, len(operands[0].spec.shape) - 1
        if call.name == "find":
            found = on_chip.elementwise(b, "eq", as_float32(b, ids), call["value"], name="found")
            ids = on_chip.to_layout(b, found, "row_major")
        expression = ttnn_call("ttnn.argmax", ids, dim=-1, keepdim=True)
        l1_bytes = SUM_L1_BYTES + on_chip.stream_l1_bytes(ids.spec)
        return [b.emit("argmax", expression, operands[0].spec.resized(last, 1), "position", l1_bytes=l1_bytes)]


class NumberTokens(Position):
    """RoBERTa's positions: padding keeps its id, and the other tokens count on from there."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return call.operands

    def largest_id(self, call: FunctionCall) -> int:
        return call.integer("padding") + call.operands[0].shape[-1]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        is_token = on_chip.elementwise(b, "ne", as_float32(b, operands[0]), call["padding"], name="is_token")
        counts = b.emit("cumsum", ttnn_call("ttnn.cumsum", is_token, -1), is_token.spec, "counts")
        numbers = on_chip.elementwise(b, "multiply", counts, is_token, name="counts")
        numbers = on_chip.elementwise(b, "add", numbers, call["padding"], name="numbers")
        return [on_chip.to_layout(b, on_chip.typecast(b, numbers, "uint32"), "row_major")]


class Take(Function):
    """Each chip sums its tokens with all but the chosen one set to zero, so a split sequence is never gathered."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, index = call.operands
        if len(x.shape) != 3 or index.device_shape not in [(size, 1, 1, 1) for size in (1, x.shape[0])]:
            raise PlanError(f"`take` takes [B, S, D] and an index of [B, 1], and these are {x} and {index}.")
        return Mean().infer(self._as_sum(call))

    def taken(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, index = call.operands
        return x, replace(index, limit=x.shape[1])

    def result_dtype(self, call: FunctionCall, given: Sequence[OwnDType | None]) -> OwnDType | None:
        if given[1] != "ids":
            raise PlanError("the index of `take` must be ids, such as `argmax` gives. `select` takes a number.")
        return super().result_dtype(call, given[:1])

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x, index = given
        return [(replace(x, dtype=unblocked(context.dtype), layout="tile", l1=None).soiled(), index)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        x, index = operands
        column = replace(x.spec.made_whole(FEATURES).resized(FEATURES, 1), dtype="float32")
        one_each = column.made_whole(SEQUENCE).resized(SEQUENCE, 1)
        if index.spec.shape != one_each.shape:  # one index serves the whole batch
            one_each = one_each.per_chip(index.spec.shape)
        index = route(b, as_float32(b, index), one_each)
        tokens, axes = column.padded[SEQUENCE], column.axes(SEQUENCE)
        make = ttnn_call("position_tables.token_numbers", MESH_DEVICE, tokens, axes=axes)
        size = column.per_chip((1, 1, column.local[SEQUENCE], 1)).dram_bytes(b.mesh.chip.arch)
        numbers = ttnn_call(b.resident(f"numbers_to_{tokens}", make, dram_bytes=size))
        spec = column.per_chip((index.spec.local[0], *column.local[1:]))
        expression = ttnn_call("ttnn.eq", numbers, index)
        chosen = b.emit("eq", expression, spec, "chosen", l1_bytes=on_chip.stream_l1_bytes(*[spec] * 4))
        kept = binary(b, "multiply", x, on_chip.typecast(b, chosen, x.spec.dtype), "kept")
        kept = on_chip.relabel(kept, replace(kept.spec, dirty=kept.spec.dirty - {SEQUENCE}))
        return Mean().lower(b, replace(self._as_sum(call), results=call.results), [kept])

    def _as_sum(self, call: FunctionCall) -> FunctionCall:
        return FunctionCall("sum", (("dim", (1,)),), call.operands[:1])
