"""`matmul`: the product of two tensors that are no layer's weights."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.ops.functions.function import Function, Operands
from shardwright.ops.numerics import MATMUL_L1_BYTES, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import Layout
from shardwright.target.placement import TensorSpec

_ROWS, _COLUMNS = 2, 3  # on the device


class Matmul(Function):
    """The leading dims and the rows of `x` may stay split. Each chip holds its matrices of `other` whole."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, other = call.operands
        meet = len(x.shape) in (3, 4) and len(other.shape) == len(x.shape) and x.shape[-1] == other.shape[-2]
        if not meet or (other.shape[:-2] != x.shape[:-2] and prod(other.shape[:-2]) > 1):
            raise PlanError(
                "`matmul` takes [..., M, K] and [..., K, N], both of 3 dims or both of 4. The second has the leading "
                f"sizes of the first, or 1 for all. These are {x} and {other}."
            )
        return (x.resized(-1, other.shape[-1]),)

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x = replace(given[0], dtype=unblocked(context.dtype), layout="tile", l1=None).made_whole(_COLUMNS).soiled()

        def matrices_for(rows: TensorSpec) -> TensorSpec:
            spec = rows.made_whole(_ROWS)
            for dim, size in enumerate(call.operands[1].device_shape):
                spec = spec if size == spec.shape[dim] else spec.made_whole(dim).resized(dim, size)
            return spec.soiled()

        return [(rows, matrices_for(rows)) for rows in dict.fromkeys([x, x.made_whole(0, 1)])]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        x, other = operands
        columns = other.spec.shape[_COLUMNS]
        expression = ttnn_call("ttnn.matmul", x, other, compute_kernel_config=b.compute_config())
        spec = x.spec.resized(_COLUMNS, columns).soiled()
        y = b.emit("matmul", expression, spec, "product", l1_bytes=MATMUL_L1_BYTES)
        return [on_chip.typecast(b, y, b.context.dtype)]
