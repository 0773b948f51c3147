"""`depth_to_volume`: channels become frames, rows and columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import gcd, prod

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType, dim_name
from shardwright.ops.functions.function import Function, Operands, in_dram
from shardwright.ops.numerics import MATMUL_L1_BYTES, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, dtype_name
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import Layout
from shardwright.target.placement import Shape

_PARTS = ("time", "height", "width", "features")  # of a channel's index, in the order that needs no selection
_USUAL_ORDER = ("features", "time", "height", "width")
_CHANNELS = 4


class DepthToVolume(Function):
    """ttnn moves single values slowly, so a matmul with a matrix of 0 and 1 puts each new pixel's channels together."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,) = call.operands
        if len(x.shape) != 5:
            raise PlanError(f"`depth_to_volume` takes a video, [N, T, H, W, C], and this is {x}.")
        *factors, channels = _sizes(call)
        if prod(factors) * channels != x.shape[_CHANNELS] * call.integer("repeats"):
            block = " by ".join(map(str, factors))
            raise PlanError(f"{x.shape[_CHANNELS] * call.integer('repeats')} channels do not make blocks of {block}.")
        _order(call)
        return (TensorType(x.names, _scaled(x.shape, call)),)

    def wanted_layout(self, call: FunctionCall) -> Layout:
        return "tile" if _needs_selection(call) else "row_major"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x = replace(in_dram(given[0], context).made_whole(_CHANNELS), dtype=unblocked(context.dtype))
        by_roles = context.for_type(call.operands[0]).split(x, tuple(range(_CHANNELS)))
        return [(replace(its, dtype=x.dtype, layout=self.wanted_layout(call)),) for its in (x, by_roles)]

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        return after // gcd(after, (1, *_sizes(call)[:3], after)[dim]) if dim <= _CHANNELS else 1

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), (*factors, channels) = operands, _sizes(call)
        shape, padded = call.results[0].device_shape, _scaled(x.spec.padded, call)
        result = replace(x.spec, shape=shape, padded=padded, layout="row_major")
        batch, frames, height, width, _ = x.spec.local
        if _needs_selection(call):
            x = on_chip.to_layout(b, _selected(b, call, x), "row_major")
        sizes = (batch * frames, height, width, *factors)
        kept = [dim for dim, size in enumerate(sizes) if size > 1]
        order = [kept.index(dim) for dim in (0, 3, 1, 4, 2, 5) if dim in kept]
        if order != sorted(order):
            x = on_chip.reshape(b, x, x.spec.per_chip((*(sizes[dim] for dim in kept), channels)))
            moved = x.spec.per_chip((*(x.spec.local[dim] for dim in order), channels))
            expression = ttnn_call("ttnn.permute", x, (*order, len(order)))
            x = b.emit("permute", expression, moved, "permuted", l1_bytes=on_chip.stream_l1_bytes(moved, moved))
        return [on_chip.reshape(b, x, result, "pixels")]


def _sizes(call: FunctionCall) -> Shape:
    """Of each of `_PARTS`."""
    factors = [call.integer(name) for name in _PARTS[:3]]
    return (*factors, call.operands[0].shape[_CHANNELS] * call.integer("repeats") // prod(factors))


def _scaled(shape: Shape, call: FunctionCall) -> Shape:
    *factors, channels = _sizes(call)
    return (shape[0], *(size * factor for size, factor in zip(shape[1:4], factors, strict=True)), channels)


def _order(call: FunctionCall) -> list[int]:
    """The parts of a channel's index, the slowest first."""
    written = call["order"] or _USUAL_ORDER
    assert isinstance(written, tuple)
    if sorted(names := [dim_name(str(name)) for name in written]) != sorted(_PARTS):
        raise PlanError("`order` lists channels, time, height and width, each once.")
    return list(map(_PARTS.index, names))


def _needs_selection(call: FunctionCall) -> bool:
    long = [part for part in _order(call) if _sizes(call)[part] > 1]
    return long != sorted(long) or call.integer("repeats") > 1


def _selected(b: Builder, call: FunctionCall, x: Value) -> Value:
    sizes, order, repeats = _sizes(call), _order(call), call.integer("repeats")
    matrix = x.spec.per_chip((x.spec.local[_CHANNELS], prod(sizes)))
    make = ttnn_call(
        "video_support.selection",
        MESH_DEVICE,
        sizes=tuple(sizes[part] for part in order),
        order=tuple(map(order.index, range(len(order)))),
        repeats=repeats,
        dtype=dtype_name(x.spec.dtype),
    )
    comment = "Puts the channels of each new pixel side by side."
    selection = b.resident("selection", make, dram_bytes=matrix.dram_bytes(b.mesh.chip.arch), comment=comment)
    spec = x.spec.per_chip((*x.spec.local[:_CHANNELS], prod(sizes)))
    expression = ttnn_call("ttnn.matmul", x, ttnn_call(selection), compute_kernel_config=b.compute_config())
    return b.emit("matmul", expression, spec, "selected", l1_bytes=MATMUL_L1_BYTES)
