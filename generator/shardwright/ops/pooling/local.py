"""One chip's sums or maxima along one dim of a padded image."""

from math import prod
from typing import Literal

from shardwright.ops.conv2d import taps
from shardwright.ops.functions.mean import reduced_along
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import WIDTH
from shardwright.steps.records import Value
from shardwright.target.placement import with_size

Combine = Literal["add", "maximum"]

MOST_TAKEN_SINGLY = 4  # longer windows that do not overlap become a dim of their own


def pool_along(b: Builder, x: Value, combine: Combine, dim: int, kernel: int, stride: int, dilation: int = 1) -> Value:
    local = x.spec.local
    outputs = (local[dim] - (kernel - 1) * dilation - 1) // stride + 1
    if kernel > MOST_TAKEN_SINGLY and dilation == 1 and (stride == kernel or outputs == 1):
        if outputs * kernel < local[dim]:
            x = on_chip.cut(b, on_chip.to_layout(b, x, "row_major"), dim, 0, outputs * kernel, "covered")
        return _of_adjacent_windows(b, x, combine, dim, outputs)
    if kernel == stride == 1:
        return x
    rows = on_chip.to_layout(b, x, "row_major")

    def over(some: range) -> Value:
        """In pairs, so that a sum is rounded few times."""
        if len(some) == 1:
            name = f"{on_chip.dim_word(rows.spec, dim)}_{some[0]}"
            return taps.strided(b, rows, dim, some[0] * dilation, stride, outputs, name)
        half = len(some) // 2
        return _combined(b, combine, over(some[:half]), over(some[half:]))

    return over(range(kernel))


def _of_adjacent_windows(b: Builder, x: Value, combine: Combine, dim: int, outputs: int) -> Value:
    local = x.spec.local
    runs, length = prod(local[:dim]) * outputs, local[dim] // outputs
    shape = (1, runs, length, local[-1]) if dim == WIDTH else (runs, length, *local[WIDTH:])
    is_one_op = combine == "add" and x.spec.dtype != "float32"  # ttnn would transpose float32 to sum it
    if not is_one_op or (dim == WIDTH and outputs > 1):
        x = on_chip.to_layout(b, x, "row_major")
    x = taps.view(b, x, shape, "windows")
    if is_one_op:
        tiles = on_chip.to_layout(b, x, "tile")
        x = reduced_along(b, "sum", tiles, dim, tiles.spec.per_chip(with_size(shape, dim, 1)))
    else:
        x = _by_halving(b, x, combine, dim)
    if dim == WIDTH and outputs > 1:
        x = on_chip.to_layout(b, x, "row_major")
    return taps.view(b, x, with_size(local, dim, outputs))


def _by_halving(b: Builder, x: Value, combine: Combine, dim: int) -> Value:
    half, is_odd = divmod(x.spec.local[dim], 2)
    if not half:
        return x
    rest = on_chip.cut(b, x, dim, 2 * half, 2 * half + 1, "rest") if is_odd else None
    halves = [on_chip.cut(b, x, dim, start, start + half, "half") for start in (0, half)]
    y = _by_halving(b, _combined(b, combine, *halves), combine, dim)
    return _combined(b, combine, y, rest) if rest else y


def _combined(b: Builder, combine: Combine, first: Value, second: Value) -> Value:
    return on_chip.elementwise(b, combine, first, second, name="sums" if combine == "add" else "largest")
