"""`mean` and `sum`. Each chip sums its own shard, and only the sums travel."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Literal

from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.ops.functions.function import Function, Operands, carried_over
from shardwright.ops.numerics import SUM_L1_BYTES, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import TILE, Layout
from shardwright.target.placement import Partial, TensorSpec, with_axes, with_size


def _indices(call: FunctionCall) -> list[int]:
    dims = call["dim"]
    assert isinstance(dims, tuple | int | str)
    return sorted({call.operands[0].index(dim) for dim in (dims if isinstance(dims, tuple) else [dims])})


def reduced_slots(call: FunctionCall) -> list[int]:
    return [call.operands[0].slots[index] for index in _indices(call)]


class Mean(Function):
    """Reduced dims are dropped, since tensors broadcast by name. Reduced features stay, with size 1."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), indices = call.operands, _indices(call)
        kept = {name: size for index, (name, size) in enumerate(x.sizes.items()) if index not in indices}
        kept.setdefault("features", 1)
        return (TensorType(tuple(kept), tuple(kept.values())),)

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        dims = reduced_slots(call)
        x = replace(given[0], dtype=unblocked(context.dtype), layout="tile", l1=None).soiled()
        return [(replace(x, dirty=x.dirty - set(dims)),), (x.made_whole(*dims),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (given,) = operands, call.operands
        dims = reduced_slots(call)
        count = prod(x.spec.shape[dim] for dim in dims)
        whole = x.spec
        for dim in dims:
            whole = whole.made_whole(dim).resized(dim, 1)
            sums = replace(x.spec.resized(dim, 1), placement=with_axes(x.spec.placement, x.spec.axes(dim), Partial()))
            x = on_chip.relabel(x, sums) if x.spec.local[dim] == 1 else reduced_along(b, "sum", x, dim, sums)
        x = route(b, x, whole.soiled())
        if count > 1 and call.name == "mean":
            x = on_chip.elementwise(b, "multiply", x, 1 / count, name="mean", spec=x.spec)
        summed = TensorType(given.names, given.from_device(whole.shape))
        spec = carried_over(x.spec, summed, call.results[0])
        return [on_chip.typecast(b, on_chip.reshape(b, x, spec), b.context.dtype)]


def reduced_along(b: Builder, function: Literal["sum", "max"], x: Value, dim: int, result: TensorSpec) -> Value:
    expression = ttnn_call(f"ttnn.{function}", x, dim=dim, keepdim=True, compute_kernel_config=b.compute_config())
    local, arch = x.spec.local, b.mesh.chip.arch
    is_ragged = any(size % TILE for size in local[-2:])  # it first fills the padding of such tiles
    programs, scratch = 1 + is_ragged, 0
    if dim < len(local) - 2 and (function == "max" or x.spec.dtype == "float32"):
        # It swaps the dim with the rows, reduces those, and swaps them back.
        swapped = x.spec.per_chip(with_size(with_size(local, dim, local[-2]), len(local) - 2, local[dim]))
        programs += 2
        scratch = swapped.dram_bytes(arch) + swapped.resized(len(local) - 2, 1).dram_bytes(arch)
    elif dim < len(local) - 2 and is_ragged:  # it sums whole tiles, and cuts their padding off again
        programs, scratch = 3, result.dram_bytes(arch)
    name = "sums" if function == "sum" else "largest"
    return b.emit(
        function, expression, result, name, programs=programs, l1_bytes=SUM_L1_BYTES, scratch_dram_bytes=scratch
    )
