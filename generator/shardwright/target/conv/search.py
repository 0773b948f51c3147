"""Finds the slicing and the shard layout: the fewest slices that fit, and among those the cheapest."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter

from shardwright.target.conv.candidate import Candidate
from shardwright.target.conv.l1 import Buffering, Sharding
from shardwright.target.conv.records import ConvPins, ConvProblem, Direction, ShardLayout
from shardwright.target.conv.routes import DIRECTIONS, Route, find_routes, misprepared_layouts, tensors_bytes
from shardwright.target.conv.slices import Cutter, whole
from shardwright.target.hardware import TILE, Chip, Layout, div_up

SHARD_LAYOUTS: tuple[ShardLayout, ...] = ("height", "block", "width")
# Up to this count each one is tried. Above it, only those that make the largest slice smaller.
EVERY_COUNT = 16
# Tile products that a core does in about the time that it takes to launch a program.
WORK_PER_PROGRAM = 200
# In tiles. A taller block than this takes more L1 than the weights that it spares.
TALLEST_SINGLE_BLOCK = 16


class Search:
    """Over everything that the pins leave open, except that the caller gives any count."""

    def __init__(self, problem: ConvProblem, chip: Chip, budget: int, pins: ConvPins) -> None:
        self.problem, self.chip, self.budget, self.pins = problem, chip, budget, pins
        self._shardings: dict[tuple[ShardLayout, Layout, Layout, bool], Sharding] = {}
        block = 1 if pins.act_block_h is None else pins.act_block_h // TILE
        self._least_buffering = Buffering(block, bool(pins.act_double_buffer), bool(pins.weights_double_buffer))

    def fewest(self) -> Candidate | None:
        if found := self.with_count(1, None):
            return found
        routes = [route for direction in self.directions for route in self.routes(direction)]
        return self._fewest_of(route for route in routes if not route.last_resort) or self._fewest_of(
            route for route in routes if route.last_resort
        )

    def with_count(self, count: int, direction: Direction | None) -> Candidate | None:
        return self._choose(self.candidates(count, direction))

    @property
    def directions(self) -> list[Direction]:
        return [direction for direction in DIRECTIONS if self.pins.slice_direction in (None, direction)]

    def routes(self, direction: Direction | None) -> list[Route]:
        """Those that DRAM has room for."""
        routes = find_routes(self.problem, self.chip, direction)
        return [route for route in routes if tensors_bytes(self.problem, self.chip, route) <= self.chip.arch.dram_bytes]

    def most(self, route: Route) -> int:
        return 1 if route.direction is None else Cutter(self.problem, route.direction, route.output_layout).most

    def countable_routes(self, direction: Direction | None) -> list[Route]:
        """For a given count, a last resort is open only where no count fits without it."""
        routes = self.routes(direction)
        usual = [route for route in routes if not route.last_resort]
        return usual if direction is not None and len(usual) < len(routes) and self._fewest_of(usual) else routes

    def candidates(self, count: int, direction: Direction | None) -> Iterator[Candidate]:
        """Whether they fit or not."""
        for route in self.countable_routes(direction):
            if count <= self.most(route):
                for layout in self.layouts(route):
                    yield self.candidate(route, layout, count)

    def layouts(self, route: Route) -> tuple[ShardLayout, ...]:
        layouts = SHARD_LAYOUTS
        if route.output_layout == "row_major":  # width shards would pass through interleaved L1 on the way out
            layouts = ("height", "block")
        unsafe = misprepared_layouts(self.problem) if route.direction and route.input_layout == "tile" else ()
        return tuple(layout for layout in layouts if self.pins.shard_layout in (None, layout) and layout not in unsafe)

    def candidate(self, route: Route, layout: ShardLayout, count: int) -> Candidate:
        """With the buffering that needs the least L1."""
        if route.direction is None:
            slices = {whole(self.problem): 1}
        else:
            cutter = Cutter(self.problem, route.direction, route.output_layout)
            # One such slice rules the count out, and wide padding would hold very many.
            slices = {empty: 1} if (empty := cutter.in_padding(count)) else cutter.cut(count)
        sharding = self._sharding(route, layout)
        candidate = Candidate(route, sharding, count, slices, self._least_buffering)
        first = next(iter(slices))
        is_tunable = layout == "height" and self.pins.act_block_h is None
        if not is_tunable or candidate.in_padding or sharding.floor(first) > self.budget:
            return candidate
        # A core with a single block needs only one row of the kernel's weights at a time.
        share = sharding.footprint(first, self._least_buffering).rows.out_tiles
        if 1 < share < TALLEST_SINGLE_BLOCK and not candidate.fits(self.budget):
            return min(candidate, candidate.with_buffering(block_tiles=0), key=lambda option: option.l1_bytes)
        return candidate

    def _sharding(self, route: Route, layout: ShardLayout) -> Sharding:
        key = (layout, route.input_layout, route.output_layout, route.direction is not None)
        if key not in self._shardings:
            self._shardings[key] = Sharding(self.problem, self.chip, *key[:3], sliced=key[3])
        return self._shardings[key]

    def _fewest_of(self, routes: Iterable[Route]) -> Candidate | None:
        """Fit is not monotonic: shards fall differently on rows, and thin slices leave their input to few cores."""
        trials = (self._trials(route, layout) for route in routes for layout in self.layouts(route))
        for count, tied in groupby(merge(*trials, key=itemgetter(0)), key=itemgetter(0)):
            if chosen := self._choose(self.candidate(route, layout, count) for _, route, layout in tied):
                return chosen
        return None

    def _trials(self, route: Route, layout: ShardLayout) -> Iterator[tuple[int, Route, ShardLayout]]:
        """The counts that could fit, in rising order."""
        assert route.direction is not None
        cutter, sharding = Cutter(self.problem, route.direction, route.output_layout), self._sharding(route, layout)
        counts = range(2, cutter.most + 1)
        count = 2 + bisect_left(counts, True, key=lambda count: sharding.floor(cutter.first(count)) <= self.budget)
        while count in counts and not cutter.in_padding(count):
            yield count, route, layout
            size = div_up(cutter.most, count)
            count = count + 1 if count < EVERY_COUNT or size == 1 else div_up(cutter.most, size - 1)

    def _choose(self, options: Iterable[Candidate]) -> Candidate | None:
        """Width before height, then the fewest programs among the shard layouts that do not leave most cores idle."""
        candidates = [self._without_move(option) for option in options if option.fits(self.budget)]
        if not candidates:
            return None
        candidates = [candidate for candidate in candidates if candidate.route.direction != "height"] or candidates
        candidates = [candidate for candidate in candidates if not candidate.route.flattens] or candidates
        enough = 2 * min(candidate.work for candidate in candidates) + WORK_PER_PROGRAM
        busy = [candidate for candidate in candidates if candidate.work <= enough]
        return min(busy, key=lambda candidate: (candidate.programs + candidate.route.conversions, candidate.work))

    def _without_move(self, candidate: Candidate) -> Candidate:
        if candidate.route.direction is not None:
            return candidate
        unmoved = candidate.with_buffering(move_halo=False)
        return unmoved if unmoved.fits(self.budget) else candidate
