"""Chooses the blocks of `ttnn.experimental.conv3d`, from a model of its L1 and of each core's work.

A core keeps the weights of one block of input and output channels, and streams blocks of pixels past them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from shardwright.errors import DoesNotFit, PlanError
from shardwright.target.conv.refusals import l1_shortfall
from shardwright.target.hardware import TILE, TILE_BYTES, VALUE_BYTES, Chip, DType, div_up, round_up

Triple = tuple[int, ...]  # time, height, width

# The blocks that Tenstorrent has tuned (tests/data/conv3d_blocks.csv) mostly have one tile of pixels in each of up to
# eight frames, and patches of up to 3x3x3x96 values. The smaller blocks are for where L1 is short.
FRAME_BLOCKS = (1, 2, 3, 4, 6, 8)
PLANE_BLOCKS = ((8, 4), (4, 8), (16, 2), (2, 16), (1, 32), (32, 1), (8, 8))
SMALL_BLOCKS = ((1, 4, 4), (1, 2, 2), (1, 1, 1))
LONGEST_PATCH, MOST_IN_CHANNELS = 27 * 96, 384
OUT_TILES = (1, 2, 3, 4, 8, 12)
# In units of one tile's multiplication.
GATHER_COST, READ_COST, BLOCK_COST = 2.0, 4.0, 60.0

_FIELD = "conv3d_blocks"


@dataclass(frozen=True)
class Filter:
    """All that the layout of a chip's weights may depend on, since every input shape shares them."""

    in_channels: int
    out_channels: int  # whole tiles
    kernel: Triple
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    dtype: DType = "bfloat16"
    bias: bool = True
    fp32_accumulation: bool = True

    def extent(self, outputs: Triple) -> Triple:
        """Of the input that so many outputs read."""
        dims = zip(outputs, self.stride, self.kernel, self.dilation, strict=True)
        return tuple((count - 1) * stride + (size - 1) * dilation + 1 for count, stride, size, dilation in dims)


class Blocks(NamedTuple):
    pixels: Triple
    in_channels: int
    out_channels: int


class Pins(NamedTuple):
    pixels: Triple | None = None
    in_channels: int | None = None
    out_channels: int | None = None


@lru_cache(maxsize=1 << 12)
def weight_layout(conv: Filter, chip: Chip, l1_budget: int, pins: Pins) -> tuple[Triple, int]:
    """The largest part of the kernel that one call can take, and its block of input channels."""
    for name in ("in_channels", "out_channels"):
        if (pinned := getattr(pins, name)) and pinned % TILE:
            raise PlanError(f"a block of channels is whole tiles. Use {round_up(pinned, TILE)}.", _FIELD, name)
    if pins.in_channels and div_up(conv.in_channels, pins.in_channels) > chip.cores:
        least = round_up(div_up(conv.in_channels, chip.cores), TILE)
        raise PlanError(f"each block of input channels needs a core. Use {least} or more.", _FIELD, "in_channels")
    least = 0
    for kernel in _kernel_parts(conv.kernel):
        part = replace(conv, kernel=kernel)
        for block in [pins.in_channels] if pins.in_channels else _input_blocks(part, chip):
            if (least := l1_bytes(part, Blocks((1, 1, 1), block, TILE))) <= l1_budget:
                return kernel, block
    advice = "Lower l1_reserve, or split the input channels over more chips."
    raise DoesNotFit(f"conv3d does not fit: {l1_shortfall(least, l1_budget)}. {advice}", _FIELD)


@lru_cache(maxsize=1 << 14)
def choose_blocks(conv: Filter, outputs: Triple, in_block: int, chip: Chip, l1_budget: int, pins: Pins) -> Blocks:
    """Those that fit and leave the busiest core the least work."""
    widths = [tiles * TILE for tiles in OUT_TILES if conv.out_channels % (tiles * TILE) == 0]
    widths = [width for width in widths if divides_into_subblocks(conv, Blocks((1, 1, 1), in_block, width))]
    if pins.out_channels and pins.out_channels not in widths:
        message = f"{conv.out_channels} output channels on a chip take blocks of {', '.join(map(str, widths))}."
        raise PlanError(message, _FIELD, "out_channels")
    usual = [(frames, *plane) for frames in FRAME_BLOCKS if frames <= outputs[0] for plane in PLANE_BLOCKS]
    pairs = product(
        [pins.pixels] if pins.pixels else [*usual, *SMALL_BLOCKS], [pins.out_channels] if pins.out_channels else widths
    )
    options = [Blocks(pixels, in_block, width) for pixels, width in pairs]
    if not (options := [blocks for blocks in options if divides_into_subblocks(conv, blocks)]):
        message = "ttnn cannot share so many tiles of pixels among its sub-blocks. Make their count a power of two."
        raise PlanError(message, _FIELD, "pixels")
    if not (fitting := [blocks for blocks in options if l1_bytes(conv, blocks) <= l1_budget]):
        shortfall = l1_shortfall(min(l1_bytes(conv, blocks) for blocks in options), l1_budget)
        raise DoesNotFit(f"these blocks do not fit: {shortfall}. Pin smaller ones, or none.", _FIELD)
    return min(fitting, key=lambda blocks: _work(conv, outputs, blocks, chip))


def l1_bytes(conv: Filter, blocks: Blocks) -> int:
    down, deep, across = _tiles(conv, blocks)
    tile = TILE_BYTES[conv.dtype]
    patches = (1 + _subblock_rows(conv, blocks)) * deep  # a row of tiles as it is read, and those that are tilized
    if prod(blocks.pixels) > TILE and prod(blocks.pixels) % TILE:  # rows then wrap around their buffer
        patches += deep
    tiles = patches + (deep + conv.bias) * across + down * across
    if blocks.in_channels >= conv.in_channels:
        sums = down * across * tile
    else:  # cores that hold other input channels send their sums
        sums = 2 * down * across * TILE_BYTES["float32" if conv.fp32_accumulation else conv.dtype] + tile
    # ttnn keeps the pixels that a block reads, and up to a second such window for some shapes.
    windows = 2 * _pixels_read(conv, blocks) * blocks.in_channels * VALUE_BYTES[conv.dtype]
    return tiles * tile + sums + windows


def _kernel_parts(kernel: Triple) -> Iterator[Triple]:
    """Ever smaller, halving its frames, then its rows, then its columns."""
    sizes = list(kernel)
    yield kernel
    for dim in range(3):
        while sizes[dim] > 1:
            sizes[dim] = div_up(sizes[dim], 2)
            yield tuple(sizes)


def _input_blocks(conv: Filter, chip: Chip) -> list[int]:
    """Best first: those that need the least padding, and of those the largest. Each block needs a core."""
    least = round_up(div_up(conv.in_channels, chip.cores), TILE)
    most = max(least, min(LONGEST_PATCH // prod(conv.kernel), MOST_IN_CHANNELS))
    return sorted(range(least, most + 1, TILE), key=lambda block: (round_up(conv.in_channels, block), -block))


def _tiles(conv: Filter, blocks: Blocks) -> tuple[int, int, int]:
    """Of a block's matmul: its rows, its inner dim and its columns."""
    return (
        div_up(prod(blocks.pixels), TILE),
        prod(conv.kernel) * blocks.in_channels // TILE,
        blocks.out_channels // TILE,
    )


def _subblock_tiles(conv: Filter) -> int:
    return 4 if conv.fp32_accumulation else 8


def _subblock_rows(conv: Filter, blocks: Blocks) -> int:
    down, _, across = _tiles(conv, blocks)
    return max(min(down, _subblock_tiles(conv) // across), 1)


def divides_into_subblocks(conv: Filter, blocks: Blocks) -> bool:
    down, _, across = _tiles(conv, blocks)
    return across % min(across, _subblock_tiles(conv)) == 0 and down % _subblock_rows(conv, blocks) == 0


def _pixels_read(conv: Filter, blocks: Blocks) -> int:
    return prod(conv.extent(blocks.pixels))


def _rounds(conv: Filter, outputs: Triple, blocks: Blocks, chip: Chip) -> int:
    """The blocks of the busiest core. ttnn gives cores to input channels, output channels, time, height and width."""
    cores, rounds = chip.cores // div_up(conv.in_channels, blocks.in_channels), 1
    for count in (conv.out_channels // blocks.out_channels, *map(div_up, outputs, blocks.pixels)):
        parallel = min(count, cores)
        cores, rounds = cores // parallel, rounds * div_up(count, parallel)
    return rounds


def _work(conv: Filter, outputs: Triple, blocks: Blocks, chip: Chip) -> float:
    down, deep, across = _tiles(conv, blocks)
    read = _pixels_read(conv, blocks) * blocks.in_channels / TILE**2
    return _rounds(conv, outputs, blocks, chip) * (down * deep * (across + GATHER_COST) + READ_COST * read + BLOCK_COST)
