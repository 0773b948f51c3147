"""`mean` and `sum`. Each chip sums its own shard, and only the sums travel."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.ops.functions.function import Function, Operands, carried_over
from shardwright.ops.norm_parts import SUM_L1_BYTES, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import TILE, Layout
from shardwright.target.placement import Partial, TensorSpec, with_axes


def _indices(call: FunctionCall) -> list[int]:
    dims = call["dim"]
    assert isinstance(dims, tuple)
    return sorted({call.operands[0].index(dim) for dim in dims})


class Mean(Function):
    """The dims go, since the others broadcast by name. Only the features stay, as one."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), indices = call.operands, _indices(call)
        kept = {name: size for index, (name, size) in enumerate(x.sizes.items()) if index not in indices}
        kept.setdefault("features", 1)
        return (TensorType(tuple(kept), tuple(kept.values())),)

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        dims = [call.operands[0].slots[index] for index in _indices(call)]
        x = replace(given[0], dtype=unblocked(context.dtype), layout="tile", l1=None).soiled()
        return [(replace(x, dirty=x.dirty - set(dims)),), (x.made_whole(*dims),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (given,) = operands, call.operands
        dims = [given.slots[index] for index in _indices(call)]
        count = prod(x.spec.shape[dim] for dim in dims)
        whole = x.spec
        for dim in dims:
            whole = whole.made_whole(dim).resized(dim, 1)
            sums = replace(x.spec.resized(dim, 1), placement=with_axes(x.spec.placement, x.spec.axes(dim), Partial()))
            x = on_chip.relabel(x, sums) if x.spec.local[dim] == 1 else sum_along(b, x, dim, sums)
        x = route(b, x, whole.soiled())
        if count > 1 and call.name == "mean":
            x = on_chip.elementwise(b, "multiply", x, 1 / count, name="mean", spec=x.spec)
        summed = TensorType(given.names, given.from_device(whole.shape))
        spec = carried_over(x.spec, summed, call.results[0])
        return [on_chip.typecast(b, on_chip.reshape(b, x, spec), b.context.dtype)]


def sum_along(b: Builder, x: Value, dim: int, sums: TensorSpec) -> Value:
    expression = ttnn_call("ttnn.sum", x, dim=dim, keepdim=True, compute_kernel_config=b.compute_config())
    # It first clears the padding of ragged tiles, and after a sum of whole tiles it cuts that off again.
    is_ragged = any(size % TILE for size in x.spec.local[-2:])
    programs = 1 if not is_ragged else 2 if dim >= len(sums.shape) - 2 else 3
    scratch = sums.dram_bytes(b.mesh.chip.arch) if programs == 3 else 0
    return b.emit("sum", expression, sums, "sums", programs=programs, l1_bytes=SUM_L1_BYTES, scratch_dram_bytes=scratch)
