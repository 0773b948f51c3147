"""Spends the L1 that the slices leave on double buffering and a taller activation block."""

from math import gcd

from shardwright.target.conv.candidate import Candidate
from shardwright.target.conv.records import ConvPins

TALLEST_BLOCK = 8  # in tiles; a taller one leaves too few blocks to overlap reading with computing


def block_heights(candidate: Candidate) -> list[int]:
    """In tiles, tallest first. ttnn logs a line on every call for a block that does not divide a core's shard."""
    sharding = candidate.sharding
    shared = gcd(*(sharding.footprint(piece, candidate.buffering).rows.out_tiles for piece in candidate.slices))
    heights = (tiles for tiles in range(TALLEST_BLOCK, 1, -1) if shared % tiles == 0)
    return [*(tiles for tiles in heights if candidate.with_buffering(block_tiles=tiles).refusal is None), 1]


def spend_spare_l1(candidate: Candidate, budget: int, pins: ConvPins) -> Candidate:
    least = candidate.buffering
    tunable = pins.act_block_h is None and least.block_tiles != 0
    heights = block_heights(candidate) if tunable else [least.block_tiles]
    acts = (True, False) if pins.act_double_buffer is None else (least.act_double,)
    weights = (True, False) if pins.weights_double_buffer is None else (least.weights_double,)
    options = (
        candidate.with_buffering(block_tiles=tiles, act_double=act, weights_double=weight)
        for act in acts
        for weight in weights
        for tiles in heights
    )
    return next((option for option in options if option.fits(budget)), candidate)
