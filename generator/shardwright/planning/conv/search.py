"""Finds the slicing and the shard layout: the fewest slices that fit, and among those the cheapest."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from shardwright.hardware import TILE, Chip, Layout, div_up
from shardwright.planning.conv.dram import is_ragged, tensor_bytes
from shardwright.planning.conv.l1 import Buffering, Sharding, is_depthwise_1d
from shardwright.planning.conv.records import ConvPins, ConvProblem, Direction, ShardLayout
from shardwright.planning.conv.slices import Cutter, Slice, whole

SHARD_LAYOUTS: tuple[ShardLayout, ...] = ("height", "block", "width")
DIRECTIONS: tuple[Direction, ...] = ("width", "height")
PROGRAMS_PER_SLICE = 5
# A first slice can need a little more than a larger one, as its cores' shares fall differently on the rows.
UNEVENNESS = 1.15
# Up to this count each one is tried. Above it, only those that make the largest slice smaller.
EVERY_COUNT = 16
# Tile products that a core does in about the time that it takes to launch a program.
WORK_PER_PROGRAM = 200


@dataclass(frozen=True)
class Candidate:
    """One way to run the convolution."""

    sharding: Sharding
    direction: Direction | None  # None: in one piece
    count: int
    slices: Mapping[Slice, int]
    buffering: Buffering

    @cached_property
    def in_padding(self) -> bool:
        return any(piece.height.reads <= 0 or piece.width.reads <= 0 for piece in self.slices)

    @cached_property
    def l1_bytes(self) -> int:
        return max(self.sharding.peak(piece, self.buffering) for piece in self.slices)

    @cached_property
    def refusal(self) -> str | None:
        if self.in_padding:
            return "a slice would lie wholly in the padding, and ttnn would leave its output unwritten"
        return next(filter(None, (self.sharding.refusal(piece, self.buffering) for piece in self.slices)), None)

    def fits(self, budget: int) -> bool:
        return not self.in_padding and self.l1_bytes <= budget and self.refusal is None

    @property
    def programs(self) -> int:
        return sum(self.sharding.programs(piece, self.buffering) * times for piece, times in self.slices.items())

    @property
    def work(self) -> int:
        return sum(self.sharding.work(piece, self.buffering) * times for piece, times in self.slices.items())

    def with_buffering(self, buffering: Buffering) -> "Candidate":
        return Candidate(self.sharding, self.direction, self.count, self.slices, buffering)


@dataclass(frozen=True)
class Route:
    """A direction, with the layouts that ttnn is to read and write."""

    direction: Direction | None
    input_layout: Layout
    output_layout: Layout


class Search:
    def __init__(self, problem: ConvProblem, chip: Chip, budget: int, pins: ConvPins) -> None:
        self.problem, self.chip, self.budget, self.pins = problem, chip, budget, pins
        self._shardings: dict[tuple[ShardLayout, Layout, Layout, bool], Sharding] = {}
        self._cutters: dict[tuple[Direction, Layout], Cutter] = {}
        block = 1 if pins.act_block_h is None else pins.act_block_h // TILE
        self.least_buffering = Buffering(block, bool(pins.act_double_buffer), bool(pins.weights_double_buffer))
        self.ragged_input = is_ragged(problem.batch * problem.height, problem.width)
        self.ragged_output = is_ragged(problem.batch * problem.output_size[0], problem.output_size[1])

    def layouts(self, route: Route) -> tuple[ShardLayout, ...]:
        layouts = SHARD_LAYOUTS
        if is_depthwise_1d(self.problem, self.problem.height):
            layouts = ("height",)
        elif route.output_layout == "row_major":  # width shards would pass through interleaved L1 on the way out
            layouts = ("height", "block")
        return tuple(layout for layout in layouts if self.pins.shard_layout in (None, layout))

    def routes(self, *, sliced: bool) -> list[Route]:
        """Those that convert the least come first."""
        problem = self.problem
        directions = [d for d in DIRECTIONS if self.pins.slice_direction in (None, d)] if sliced else [None]
        inputs: list[Layout] = ["row_major"]
        if problem.input_layout == "tile":
            inputs = ["tile", "row_major"]
        outputs: list[Layout] = ["tile"] if problem.dtype == "bfloat8_b" else ["tile", "row_major"]
        routes = [Route(d, i, o) for o in outputs for i in inputs for d in directions]
        return sorted(filter(self._is_usable, routes), key=self.conversions)

    def _is_usable(self, route: Route) -> bool:
        problem = self.problem
        if route.input_layout == "tile":
            # Height slices of such input come out wrong on silicon. In one piece, ttnn would flatten it with a
            # program and a large table, where untilizing takes the program alone.
            if problem.width % TILE and route.direction == "height":
                return False
            if self.ragged_input and route.direction is None:
                return False
        elif problem.input_layout == "tile" and route.direction == "width":
            return False  # slices are row-major in L1 either way
        rows, (out_height, out_width) = problem.batch * problem.height, problem.output_size
        held = [
            tensor_bytes(self.chip, rows, problem.width, problem.in_channels, problem.dtype, layout)
            for layout in {problem.input_layout, route.input_layout}
        ] + [
            tensor_bytes(self.chip, problem.batch * out_height, out_width, problem.out_channels, problem.dtype, layout)
            for layout in {problem.output_layout, route.output_layout}
        ]
        return len(held) == 2 or sum(held) <= self.chip.arch.dram_bytes

    def conversions(self, route: Route) -> int:
        """The programs that a route costs once, in ttnn or in its caller."""
        changes = (route.input_layout != self.problem.input_layout) + (
            route.output_layout != self.problem.output_layout
        )
        if self.ragged_output and route.output_layout == "tile":
            changes += (route.direction is not None) + (self.problem.output_layout == "tile")
        return changes

    def cost(self, route: Route, count: int) -> int:
        untilizes = route.direction is not None and route.output_layout == "row_major"
        return count * (PROGRAMS_PER_SLICE + untilizes) + self.conversions(route)

    def cutter(self, route: Route) -> Cutter:
        assert route.direction is not None
        key = (route.direction, route.output_layout)
        if key not in self._cutters:
            self._cutters[key] = Cutter(self.problem, *key)
        return self._cutters[key]

    def sharding(self, route: Route, layout: ShardLayout) -> Sharding:
        key = (layout, route.input_layout, route.output_layout, route.direction is not None)
        if key not in self._shardings:
            self._shardings[key] = Sharding(self.problem, self.chip, *key[:3], sliced=key[3])
        return self._shardings[key]

    def candidate(self, route: Route, layout: ShardLayout, count: int) -> Candidate:
        """With the buffering that needs the least L1."""
        slices = {whole(self.problem): 1} if route.direction is None else self.cutter(route).cut(count)
        candidate = Candidate(self.sharding(route, layout), route.direction, count, slices, self.least_buffering)
        if layout == "height" and self.pins.act_block_h is None and not candidate.sharding.depthwise_1d:
            # A core with a single block needs only one row of the kernel's weights at a time.
            first = next(iter(slices))
            if (
                not candidate.in_padding
                and 1 < candidate.sharding.footprint(first, self.least_buffering).rows.out_tiles < 16
            ):
                single = candidate.with_buffering(replace(self.least_buffering, block_tiles=0))
                if not candidate.fits(self.budget) and single.l1_bytes < candidate.l1_bytes:
                    return single
        return candidate

    def counts(self, route: Route, layout: ShardLayout, limit: int) -> Iterator[int]:
        """The counts up to `limit` that could fit, in rising order. Fit is not monotonic, so each must be tried."""
        cutter, sharding = self.cutter(route), self.sharding(route, layout)
        limit = min(limit, cutter.most)

        def is_near(count: int) -> bool:
            first = cutter.first(count)
            if first.height.reads <= 0 or first.width.reads <= 0:
                return True
            footprint = sharding.footprint(first, self.least_buffering)
            return max(footprint.before_conv, footprint.halo + footprint.output) <= self.budget * UNEVENNESS

        if limit < 2 or not is_near(limit):
            return
        count = 2 + bisect_left(range(2, limit), True, key=is_near)
        while count <= limit:
            yield count
            size = div_up(cutter.most, count)
            count = count + 1 if count < EVERY_COUNT or size == 1 else div_up(cutter.most, size - 1)

    def fitting(self) -> list[Candidate]:
        """All candidates that tie for the least cost."""
        pinned = self.pins.slice_count
        best: list[Candidate] = []
        least = 0
        routes = self.routes(sliced=False) if pinned in (None, 1) else []
        for route in routes + (self.routes(sliced=True) if pinned != 1 else []):
            for layout in self.layouts(route):
                if route.direction is None:
                    counts: Iterator[int] = iter([1] if not best or self.cost(route, 1) <= least else [])
                elif pinned is not None:
                    counts = iter([pinned] if pinned <= self.cutter(route).most else [])
                else:
                    each = self.cost(route, 1) - self.conversions(route)
                    limit = (least - self.conversions(route)) // each if best else self.cutter(route).most
                    counts = self.counts(route, layout, limit) if limit > 1 else iter([])
                candidates = (self.candidate(route, layout, count) for count in counts)
                found = next((candidate for candidate in candidates if candidate.fits(self.budget)), None)
                if found is None:
                    continue
                cost = self.cost(route, found.count)
                if not best or cost < least:
                    best, least = [found], cost
                elif cost == least:
                    best.append(found)
        return best

    def choose(self, candidates: list[Candidate]) -> Candidate:
        """Width before height, then the fewest programs among the layouts that do not leave most cores idle."""
        least_count = min(candidate.count for candidate in candidates)
        candidates = [self._without_move(candidate) for candidate in candidates if candidate.count == least_count]
        candidates = [candidate for candidate in candidates if candidate.direction != "height"] or candidates
        enough = 2 * min(candidate.work for candidate in candidates) + WORK_PER_PROGRAM
        busy = [candidate for candidate in candidates if candidate.work <= enough]
        return min(busy, key=lambda candidate: (candidate.programs, candidate.work))

    def _without_move(self, candidate: Candidate) -> Candidate:
        if candidate.direction is not None:
            return candidate
        unmoved = candidate.with_buffering(replace(candidate.buffering, move_halo=False))
        return unmoved if unmoved.fits(self.budget) else candidate
