"""From a convolution and its pins to a plan."""

from functools import lru_cache

from shardwright.errors import DoesNotFit
from shardwright.hardware import TILE, TILE_BYTES, Chip, div_up
from shardwright.planning.conv import dram
from shardwright.planning.conv.buffering import spend_spare_l1
from shardwright.planning.conv.l1 import halo_dtype
from shardwright.planning.conv.records import ConvPins, ConvPlan, ConvProblem
from shardwright.planning.conv.search import Search

NO_PINS = ConvPins()


@lru_cache(maxsize=4096)
def plan_conv(problem: ConvProblem, chip: Chip, l1_budget: int, pins: ConvPins = NO_PINS) -> ConvPlan:
    p = problem
    if (p.kernel_size, p.stride, p.dilation) == ((1, 1),) * 3 and not any(p.padding):
        weights = dram.buffer_bytes(
            chip, div_up(p.in_channels, TILE) * div_up(p.out_channels, TILE), TILE_BYTES[p.weight_dtype]
        )
        return ConvPlan(
            "l1_full", 1, None, 0, False, False, p.input_layout, p.dtype, "tile", False, 1, 0, 0, 0, weights, 0, ()
        )
    search = Search(problem, chip, l1_budget, pins)
    found = search.fitting()
    if not found:
        raise DoesNotFit("no slicing fits L1", "slices")
    c = spend_spare_l1(search.choose(found), l1_budget, pins)
    s = c.sharding
    weights = dram.buffer_bytes(
        chip, s.weight_tiles * s.columns.out_tiles * s.columns.out_cores, TILE_BYTES[p.weight_dtype]
    )
    return ConvPlan(
        c.direction or "l1_full",
        c.count,
        s.layout,
        c.buffering.block_tiles * TILE,
        c.buffering.act_double,
        c.buffering.weights_double,
        s.input_layout,
        halo_dtype(p) if s.input_layout == "row_major" else p.dtype,
        s.output_layout,
        c.direction is None,
        c.programs,
        c.l1_bytes,
        0,
        0,
        weights,
        0,
        (),
        c.buffering.move_halo,
    )
