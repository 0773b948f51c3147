"""How ttnn spreads one slice over a chip's cores, and how much of it each core holds."""

from functools import lru_cache
from typing import NamedTuple

from shardwright.target.conv.records import ConvProblem, ShardLayout
from shardwright.target.conv.slices import Slice
from shardwright.target.hardware import TILE, Chip, div_up, round_up


class Columns(NamedTuple):
    """The split of channels, which all slices share and the prepared weights follow."""

    in_cores: int
    out_cores: int
    in_channels: int  # per core, padded
    out_tiles: int  # per core


class Rows(NamedTuple):
    """The split of one slice's pixels. Each figure but `cores` is for the fullest core."""

    cores: int
    out_tiles: int
    halo_pixels: int  # the run of padded input that covers the core's outputs


@lru_cache(maxsize=4096)
def cores_for(units: int, limit: int, multiple: int = 1) -> int:
    """The most cores, up to `limit`, such that padding their shards to a `multiple` leaves none empty."""
    for cores in range(min(limit, units), 1, -1):
        padded = round_up(units, cores * multiple)
        if padded - units < padded // cores:
            return cores
    return 1


def split_channels(problem: ConvProblem, chip: Chip, layout: ShardLayout, *, row_major: bool) -> Columns:
    """`row_major` is how the shard is held in L1, where a pixel need only fill 16 bytes."""
    alignment = 8 if row_major and layout != "width" else TILE
    limit = {"height": 1, "block": chip.columns, "width": chip.cores}[layout]
    in_cores = cores_for(div_up(problem.in_channels, alignment), limit)
    out_tiles = div_up(problem.out_channels, TILE)
    out_cores = cores_for(out_tiles, limit)
    in_channels = round_up(problem.in_channels, in_cores * alignment) // in_cores
    return Columns(in_cores, out_cores, in_channels, div_up(out_tiles, out_cores))


def pixel_core_limit(chip: Chip, layout: ShardLayout) -> int:
    return {"height": chip.cores, "block": chip.rows, "width": 1}[layout]


def split_pixels(problem: ConvProblem, piece: Slice, core_limit: int, block_tiles: int = 1) -> Rows:
    height, width = piece
    row, image = width.writes, height.writes * width.writes
    pixels = problem.batch * image
    tiles = div_up(pixels, TILE)
    cores = cores_for(tiles, core_limit, block_tiles)
    out_tiles = div_up(tiles, cores)

    # An output's place in the padded input: a step per pixel, and a further jump per row and per image.
    padded_width, (down, across) = width.padded, problem.stride
    row_jump = down * padded_width - row * across
    image_jump = (height.padded - height.writes * down) * padded_width
    share = out_tiles * TILE
    reach = min(share, pixels) - 1
    last_start = (pixels - 1) // share * share
    spans = [
        reach * across + (start % row + reach) // row * row_jump + (start % image + reach) // image * image_jump
        for start in range(0, last_start, share)
    ]
    start, reach = last_start, pixels - 1 - last_start
    spans.append(
        reach * across + (start % row + reach) // row * row_jump + (start % image + reach) // image * image_jump
    )
    window_height, window_width = problem.window
    return Rows(cores, out_tiles, max(spans) + (window_height - 1) * padded_width + window_width)
