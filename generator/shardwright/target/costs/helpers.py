"""Prices the helpers of generated packages that make several ttnn calls, as the sum of those calls."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

from shardwright.target.costs import prices
from shardwright.target.costs.calls import OpCall, Tensor
from shardwright.target.costs.cost import Cost


def price(call: OpCall) -> Cost:
    """Of a helper, or of a call of ttnn."""
    calls = HELPERS[call.op](call) if call.op in HELPERS else [call]
    return reduce(Cost.then, map(prices.price, calls))


def _inner(call: OpCall, op: str, *tensors: Tensor, programs: int = 1) -> OpCall:
    """The last tensor is its result. It sees the helper's keywords."""
    return replace(call, op=op, tensors=dict(enumerate(tensors[:-1])), results=tensors[-1:], programs=programs)


def _copies(call: OpCall) -> Iterator[OpCall]:
    """Each of its programs copies at most as much as its result."""
    (result,) = call.results
    return (_inner(call, "slice", result, result) for _ in range(call.programs))


def _interleave_squares(call: OpCall) -> Iterator[OpCall]:
    (y,) = call.results
    batch, height, width, channels = y.shape
    part = y._replace(shape=(batch, height // 2, width // 2, channels), in_dram=not call.setting("through_l1"))
    for _ in range(4):
        # A slice is priced by its result, as if it read from the same memory. This one reads DRAM.
        yield _inner(call, "copy", part._replace(in_dram=True), part)
        yield _inner(call, "slice_write", part, y)


def _row(x: Tensor) -> Tensor:
    return Tensor((1, 1, *x.shape[2:]), "float32")


def _group_sums(call: OpCall) -> Iterator[OpCall]:
    row, sums = _row(call.x), Tensor((1, 1, 1, call.x.shape[-1]), "float32")
    masks = int(bool(call.setting("has_padding")))
    yield _inner(call, "fast_reduce_nc", call.x, row)
    yield _inner(call, "multiply", row, row, programs=masks)
    yield _inner(call, "sum", row, sums, programs=call.programs - masks - 2)
    yield _inner(call, "matmul", sums, *call.results)


def _centred_squares(call: OpCall) -> Iterator[OpCall]:
    row = _row(call.x)._replace(in_dram=call.results[0].in_dram)
    yield _inner(call, "multiply", call.tensors[1], row)
    yield _inner(call, "add", call.x, row, *call.results)


def _scale_and_shift(call: OpCall) -> Iterator[OpCall]:
    (y,), channels = call.results, call.x.shape[-1]
    diagonal, untilizes = Tensor((channels, channels), "bfloat16"), y.layout == "row_major"
    scaled = y._replace(layout="tile", in_dram=not untilizes)
    for _ in range(call.programs - untilizes - 2):
        yield _inner(call, "multiply", call.tensors[1], call.tensors[1])
    yield _inner(call, "multiply", diagonal, diagonal)
    yield _inner(call, "linear", call.x, diagonal, scaled)
    yield _inner(call, "to_layout", scaled, y, programs=untilizes)


HELPERS: dict[str, Callable[[OpCall], Iterator[OpCall]]] = {
    "edges": _copies,
    "halo_buffer": _copies,
    "interleave_squares": _interleave_squares,
    "group_sums": _group_sums,
    "centred_squares": _centred_squares,
    "scale_and_shift": _scale_and_shift,
}
