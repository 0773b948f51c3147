"""Functions that repeat a dim, drop one, or rearrange the features. Each chip holds all of the dims that change."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType, dim_name
from shardwright.ops.functions.cutting import Slice
from shardwright.ops.functions.function import Function, Operands, carried_over, in_dram
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import Layout
from shardwright.target.placement import with_size


def _index(call: FunctionCall) -> int:
    dim = call["dim"]
    assert isinstance(dim, int | str)
    return call.operands[0].index(dim)


class Select(Function):
    """A slice of one entry, whose dim then goes. Only the features stay, as one."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), name = call.operands, call.operands[0].names[_index(call)]
        if not -x.sizes[name] <= call.integer("index") < x.sizes[name]:
            raise PlanError(f"`{name}` has no entry {call['index']} in a tensor of {x}.")
        kept = {its: size for its, size in x.sizes.items() if its != name}
        kept.setdefault("features", 1)
        return (TensorType(tuple(kept), tuple(kept.values())),)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return Slice().strategies(self._as_slice(call), given, context)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        cut = self._as_slice(call)
        (y,) = Slice().lower(b, cut, operands)
        return [on_chip.reshape(b, y, carried_over(y.spec, cut.results[0], call.results[0]))]

    def _as_slice(self, call: FunctionCall) -> FunctionCall:
        (x,), dim = call.operands, _index(call)
        start = call.integer("index") % x.shape[dim]
        return FunctionCall("slice", (("dim", dim), ("start", start), ("stop", start + 1)), (x,), (x.resized(dim, 1),))


class Expand(Function):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), size = call.operands, call.integer("size")
        if size < 1 or x.shape[_index(call)] not in (1, size):
            raise PlanError(f"`expand` repeats a dim of size 1, and cannot make {size} of `{call['dim']}` in {x}.")
        return (x.resized(_index(call), size),)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x = in_dram(given[0], context)
        if call.operands == call.results:
            return [(x,)]
        return [(x.made_whole(call.operands[0].slots[_index(call)]).in_layout("row_major"),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        if call.operands == call.results:
            return operands
        (x,), dim, size = operands, call.operands[0].slots[_index(call)], call.integer("size")
        spec = x.spec.resized(dim, size)
        expression = ttnn_call("ttnn.repeat", x, with_size((1,) * len(spec.shape), dim, size))
        return [b.emit("repeat", expression, spec, "repeated", l1_bytes=on_chip.stream_l1_bytes(spec))]


class _Recount(Function):
    """It keeps the order of all values, and counts those of its last `changed` dims otherwise."""

    changed: int

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "row_major"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        dims = call.operands[0].slots[-self.changed :]
        return [(in_dram(given[0], context).made_whole(*dims).in_layout("row_major"),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        return [on_chip.reshape(b, operands[0], carried_over(operands[0].spec, call.operands[0], call.results[0]))]


class SplitFeatures(_Recount):
    changed = 1

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), size = call.operands, call.integer("size")
        if x.shape[-1] % size:
            raise PlanError(f"{x.shape[-1]} features do not divide into runs of {size}.")
        names = (*x.names[:-1], dim_name(str(call["name"])), "features")
        return (TensorType(names, (*x.shape[:-1], x.shape[-1] // size, size)),)


class MergeFeatures(_Recount):
    changed = 2

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,) = call.operands
        if len(x.shape) < 2:
            raise PlanError(f"`merge_features` joins the last two dims, and this is {x}.")
        return (TensorType((*x.names[:-2], "features"), (*x.shape[:-2], x.shape[-2] * x.shape[-1])),)


class Transpose(Function):
    """The last two dims change places, and their names stay."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,) = call.operands
        if len(x.shape) < 2 or x.names[-2] == "batch":
            raise PlanError(
                f"`transpose` swaps the features with a dim before them other than the batch, and this is {x}."
            )
        return (TensorType(x.names, (*x.shape[:-2], x.shape[-1], x.shape[-2])),)

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """In rows, bfloat8_b is bfloat16, whose values share no exponent along either dim."""
        x = in_dram(given[0], context).made_whole(*call.operands[0].slots[-2:])
        return [(replace(x.in_layout("row_major"), layout="tile"),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (*outer, rows, columns) = operands, operands[0].spec.shape
        spec = x.spec.resized(len(outer), columns).resized(len(outer) + 1, rows)
        expression = ttnn_call("ttnn.transpose", x, -2, -1)
        return [b.emit("transpose", expression, spec, "transposed", l1_bytes=on_chip.stream_l1_bytes(spec, spec))]
