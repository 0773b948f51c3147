"""Says why a convolution has no plan, which field is to blame, and what would help."""

from dataclasses import replace
from typing import Any

from shardwright.errors import DoesNotFit, FieldPath, PlanError
from shardwright.target.conv.candidate import Candidate
from shardwright.target.conv.records import ConvPins, ConvProblem, Direction
from shardwright.target.conv.routes import DIRECTIONS, find_routes, tensors_bytes
from shardwright.target.conv.search import Search
from shardwright.target.hardware import TILE, Chip
from shardwright.target.sizes import size_text

# The manifest's field for each pin, in the order in which they are blamed.
PIN_PATHS: dict[str, FieldPath] = {
    "act_block_h": ("act_block_h",),
    "act_double_buffer": ("act_double_buffer",),
    "weights_double_buffer": ("weights_double_buffer",),
    "shard_layout": ("shard_layout",),
    "slice_count": ("slices", "count"),
    "slice_direction": ("slices", "direction"),
}


def check_problem(problem: ConvProblem) -> None:
    if problem.in_channels % problem.groups or problem.out_channels % problem.groups:
        channels = f"{problem.in_channels} input and {problem.out_channels} output channels"
        raise PlanError(f"{problem.groups} groups do not divide {channels}: use a number that divides both.", "groups")
    if min(problem.output_size) < 1:
        window = "x".join(map(str, problem.window))
        raise PlanError(
            f"the kernel spans {window}, more than the {problem.height}x{problem.width} input with its padding: "
            "use a smaller kernel or dilation, or more padding.",
            "kernel_size",
        )


def check_pins(problem: ConvProblem, pins: ConvPins) -> None:
    """What can be told without a search."""
    if problem.is_matmul:
        for name in _pinned(pins):
            if not name.startswith("slice_") or (name == "slice_count" and pins.slice_count != 1):
                raise PlanError(
                    "a 1x1 convolution runs as one matmul, which ttnn neither slices nor shards: remove this pin.",
                    *PIN_PATHS[name],
                )
    if pins.act_block_h is not None and (pins.act_block_h < TILE or pins.act_block_h % TILE):
        nearest = max(1, round(pins.act_block_h / TILE)) * TILE
        raise PlanError(f"{pins.act_block_h} is no whole number of {TILE}-pixel tiles: try {nearest}.", "act_block_h")


def check_dram(problem: ConvProblem, chip: Chip, needed: int) -> None:
    if needed > chip.arch.dram_bytes:
        raise _out_of_dram(problem, chip, needed)


def l1_shortfall(needed: int, budget: int) -> str:
    return f"it needs {needed:,} bytes of L1 on a core and has {max(budget, 0):,} ({needed - budget:,} short)"


def explain_failure(search: Search, direction: Direction | None) -> PlanError:
    """`direction` is that of a pinned count."""
    pins = search.pins
    if pins.slice_count is not None:
        kept = replace(pins, slice_count=None, slice_direction=direction or pins.slice_direction)
        if (found := _search_with(search, kept).fewest()) is not None:
            return _refuse_count(search, pins.slice_count, direction, found)
    free = _search_with(search, ConvPins())
    planned = free.fewest()
    if planned is None:
        return _nothing_fits(free)
    others = [name for name in _pinned(pins) if name != "slice_count"]
    for name in others:
        unpinned: dict[str, Any] = {name: None, "slice_count": None}
        if (found := _search_with(search, replace(pins, **unpinned)).fewest()) is not None:
            return _refuse_pin(search, name, found)
    if others:
        return _refuse_pin(search, others[0], planned)
    return _refuse_count(search, pins.slice_count or 1, direction, planned)


def _pinned(pins: ConvPins) -> list[str]:
    return [name for name in PIN_PATHS if getattr(pins, name) is not None]


def _search_with(search: Search, pins: ConvPins) -> Search:
    return Search(search.problem, search.chip, search.budget, pins)


def _slicing(count: int, direction: Direction | None) -> str:
    return "one piece" if count == 1 else f"{count} {direction} slices"


def _refuse_count(search: Search, count: int, direction: Direction | None, fewest: Candidate) -> PlanError:
    most = max(map(search.most, search.countable_routes(direction)), default=0)
    if direction is not None and 0 < most < count:
        length = search.problem.output_size[direction == "width"]
        unit = f"{TILE} columns" if most < length else "a column" if direction == "width" else "a row"
        cause = f"an output {direction} of {length} gives at most {most}, since a slice takes {unit} or more"
    else:
        cause = _obstacle(list(search.candidates(count, direction)), search.budget)
    advice = f"the fewest that fit is {fewest.count}"
    if fewest.route.direction not in (None, direction):
        advice += f", by {fewest.route.direction}"
    return PlanError(
        f"it cannot run in {_slicing(count, direction)}: {cause}; {advice}. Pin that, or remove the pin.",
        *PIN_PATHS["slice_count"],
    )


def _refuse_pin(search: Search, name: str, found: Candidate) -> PlanError:
    value = str(getattr(search.pins, name)).lower()
    return PlanError(
        f"no count of slices fits with {'.'.join(map(str, PIN_PATHS[name]))}: {value}, as "
        f"{_obstacle(_smallest(search), search.budget)}. Remove the pin: it then runs in "
        f"{_slicing(found.count, found.route.direction)}, with {found.sharding.layout} shards.",
        *PIN_PATHS[name],
    )


def _smallest(search: Search) -> list[Candidate]:
    """In each route and shard layout, the most slices that ttnn would take, and the most that there can be."""
    smallest = []
    for direction in (None, *search.directions):
        for route in search.routes(direction):
            most = search.most(route)
            counts = [1] if direction is None else [most >> halvings for halvings in range(most.bit_length() - 1)]
            for layout in search.layouts(route):
                for count in counts:
                    smallest.append(search.candidate(route, layout, count))
                    if smallest[-1].refusal is None:
                        break
    return smallest


def _obstacle(candidates: list[Candidate], budget: int) -> str:
    if not candidates:
        return "ttnn has no such form of this convolution that fits DRAM"
    allowed = [candidate.l1_bytes for candidate in candidates if candidate.refusal is None]
    if not allowed:
        return str(candidates[0].refusal)
    return l1_shortfall(min(allowed), budget)


def _nothing_fits(search: Search) -> DoesNotFit:
    problem, chip = search.problem, search.chip
    routes = [route for direction in DIRECTIONS for route in find_routes(problem, chip, direction)]
    if not any(search.routes(direction) for direction in DIRECTIONS):
        return _out_of_dram(problem, chip, min(tensors_bytes(problem, chip, route) for route in routes))
    smallest = _smallest(search)
    least = min((found for found in smallest if found.refusal is None), key=lambda c: c.l1_bytes, default=None)
    remedies = ["split the image or the batch over more chips", "split the channels over more chips"]
    cause = _obstacle(smallest, search.budget)
    if least is not None:
        if 2 * least.sharding.least_conv_buffers > least.l1_bytes:
            cause += ", mostly for blocks of channels and weights, which no slice makes smaller"
            remedies = remedies[1:]
            if problem.weight_dtype != "bfloat8_b":
                remedies.append("set weight_dtype: bfloat8_b")
        if least.l1_bytes <= chip.arch.l1_bytes:
            remedies.insert(0, f"lower l1_reserve or l1_small_size by {least.l1_bytes - search.budget:,}")
    if problem.dtype == "float32":
        remedies.append("set dtype: bfloat16")
    return DoesNotFit(
        f"{_describe(problem)} fits in no count of slices: at best {cause}. To fit it, {', or '.join(remedies)}."
    )


def _out_of_dram(problem: ConvProblem, chip: Chip, needed: int) -> DoesNotFit:
    return DoesNotFit(
        f"{_describe(problem)} needs {size_text(needed)} of DRAM and has {size_text(chip.arch.dram_bytes)}: "
        f"{size_text(needed - chip.arch.dram_bytes)} short. To fit it, split the height, width or batch over more "
        "chips, or use a smaller input or dtype."
    )


def _describe(problem: ConvProblem) -> str:
    image = f"{problem.batch}x{problem.height}x{problem.width}"
    return f"a convolution of {image} pixels and {problem.in_channels} -> {problem.out_channels} channels per chip"
