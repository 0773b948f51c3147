"""Shares out L1 between copies of an image, and the blocks of the matmul that scales it."""

from dataclasses import replace
from typing import NamedTuple

from shardwright.ops.numerics import MATMUL_L1_BYTES, SUM_L1_BYTES
from shardwright.steps import temporaries
from shardwright.steps.builder import Builder
from shardwright.steps.collectives import COLLECTIVE_L1_BYTES
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.target.hardware import TILE, TILE_BYTES, div_up, round_up
from shardwright.target.placement import TensorSpec

SMALL_OPS_L1_BYTES = max(MATMUL_L1_BYTES, COLLECTIVE_L1_BYTES)
# Each block of rows streams the whole matrix, and each block of the inner dim reloads the sums. So the image takes no
# L1 that would leave a block fewer tiles than this.
LEAST_BLOCK_TILES = 6
MOST_ROWS, MOST_DEPTH = 8, 4
SPARE_ROWS = 1 / 8  # by so much a core's share may grow, to be whole blocks


class Block(NamedTuple):
    """In tiles. It has all the columns."""

    rows: int
    depth: int
    share: int  # a core's rows
    l1_bytes: int

    @property
    def tiles(self) -> int:
        return self.rows * self.depth


class UseOfL1(NamedTuple):
    """Which copies of the image lie there, and the largest block that fits beside them."""

    input: bool
    squares: bool
    result: bool
    block: Block


def one_row(image: TensorSpec) -> TensorSpec:
    """As a sum over the height gives it."""
    return replace(image.made_whole(HEIGHT).resized(HEIGHT, 1), dtype="float32", layout="tile", l1_banks=0)


def least_l1_bytes(b: Builder, image: TensorSpec) -> int:
    return max(_blocks(b, image)[-1].l1_bytes, SMALL_OPS_L1_BYTES)


def use_of_l1(b: Builder, image: TensorSpec, *, untilizes: bool) -> UseOfL1:
    """Only tiles that are made from rows, or that become rows, can lie in L1 at no cost."""
    blocks, copy = _blocks(b, image), temporaries.placed(b.mesh, image.in_layout("tile"), in_l1=True).l1_bytes
    large = [block for block in blocks if block.tiles >= min(LEAST_BLOCK_TILES, blocks[0].tiles)]

    def fits(copies: int, l1_bytes: int) -> bool:
        return copies * copy + max(l1_bytes, SMALL_OPS_L1_BYTES) <= b.mesh.l1_budget

    squaring = temporaries.placed(b.mesh, one_row(image), in_l1=True).l1_bytes + SUM_L1_BYTES
    least = min(block.l1_bytes for block in large)
    has_input = image.layout == "row_major" and fits(2, squaring) and fits(1, least)
    has_result = untilizes and fits(has_input + 1, least)
    copies = has_input + has_result
    block = next(block for block in (large if copies else blocks) if fits(copies, block.l1_bytes))
    return UseOfL1(has_input, fits(has_input + 1, squaring), has_result, block)


def _blocks(b: Builder, image: TensorSpec) -> list[Block]:
    """Largest first."""
    columns, value, wide = image.local[CHANNELS] // TILE, TILE_BYTES["bfloat16"], TILE_BYTES["float32"]
    share = div_up(image.local[HEIGHT] * div_up(image.local[WIDTH], TILE), b.mesh.matmul_chip.cores)

    def l1_bytes(rows: int, depth: int) -> int:
        operands, sums, bias = 2 * depth * (rows + columns) * value, rows * columns * (wide + value), columns * wide
        return operands + sums + bias

    blocks = [
        Block(rows, depth, round_up(share, rows), l1_bytes(rows, depth))
        for rows in range(1, MOST_ROWS + 1)
        for depth in range(1, MOST_DEPTH + 1)
        if columns % depth == 0 and round_up(share, rows) <= share * (1 + SPARE_ROWS)
    ]
    return sorted(blocks, key=lambda block: (-block.tiles, block.share, -block.rows))
