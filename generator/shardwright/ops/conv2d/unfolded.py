"""One chip's convolution as a matmul of its patches (im2col), which has none of the limits of conv2d's kernels."""

from dataclasses import replace
from math import gcd, prod

from shardwright.ops.conv2d import taps
from shardwright.ops.matmul import Operands, multiply
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.steps.edges import join
from shardwright.steps.records import Parameter, Value
from shardwright.target.conv import ConvProblem, dram
from shardwright.target.expressions import MESH_DEVICE, Index, call, dtype_name
from shardwright.target.hardware import VALUE_BYTES, div_up

_PROGRAMS_FOR_STRIDES = 3  # to cut the row, to reshape it, and to cut the last stride


def convolve_unfolded(b: Builder, x: Value, problem: ConvProblem, weight: Parameter, bias: Parameter | None) -> Value:
    more_channels, (top, bottom, left, right) = 0, problem.padding
    if not all(_is_adjacent(problem, dim) or problem.kernel_size[dim - HEIGHT] == 1 for dim in (HEIGHT, WIDTH)):
        # ttnn would transpose every part of a concat whose rows are not aligned.
        aligned = b.mesh.chip.arch.dram_alignment // VALUE_BYTES[dram.stored_dtype(x.spec.dtype, "row_major")]
        if goes_by_strides(problem):
            aligned //= gcd(aligned, problem.kernel_size[1], problem.stride[1])
        more_channels = -problem.in_channels % aligned
    if goes_by_strides(problem):
        right = max(right, _strides(problem) * problem.stride[1] - left - x.spec.local[WIDTH])
    x = taps.padded_rows(b, x, (top, bottom, left, right), more_channels)
    channels, pixels = x.spec.local[CHANNELS], problem.batch * prod(problem.output_size)
    depth = channels * prod(problem.kernel_size)
    x = _unfold_rows(b, _unfold_columns(b, x, problem), problem)
    patches = on_chip.to_layout(b, taps.view(b, x, (1, 1, pixels, depth), "patches"), "tile")

    matrix = replace(patches.spec.per_chip((1, 1, depth, problem.out_channels)), dtype=problem.weight_dtype)
    row = matrix.per_chip((1, 1, 1, problem.out_channels))
    size = matrix.dram_bytes(b.mesh.chip.arch) + (row.dram_bytes(b.mesh.chip.arch) if problem.bias else 0)
    layout = {"channels": channels, "groups": problem.groups}
    make = call("convs.prepare_matrix", MESH_DEVICE, weight, bias, **layout, dtype=dtype_name(problem.weight_dtype))
    weights = call(b.resident("matrix", make, dram_bytes=size))
    result = replace(patches.spec.per_chip((1, 1, pixels, problem.out_channels)), dtype=problem.dtype)
    y = multiply(b, patches, Operands(Index(weights, "weight"), problem.weight_dtype), result, "y")
    if bias:
        l1_bytes = on_chip.stream_l1_bytes(result, result, row, row)
        y = b.emit("add", call("ttnn.add", y, Index(weights, "bias")), result, "y", l1_bytes=l1_bytes)
    return taps.as_image(b, y, problem)


def _is_adjacent(problem: ConvProblem, dim: int) -> bool:
    """Whether each patch begins where the last ended, so that a reshape cuts them apart."""
    axis = dim - HEIGHT
    follows = problem.stride[axis] == problem.kernel_size[axis] or problem.output_size[axis] == 1
    return follows and problem.window[axis] == problem.kernel_size[axis]


def goes_by_strides(problem: ConvProblem) -> bool:
    """Whether patches are joined from whole strides and not from single taps, as suits a short-time transform."""
    columns, stride = problem.kernel_size[1], problem.stride[1]
    saves_programs = div_up(columns, stride) + _PROGRAMS_FOR_STRIDES < columns
    return problem.dilation[1] == 1 and saves_programs and not _is_adjacent(problem, WIDTH)


def _strides(problem: ConvProblem) -> int:
    """How many the patches of a row reach into."""
    return problem.output_size[1] - 1 + div_up(problem.kernel_size[1], problem.stride[1])


def _joined_strides(b: Builder, x: Value, problem: ConvProblem) -> Value:
    (batch, height, _, channels), columns, stride = x.spec.local, problem.kernel_size[1], problem.stride[1]
    x = on_chip.cut(b, x, WIDTH, 0, _strides(problem) * stride, "covered")
    x = taps.view(b, x, (batch, height, _strides(problem), stride * channels), "strides")
    parts = []
    for index, first in enumerate(range(0, columns, stride)):
        part = on_chip.cut(b, x, WIDTH, index, index + problem.output_size[1], f"stride_{index}")
        parts.append(on_chip.cut(b, part, CHANNELS, 0, min(stride, columns - first) * channels, "rest"))
    return join(b, parts, CHANNELS, "columns")


def _unfold_columns(b: Builder, x: Value, problem: ConvProblem) -> Value:
    if goes_by_strides(problem):
        return _joined_strides(b, x, problem)
    if not _is_adjacent(problem, WIDTH):
        return taps.joined_taps(b, x, problem, WIDTH, along=CHANNELS)
    (batch, height, _, channels), columns, outputs = x.spec.local, problem.kernel_size[1], problem.output_size[1]
    x = on_chip.cut(b, x, WIDTH, 0, outputs * columns, "covered")
    return taps.view(b, x, (batch, height, outputs, columns * channels), "columns")


def _unfold_rows(b: Builder, x: Value, problem: ConvProblem) -> Value:
    """The result has each patch's values in one run."""
    if not _is_adjacent(problem, HEIGHT):
        return taps.joined_taps(b, x, problem, HEIGHT, along=CHANNELS)
    (batch, _, width, depth), rows, outputs = x.spec.local, problem.kernel_size[0], problem.output_size[0]
    x = on_chip.cut(b, x, HEIGHT, 0, outputs * rows, "covered")
    return taps.permute(b, taps.view(b, x, (batch * outputs, rows, width, depth)), (0, 2, 1, 3), "patches")
