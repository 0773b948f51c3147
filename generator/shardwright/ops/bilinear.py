"""Bilinear upsampling by whole factors, one dim at a time.

Whether corners are aligned or not, an output mixes only the input that it lies in and one next to it. So a halo of one
serves, and beyond the image's edges the weights are zero.
"""

from dataclasses import replace

from shardwright.ops.numerics import unblocked
from shardwright.steps import on_chip, tables
from shardwright.steps.builder import Builder
from shardwright.steps.context import HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.windows import Window, pad, take_windows
from shardwright.target.expressions import Index, call
from shardwright.target.placement import TensorSpec, with_size


def bilinear(b: Builder, x: Value, scale: tuple[int, int], align_corners: bool) -> Value:
    target = replace(x.spec, dtype=unblocked(b.context.dtype), layout="row_major", l1=None)
    x = route(b, x, target)
    factors = {dim: scale[dim - HEIGHT] for dim in (WIDTH, HEIGHT) if scale[dim - HEIGHT] > 1}
    windows = [Window(dim, x.spec.axes(dim), x.spec.local[dim], 1, 1, False) for dim in sorted(factors)]
    y = take_windows(b, x, [window for window in windows if window.axes], "zeros")
    for window in windows:
        if not window.axes:
            y = pad(b, y, window.dim, 1, 1, "zeros")
    result = x.spec
    for dim, factor in factors.items():
        y = _blend(b, y, x.spec, dim, factor, align_corners)
        result = result.resized(dim, factor * x.spec.shape[dim], factor * x.spec.padded[dim])
    result = replace(result, layout=y.spec.layout, dirty=result.dirty.difference(factors))
    y = on_chip.relabel(y, result)
    return on_chip.typecast(b, y, b.context.dtype) if result.layout == "tile" else y


def _blend(b: Builder, window: Value, whole: TensorSpec, dim: int, factor: int, align_corners: bool) -> Value:
    rows, length = on_chip.to_layout(b, window, "row_major"), factor * whole.local[dim]
    spec = rows.spec.per_chip(with_size(rows.spec.local, dim, factor * rows.spec.local[dim]))
    expression = call("ttnn.upsample", rows, with_size((1, 1), dim - HEIGHT, factor))
    repeated = b.emit("upsample", expression, spec, "repeated", l1_bytes=on_chip.stream_l1_bytes(spec))
    if dim == HEIGHT:  # tiles can be cut between any two rows
        repeated = on_chip.to_layout(b, repeated, "tile")
    sizes = {"real": whole.shape[dim], "outputs": factor * whole.padded[dim], "factor": factor}
    like = spec.per_chip(with_size(spec.local, dim, length)).in_layout("tile")
    weights = tables.along(b, "blend_weights", like, dim, whole.axes(dim), 3, **sizes, align_corners=align_corners)

    def term(index: int, name: str) -> Value:
        shifted = on_chip.to_layout(
            b, on_chip.cut(b, repeated, dim, index * factor, index * factor + length, name), "tile"
        )
        return tables.broadcast(b, "multiply", shifted, Index(weights, index), name=name)

    sides = on_chip.elementwise(b, "add", term(0, "previous"), term(2, "following"), name="sides")
    return on_chip.elementwise(b, "add", sides, term(1, "own"), name="blended")
