"""The functions of a language model, which no `forward` can name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.graph.library.language_parts import STEP_ROWS
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import OwnDType
from shardwright.ops.functions.function import Function, Operands
from shardwright.ops.language.cores import is_step
from shardwright.ops.language.stream import look_up, placed
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.collectives import gathers_in_l1
from shardwright.steps.context import FEATURES, SEQUENCE, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.expressions import dtype_name


class _OnStream(Function):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return call.operands[:1]


class EnterStream(_OnStream):
    """From the embedding, which some models scale."""

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return [(placed(given[0], context.for_type(call.results[0])),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), scale = operands, call["scale"]
        assert isinstance(scale, float)
        return [x if scale == 1 else on_chip.elementwise(b, "multiply", x, scale, name="x", spec=x.spec)]


class AddToStream(_OnStream):
    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """The sum is like the stream. The op takes its other operand in any dtype, and from DRAM too."""
        stream = placed(given[0], context.for_type(call.results[0]))
        is_in_l1 = given[1].l1 == stream.l1 or (given[1].axes(FEATURES) and gathers_in_l1(context, stream, FEATURES))
        return [(stream, replace(stream, dtype=given[1].dtype, l1=stream.l1 if is_in_l1 else None))]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        x, update = operands
        return [on_chip.elementwise(b, "add", x, update, name="x", spec=x.spec)]


class PickRows(Function):
    """One tile of a prefill's rows, which then go on as a decode step's do."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return (call.operands[0].resized("sequence", STEP_ROWS),)

    def result_dtype(self, call: FunctionCall, given: Sequence[OwnDType | None]) -> OwnDType | None:
        return None

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return [(given[0].in_layout("row_major"), given[1])]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        x, picks = operands
        why = "The head needs only the prompt's last token."
        return [look_up(b, picks, x, x.spec.resized(SEQUENCE, STEP_ROWS).in_layout("tile"), "picked", why)]


class Gate(Function):
    """The product of two projections, wherever they lie. A prefill's is large, so `precision: fast` narrows it."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return call.operands[:1]

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return [given]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (gate, up), coarse = operands, b.context.preset.gather_dtype
        if not coarse or is_step(up.spec):
            return [on_chip.elementwise(b, "multiply", gate, up, name="hidden", spec=up.spec)]
        expression = ttnn_call("ttnn.multiply", gate, up, dtype=dtype_name(coarse))
        l1_bytes = on_chip.stream_l1_bytes(*[up.spec] * 3)
        return [b.emit("multiply", expression, replace(up.spec, dtype=coarse), "hidden", l1_bytes=l1_bytes)]


FUNCTIONS: dict[str, Function] = {
    "add_to_stream": AddToStream(),
    "enter_stream": EnterStream(),
    "gate": Gate(),
    "pick_rows": PickRows(),
}
