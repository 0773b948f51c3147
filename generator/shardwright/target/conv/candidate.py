"""One way to run a convolution, and what it would use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shardwright.target.conv import dram
from shardwright.target.conv.l1 import Buffering, Sharding
from shardwright.target.conv.routes import Route
from shardwright.target.conv.slices import Slice
from shardwright.target.hardware import round_up
from shardwright.target.placement import buffer_bytes


@dataclass(frozen=True)
class Candidate:
    route: Route
    sharding: Sharding
    count: int
    slices: Mapping[Slice, int]  # each distinct slice, and how often it occurs
    buffering: Buffering

    @cached_property
    def in_padding(self) -> bool:
        return any(piece.in_padding for piece in self.slices)

    @cached_property
    def l1_bytes(self) -> int:
        return max(self.sharding.peak(piece, self.buffering) for piece in self.slices)

    @cached_property
    def refusal(self) -> str | None:
        """Why ttnn would refuse it, or compute it wrongly, however much L1 it had."""
        if self.in_padding:
            return "a slice would lie wholly in the padding, and ttnn would leave its output unwritten"
        return next(filter(None, (self.sharding.refusal(piece, self.buffering) for piece in self.slices)), None)

    def fits(self, budget: int) -> bool:
        if self.in_padding or self.sharding.floor(next(iter(self.slices))) > budget:
            return False
        return (
            all(self.sharding.peak(piece, self.buffering) <= budget for piece in self.slices) and self.refusal is None
        )

    def with_buffering(self, **changes: Any) -> "Candidate":
        return Candidate(self.route, self.sharding, self.count, self.slices, replace(self.buffering, **changes))

    @property
    def programs(self) -> int:
        programs = sum(self.sharding.programs(piece, self.buffering) * times for piece, times in self.slices.items())
        return programs + (dram.flattening_programs(self.sharding.problem) if self.route.flattens else 0)

    @property
    def work(self) -> int:
        """The tile products of the busiest core."""
        return sum(self.sharding.work(piece, self.buffering) * times for piece, times in self.slices.items())

    def index_tables(self) -> list[tuple[int, int]]:
        """The pages of each table, and their size. Equal slices share a program, and so its tables."""
        tables = []
        for piece in self.slices:
            footprint = self.sharding.footprint(piece, self.buffering)
            pages = (*footprint.halo_pages, self.sharding.reader_page(footprint, self.buffering))
            tables += [(footprint.rows.cores, page) for page in pages]
        return tables

    @property
    def l1_small_bytes(self) -> int:
        if self.sharding.problem.config_tensors_in_dram:
            return 0
        return sum(round_up(page, self.sharding.chip.arch.dram_alignment) for _, page in self.index_tables())

    @property
    def config_dram_bytes(self) -> int:
        problem, chip = self.sharding.problem, self.sharding.chip
        tables = self.index_tables() if problem.config_tensors_in_dram else []
        flattening = dram.flattening_table_bytes(problem, chip) if self.route.flattens else 0
        return flattening + sum(buffer_bytes(chip.arch, pages, page) for pages, page in tables)

    @property
    def weight_dram_bytes(self) -> int:
        sharding = self.sharding
        across = sharding.columns.out_tiles * sharding.columns.out_cores
        return dram.weight_bytes(sharding.problem, sharding.chip, sharding.weight_tiles, across)

    @property
    def scratch_dram_bytes(self) -> int:
        return dram.flattening_scratch_bytes(self.sharding.problem, self.sharding.chip) if self.route.flattens else 0
