"""Rearranges a row-major image so that plain ops can convolve it. A tap is one position in the kernel."""

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import HEIGHT
from shardwright.steps.edges import join
from shardwright.steps.records import Value
from shardwright.target.conv import ConvProblem
from shardwright.target.expressions import call, list_of
from shardwright.target.hardware import div_up
from shardwright.target.placement import Shape, TensorSpec, with_size


def padded_rows(
    b: Builder, x: Value, padding: tuple[int, int, int, int], more_channels: int = 0, value: float = 0.0
) -> Value:
    """`x` in row-major, with so much at its top, bottom, left and right."""
    x = on_chip.to_layout(b, on_chip.relabel(x, x.spec.per_chip()), "row_major")
    (batch, height, width, channels), (top, bottom, left, right) = x.spec.local, padding
    shape = (batch, top + height + bottom, left + width + right, channels + more_channels)
    if shape == x.spec.local:
        return x
    # ttnn buffers many pixels at once, so one that is too wide for that is padded as several narrow ones.
    least = 1 if more_channels else div_up(_pad_l1_bytes(x.spec), max(b.mesh.l1_budget, 1))
    parts = next((parts for parts in range(least, channels) if channels % parts == 0), 1)
    x = view(b, x, (batch, height, width * parts, channels // parts))
    spec = x.spec.per_chip((*shape[:2], shape[2] * parts, shape[3] // parts))
    amounts = list_of((0, 0), (top, bottom), (left * parts, right * parts), (0, more_channels))
    padded = b.emit("pad", call("ttnn.pad", x, amounts, value=value), spec, "padded", l1_bytes=_pad_l1_bytes(spec))
    return view(b, padded, shape)


def _pad_l1_bytes(spec: TensorSpec) -> int:
    return 16 * on_chip.stream_l1_bytes(spec)


def under_tap(b: Builder, x: Value, problem: ConvProblem, dim: int, tap: int) -> Value:
    """The rows or the columns of a padded image that one tap of the kernel meets, one for each output."""
    axis, name = dim - HEIGHT, f"{on_chip.dim_word(x.spec, dim)}_{tap}"
    return strided(b, x, dim, tap * problem.dilation[axis], problem.stride[axis], problem.output_size[axis], name)


def strided(b: Builder, x: Value, dim: int, start: int, step: int, outputs: int, name: str) -> Value:
    local, end = x.spec.local, start + (outputs - 1) * step + 1
    if step == 1 or outputs == 1:
        return on_chip.cut(b, x, dim, start, end, name)
    spec = x.spec.per_chip(with_size(local, dim, outputs))
    bounds = with_size((0,) * 4, dim, start), with_size(local, dim, end), with_size((1,) * 4, dim, step)
    expression, l1_bytes = call("ttnn.slice", x, *bounds), 2 * on_chip.stream_l1_bytes(spec)
    return b.emit("slice", expression, spec, name, l1_bytes=l1_bytes)


def joined_taps(b: Builder, x: Value, problem: ConvProblem, dim: int, along: int) -> Value:
    """What each tap along `dim` meets, side by side in the dim `along`."""
    taps = range(problem.kernel_size[dim - HEIGHT])
    return join(b, [under_tap(b, x, problem, dim, tap) for tap in taps], along, f"{on_chip.dim_word(x.spec, dim)}s")


def view(b: Builder, x: Value, shape: Shape, name: str | None = None) -> Value:
    """It costs a program only if the last dim changes."""
    return on_chip.reshape(b, x, x.spec.per_chip(shape), name)


def permute(b: Builder, x: Value, order: Shape, name: str) -> Value:
    """A reshape, if only dims of size 1 change places."""
    spec = x.spec.per_chip(tuple(x.spec.local[dim] for dim in order))
    if (moved := [dim for dim in order if x.spec.local[dim] > 1]) == sorted(moved):
        return view(b, x, spec.local, name)
    return b.emit("permute", call("ttnn.permute", x, order), spec, name, l1_bytes=on_chip.stream_l1_bytes(x.spec, spec))


def as_image(b: Builder, y: Value, problem: ConvProblem) -> Value:
    """From a row for each output pixel."""
    return on_chip.unflatten(b, y, y.spec.per_chip((problem.batch, *problem.output_size, problem.out_channels)))
