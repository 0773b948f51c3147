"""The one-line reason for each planned value."""

from shardwright.target.conv import dram
from shardwright.target.conv.buffering import TALLEST_BLOCK, block_heights
from shardwright.target.conv.candidate import Candidate
from shardwright.target.conv.records import ConvPins
from shardwright.target.decisions import Decision, decide
from shardwright.target.hardware import TILE

PINNED = "pinned in the manifest"
RAGGED_INPUT = f"{TILE} does not divide the width, so only row-major input flattens for free"
SPREADS = {"height": "pixels", "block": "pixels and channels", "width": "channels"}


def give_reasons(chosen: Candidate, budget: int, pins: ConvPins) -> tuple[Decision, ...]:
    buffering = chosen.buffering
    return (
        *_slices(chosen, budget, pins),
        _decide("shard_layout", chosen.sharding.layout, _spread(chosen), pins.shard_layout),
        _decide("act_block_h", buffering.block_tiles * TILE, _block(chosen), pins.act_block_h),
        _decide("act_double_buffer", buffering.act_double, _double(buffering.act_double), pins.act_double_buffer),
        _decide(
            "weights_double_buffer",
            buffering.weights_double,
            _double(buffering.weights_double),
            pins.weights_double_buffer,
        ),
        *_layouts(chosen),
    )


def _decide(name: str, value: str | int | bool, reason: str, pin: object) -> Decision:
    return decide(name, value, reason if pin is None else PINNED, pinned=pin is not None)


def _slices(chosen: Candidate, budget: int, pins: ConvPins) -> list[Decision]:
    use = f"{chosen.l1_bytes / budget:.0%} of the free L1"
    pinned, direction = pins.slice_count is not None, chosen.route.direction
    why = "the fewest that fit" if direction else "it fits in one piece"
    if pinned:
        why = "as pinned" if direction else "in one piece, as pinned"
    count = decide("slices.count", chosen.count, f"{why}, using {use}", pinned=pinned)
    if direction is None:
        return [count]
    reason = "width slices have the smaller halo" if direction == "width" else "width would take more slices"
    return [count, _decide("slices.direction", direction, reason, pins.slice_direction)]


def _spread(chosen: Candidate) -> str:
    sharding = chosen.sharding
    rows = sharding.footprint(next(iter(chosen.slices)), chosen.buffering).rows
    cores = rows.cores * max(sharding.columns.in_cores, sharding.columns.out_cores)
    return f"spreads {SPREADS[sharding.layout]} over {cores} of {sharding.chip.cores} cores; no other does better"


def _block(chosen: Candidate) -> str:
    tiles = chosen.buffering.block_tiles
    if tiles == 0:
        return "a core's whole shard, which needs the weights of only one kernel row at a time"
    if tiles == TALLEST_BLOCK:
        return "tall enough to reuse the weights, with blocks left to overlap"
    return "the tallest that " + (
        "ttnn can cut each core's shard into" if tiles == block_heights(chosen)[0] else "fits"
    )


def _double(enabled: bool) -> str:
    return "spare L1 lets reading overlap computing" if enabled else "no L1 is left for a second buffer"


def _layouts(chosen: Candidate) -> list[Decision]:
    problem, route = chosen.sharding.problem, chosen.route
    decisions = []
    if route.input_layout != problem.input_layout:
        if route.direction == "height" and problem.width % TILE:
            reason = f"height slices of tiles come out wrong where {TILE} does not divide the width"
        elif route.direction is not None:
            reason = "for slices of tiles, ttnn would prepare the weights in another order than it reads"
        else:
            reason = RAGGED_INPUT if dram.has_ragged_input(problem) else "tiles would take more L1"
        decisions.append(decide("conv_input_layout", route.input_layout, reason))
    if route.output_layout != problem.output_layout:
        if route.output_layout == "tile":
            reason = "row-major would take more L1 or more programs"
        elif dram.has_ragged_output(problem):
            reason = f"{TILE} does not divide the width, so only a row-major result reshapes for free"
        else:
            reason = f"only row-major output can be cut finer than {TILE} columns"
        decisions.append(decide("conv_output_layout", route.output_layout, reason))
    return decisions
