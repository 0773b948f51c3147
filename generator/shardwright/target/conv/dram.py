"""The DRAM that a convolution holds. Bytes are for a whole chip, as its allocator counts them."""

from collections.abc import Iterator
from functools import lru_cache

from shardwright.target.conv.records import ConvProblem
from shardwright.target.hardware import TILE, TILE_BYTES, VALUE_BYTES, Chip, DType, Layout, div_up
from shardwright.target.placement import buffer_bytes

FACE = 16  # a tile is stored as four faces of 16 by 16 values
SEGMENT_BYTES = 16


def stored_dtype(dtype: DType, layout: Layout) -> DType:
    return "bfloat16" if (dtype, layout) == ("bfloat8_b", "row_major") else dtype


def tensor_bytes(chip: Chip, rows: int, width: int, channels: int, dtype: DType, layout: Layout) -> int:
    """An interleaved tensor of shape [rows, width, channels]."""
    if layout == "row_major":
        return buffer_bytes(chip.arch, rows * width, channels * VALUE_BYTES[stored_dtype(dtype, layout)])
    return buffer_bytes(chip.arch, rows * div_up(width, TILE) * div_up(channels, TILE), TILE_BYTES[dtype])


def input_bytes(problem: ConvProblem, chip: Chip, layout: Layout) -> int:
    return tensor_bytes(chip, problem.batch * problem.height, problem.width, problem.in_channels, problem.dtype, layout)


def output_bytes(problem: ConvProblem, chip: Chip, layout: Layout) -> int:
    height, width = problem.output_size
    return tensor_bytes(chip, problem.batch * height, width, problem.out_channels, problem.dtype, layout)


def result_bytes(problem: ConvProblem, chip: Chip, layout: Layout) -> int:
    """The output as conv2d returns it: flat."""
    height, width = problem.output_size
    return tensor_bytes(chip, 1, problem.batch * height * width, problem.out_channels, problem.dtype, layout)


def weight_bytes(problem: ConvProblem, chip: Chip, tiles_down: int, tiles_across: int) -> int:
    """The prepared weight matrix, and a row of tiles for the bias."""
    tile = TILE_BYTES[problem.weight_dtype]
    bias = buffer_bytes(chip.arch, tiles_across, tile) if problem.bias else 0
    return buffer_bytes(chip.arch, tiles_down * tiles_across, tile) + bias


def raw_weight_bytes(problem: ConvProblem, chip: Chip) -> int:
    """Weights and bias as torch has them, with a page for each row of a kernel."""
    (height, width), dtype = problem.kernel_size, problem.weight_dtype
    kernels = problem.out_channels * problem.in_channels // problem.groups
    bias = tensor_bytes(chip, 1, 1, problem.out_channels, dtype, "row_major") if problem.bias else 0
    return tensor_bytes(chip, kernels, height, width, dtype, "row_major") + bias


def has_ragged_input(problem: ConvProblem) -> bool:
    """Whether tiles pad the rows of the image, so that flattening it moves data."""
    return problem.batch * problem.height > 1 and problem.width % TILE != 0


def has_ragged_output(problem: ConvProblem) -> bool:
    height, width = problem.output_size
    return problem.batch * height > 1 and width % TILE != 0


def flattening_programs(problem: ConvProblem) -> int:
    """bfloat8_b is widened, flattened, has any padding cleared and is narrowed again."""
    height, width = problem.output_size
    padded = problem.batch * height * width % TILE != 0 or problem.out_channels % TILE != 0
    return 3 + padded if problem.dtype == "bfloat8_b" else 1


def flattening_scratch_bytes(problem: ConvProblem, chip: Chip) -> int:
    """What a ragged tiled output holds beside its flat form, while ttnn makes that."""
    (height, width), channels = problem.output_size, problem.out_channels
    rows = problem.batch * height
    image = output_bytes(problem, chip, "tile")
    if problem.dtype != "bfloat8_b":
        return image
    wide = tensor_bytes(chip, rows, width, channels, "bfloat16", "tile")
    return image + wide + tensor_bytes(chip, 1, rows * width, channels, "bfloat16", "tile")


def flattening_table_bytes(problem: ConvProblem, chip: Chip) -> int:
    """ttnn keeps a table with the program that flattens a ragged tiled output: a page for each new tile."""
    (height, width), channels = problem.output_size, problem.out_channels
    tiles = div_up(problem.batch * height * width, TILE) * div_up(channels, TILE)
    segments = _most_segments(problem.batch * height, width) * (2 if channels > FACE else 1)
    return buffer_bytes(chip.arch, tiles, (segments + segments % 16) * SEGMENT_BYTES)  # ttnn's own way to pad a page


@lru_cache(maxsize=1024)
def _most_segments(rows: int, width: int) -> int:
    """The table gives every source of a new tile as many segments as its longest run of pixels."""
    most = 0
    for row in range(min(rows, TILE)):  # after which the cuts repeat, as they do along a row but for its end
        for column in range(-row * width % TILE, width, TILE)[-2:]:
            runs = list(_runs(column, width, min(TILE, (rows - row) * width - column)))
            most = max(most, len(runs) * max(runs))
    return most


def _runs(column: int, width: int, pixels: int) -> Iterator[int]:
    """The pixels from a column on, cut where they pass into another tile or row."""
    while pixels:
        run = min(pixels, TILE - column % TILE, width - column)
        yield run
        column, pixels = (column + run) % width, pixels - run
