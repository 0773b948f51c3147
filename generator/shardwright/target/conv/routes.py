"""The directions in which a convolution can be cut, with the layouts that ttnn is then to read and write."""

from typing import NamedTuple

from shardwright.target.conv import dram
from shardwright.target.conv.records import ConvProblem, Direction, ShardLayout
from shardwright.target.hardware import TILE, Chip, Layout, round_up

DIRECTIONS: tuple[Direction, ...] = ("width", "height")
# ttnn builds a flattening table on the host, value by value. A larger one costs more than a few slices save.
LARGEST_TABLE = 2**30


class Route(NamedTuple):
    direction: Direction | None  # None: in one piece
    input_layout: Layout
    output_layout: Layout
    flattens: bool  # ttnn ends by flattening an image whose rows are padded to tiles
    conversions: int  # the changes of layout that it leaves to the caller
    last_resort: bool


def find_routes(problem: ConvProblem, chip: Chip, direction: Direction | None) -> list[Route]:
    outputs: tuple[Layout, ...] = ("tile",) if problem.dtype == "bfloat8_b" else ("tile", "row_major")
    routes = [
        _route(problem, chip, direction, reads, writes)
        for reads in _input_layouts(problem, direction)
        for writes in outputs
    ]
    return sorted(routes, key=lambda route: (route.flattens, route.conversions))


def _input_layouts(problem: ConvProblem, direction: Direction | None) -> tuple[Layout, ...]:
    if problem.input_layout == "row_major":
        return ("row_major",)
    if direction is None:
        # ttnn would flatten a ragged image with a program and a large table, where untilizing takes a program alone.
        # Otherwise row-major may still be smaller in L1, as it pads channels to 8 and not to 32.
        return ("row_major",) if dram.has_ragged_input(problem) else ("tile", "row_major")
    if direction == "height" and problem.width % TILE:  # such slices of tiles come out wrong on silicon
        return ("row_major",)
    return ("tile", "row_major") if misprepared_layouts(problem) else ("tile",)


def misprepared_layouts(problem: ConvProblem) -> tuple[ShardLayout, ...]:
    """Where slices of tiled input would silently meet weights in another order than conv2d reads.

    A slice is row-major in L1, so it pads channels to 8. `prepare_conv_weights` pads them to 32 all the same, for
    height shards and for every 1-D convolution.
    """
    height: tuple[ShardLayout, ...] = ("height",) if round_up(problem.in_channels, 8) % TILE else ()
    return (*height, "block") if problem.is_1d else height


def _route(problem: ConvProblem, chip: Chip, direction: Direction | None, reads: Layout, writes: Layout) -> Route:
    ragged = dram.has_ragged_output(problem)
    flattens = ragged and writes == "tile" and direction is not None
    result = "row_major" if ragged else writes
    conversions = (reads != problem.input_layout) + (result != writes) + (result != problem.output_layout)
    if flattens:
        last_resort = problem.dtype != "bfloat8_b" and dram.flattening_table_bytes(problem, chip) > LARGEST_TABLE
    else:  # untilizing each slice, only to tilize the whole again
        last_resort = not ragged and writes == "row_major" and problem.output_layout == "tile"
    return Route(direction, reads, writes, flattens, conversions, last_resort)


def tensors_bytes(problem: ConvProblem, chip: Chip, route: Route) -> int:
    """The DRAM for the input as it arrives, the output, and each copy in another layout."""
    held = sum(dram.input_bytes(problem, chip, layout) for layout in {problem.input_layout, route.input_layout})
    held += sum(dram.output_bytes(problem, chip, layout) for layout in {problem.output_layout, route.output_layout})
    if route.flattens:
        held += dram.flattening_scratch_bytes(problem, chip) + dram.flattening_table_bytes(problem, chip)
    return held
