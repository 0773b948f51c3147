"""A graph's parameters and constants. Every chip holds all of each, and its readers cut their shards from it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.graph.nodes import FunctionCall, HeldTensor
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import OwnDType
from shardwright.ops.functions.function import Function, Operands
from shardwright.ops.numerics import unblocked
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Attribute, Expression, dtype_name, layout_name
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.placement import TensorSpec


class Held(Function):
    """It has no operands. The result is borrowed, and so is never freed."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        assert call.held
        return (call.held.type.plain,)

    def result_dtype(self, call: FunctionCall, given: Sequence[OwnDType | None]) -> OwnDType | None:
        assert call.held
        return call.held.type.dtype

    def largest_id(self, call: FunctionCall) -> int:
        assert call.held
        return int(max(call.held.values))

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return [()]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        assert call.held
        spec = replace(b.context.whole(call.held.type.device_shape), dtype=unblocked(b.context.dtype))
        if call.dtype == "ids":
            spec = replace(spec, dtype="uint32", layout="row_major")
        tensor = (_constant if call.held.values else _parameter)(b, call.held, spec)
        return [b.emit(call.name, tensor, spec, "held", borrowed=True, programs=0)]


def _parameter(b: Builder, held: HeldTensor, spec: TensorSpec) -> Expression:
    key = f"{held.name.replace('.', '_')}_weight"  # an identifier, and none that the class has a use for
    value: Expression = b.checkpoint_tensor(key, held.stored)
    b.declare(names={**b.checkpoint.names, key: held.name})
    if held.permute:
        value = ttnn_call(Attribute(value, "permute"), held.permute)
    return b.parameter(key, ttnn_call(Attribute(value, "reshape"), spec.shape), spec.shape, dtype=spec.dtype).data


def _constant(b: Builder, held: HeldTensor, spec: TensorSpec) -> Expression:
    values = tuple(map(int, held.values)) if spec.dtype == "uint32" else held.values
    form = {"dtype": dtype_name(spec.dtype), "layout": layout_name(spec.layout)}
    make = ttnn_call("graph_constants.make", MESH_DEVICE, values, shape=spec.shape, **form)
    name = f"{held.name.replace('.', '_')}_values"
    return ttnn_call(b.resident(name, make, dram_bytes=spec.dram_bytes(b.mesh.chip.arch)))
