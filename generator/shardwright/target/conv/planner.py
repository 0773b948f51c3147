"""From a convolution and its pins to a plan."""

from dataclasses import replace
from functools import lru_cache

from shardwright.target.conv import dram
from shardwright.target.conv.buffering import spend_spare_l1
from shardwright.target.conv.candidate import Candidate
from shardwright.target.conv.l1 import BURST_BYTES, Sharding
from shardwright.target.conv.matmul import plan_matmul
from shardwright.target.conv.reasons import give_reasons
from shardwright.target.conv.records import ConvPins, ConvPlan, ConvProblem, Direction
from shardwright.target.conv.refusals import check_dram, check_pins, check_problem, explain_failure
from shardwright.target.conv.routes import misprepared_layouts
from shardwright.target.conv.search import Search
from shardwright.target.decisions import decide
from shardwright.target.hardware import TILE, Chip, Layout

NO_PINS = ConvPins()


@lru_cache(maxsize=8192)
def plan_conv(problem: ConvProblem, chip: Chip, l1_budget: int, pins: ConvPins = NO_PINS) -> ConvPlan:
    """`l1_budget` is in bytes per core. Raises `PlanError` for a wrong pin, and `DoesNotFit` if nothing fits."""
    check_problem(problem)
    check_pins(problem, pins)
    if not problem.is_1d_depthwise:
        return _plan(problem, chip, l1_budget, pins)
    # That kernel gives wrong values with its index table in DRAM, with dilation, and with row-major output.
    why = "without a bias, ttnn would take its 1-D depthwise kernel, which can give wrong values"
    plan = _plan(replace(problem, bias=True), chip, l1_budget, pins)
    return replace(plan, zero_bias=True, decisions=(*plan.decisions, decide("zero_bias", True, why)))


def _plan(problem: ConvProblem, chip: Chip, l1_budget: int, pins: ConvPins) -> ConvPlan:
    if problem.is_matmul:
        plan = plan_matmul(problem, chip, l1_budget)
    elif pins.ttnn_slices:
        plan = _leave_to_ttnn(problem, chip, l1_budget, pins)
    else:
        chosen = _find(Search(problem, chip, l1_budget, pins))
        plan = _as_plan(spend_spare_l1(chosen, l1_budget, pins), l1_budget, pins)
    made = plan.weight_dram_bytes + plan.config_dram_bytes + dram.result_bytes(problem, chip, plan.output_layout)
    if plan.slicing != "l1_full" and not problem.is_1d and problem.weight_dtype != "bfloat8_b":
        # To prepare weights for slices, the first call allocates raw ones before it makes anything else.
        preparing = dram.raw_weight_bytes(problem, chip) - made
        plan = replace(plan, scratch_dram_bytes=max(plan.scratch_dram_bytes, preparing))
    check_dram(problem, chip, dram.input_bytes(problem, chip, plan.input_layout) + made + plan.scratch_dram_bytes)
    return plan


def _find(search: Search) -> Candidate:
    count, direction = search.pins.slice_count, None
    if count is None:
        found = search.fewest()
    else:
        direction = _direction_of_count(search) if count > 1 else None
        found = search.with_count(count, direction)
    if found is None:
        raise explain_failure(search, direction)
    return found


def _direction_of_count(search: Search) -> Direction:
    """A pinned count changes only the count: the direction stays the one that would be planned."""
    if search.pins.slice_direction is not None:
        return search.pins.slice_direction
    planned = search.fewest()
    if planned is not None and planned.route.direction is not None:
        return planned.route.direction
    height, width = search.problem.output_size
    return "height" if width <= TILE and height > 1 else "width"


def _as_plan(chosen: Candidate, budget: int, pins: ConvPins) -> ConvPlan:
    problem, route, buffering = chosen.sharding.problem, chosen.route, chosen.buffering
    return ConvPlan(
        slicing=route.direction or "l1_full",
        slice_count=chosen.count,
        shard_layout=chosen.sharding.layout,
        act_block_h=buffering.block_tiles * TILE,
        act_double_buffer=buffering.act_double,
        weights_double_buffer=buffering.weights_double,
        input_layout=route.input_layout,
        input_dtype=dram.stored_dtype(problem.dtype, route.input_layout),
        output_layout=route.output_layout,
        output_in_l1=route.direction is None,
        programs=chosen.programs,
        l1_bytes=chosen.l1_bytes,
        l1_small_bytes=chosen.l1_small_bytes,
        config_dram_bytes=chosen.config_dram_bytes,
        weight_dram_bytes=chosen.weight_dram_bytes,
        scratch_dram_bytes=chosen.scratch_dram_bytes,
        decisions=give_reasons(chosen, budget, pins),
        move_halo=buffering.move_halo,
        untilize_result=route.output_layout == "tile" and dram.has_ragged_output(problem),
    )


def _leave_to_ttnn(problem: ConvProblem, chip: Chip, budget: int, pins: ConvPins) -> ConvPlan:
    """ttnn decides at each call, so the figures are estimates: those of the plan that would be made here."""
    # Whatever direction and shards ttnn takes must be safe.
    layout: Layout = "row_major" if problem.width % TILE or misprepared_layouts(problem) else problem.input_layout
    problem = replace(problem, input_layout=layout, output_layout="tile")
    estimate = _as_plan(_find(Search(problem, chip, budget, pins)), budget, pins)
    flattens = dram.has_ragged_output(problem)
    table_bytes = dram.flattening_table_bytes(problem, chip) if flattens else 0
    decisions = [decide("slices", "ttnn", "slices are left to ttnn, which searches on every call", pinned=True)]
    # It prepares a 1-D conv's weights as if for one piece, so it might take other shards there than in the call.
    # Nor does it know that a wide pixel in too few shards does not compile.
    whole_pixels = Sharding(problem, chip, "height", "tile", "tile", sliced=False)
    pins_shards = problem.is_1d or whole_pixels.burst_bytes > BURST_BYTES[chip.arch.name]
    return replace(
        estimate,
        slicing="ttnn",
        shard_layout=estimate.shard_layout if pins_shards else pins.shard_layout,
        act_block_h=pins.act_block_h or TILE,
        input_layout=layout,
        input_dtype=dram.stored_dtype(problem.dtype, layout),
        output_layout="tile",
        output_in_l1=False,
        programs=max(estimate.programs, 5 * estimate.slice_count),
        l1_bytes=budget,
        config_dram_bytes=estimate.config_dram_bytes + table_bytes,
        scratch_dram_bytes=dram.flattening_scratch_bytes(problem, chip) if flattens else 0,
        decisions=(*decisions, *(decision for decision in estimate.decisions if decision.origin == "pinned")),
        move_halo=True,
        untilize_result=flattens,
    )
