"""One call of ttnn, as the estimate sees it. The planner and the mock both describe their calls so."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, cast

from shardwright.target.costs.links import Axis
from shardwright.target.costs.streams import Operand
from shardwright.target.hardware import TILE, Chip, DType, Fidelity, Layout, div_up
from shardwright.target.placement import Shape, pages_of


class Tensor(NamedTuple):
    """What one chip holds."""

    shape: Shape
    dtype: DType
    layout: Layout = "tile"
    in_dram: bool = True
    shards: int = 0  # the cores or the banks that hold it. 0 is interleaved

    @property
    def operand(self) -> Operand:
        pages = pages_of((1, 1, *self.shape), self.layout, self.dtype)
        return Operand(*pages, self.layout == "tile", self.in_dram, 0 if self.in_dram else self.shards)

    @property
    def bytes(self) -> int:
        return prod(pages_of((1, 1, *self.shape), self.layout, self.dtype))

    @property
    def tile_rows(self) -> int:
        *outer, rows, _ = (1, 1, *self.shape)
        return prod(outer) * div_up(rows, TILE)

    @property
    def tile_columns(self) -> int:
        return div_up(self.shape[-1], TILE)


@dataclass(frozen=True)
class OpCall:
    chip: Chip
    op: str  # the last part of its name
    tensors: Mapping[int | str, Tensor]  # that it reads: in order, by position or by keyword
    results: tuple[Tensor, ...]
    # Gives an argument or an attribute of one, such as `config.M_block_size`: an enum's name, a tuple for a grid or a
    # list, and None for what was left out.
    setting: Callable[[str], Any]
    programs: int = 1
    axis: Axis | None = None  # of an op that exchanges data
    received_bytes: int = 0

    @property
    def x(self) -> Tensor:
        return self.tensors.get("input_tensor") or next(iter(self.tensors.values()))

    @property
    def all_tensors(self) -> tuple[Tensor, ...]:
        return (*self.tensors.values(), *self.results)

    @property
    def dram_bytes(self) -> int:
        """Each tensor once."""
        return sum(tensor.bytes for tensor in self.all_tensors if tensor.in_dram)

    @property
    def fidelity(self) -> Fidelity:
        """HiFi2 is what ttnn's matmuls and attention take when they are given none."""
        return cast(Fidelity, (self.computes("math_fidelity") or "hifi2").lower())

    def computes(self, name: str) -> Any:
        return self.setting(f"compute_kernel_config.{name}") or self.setting(f"compute_config.{name}")

    def grid(self, config: str) -> tuple[int, int]:
        """Columns and rows of cores."""
        columns, rows = self.setting(f"{config}.compute_with_storage_grid_size") or (self.chip.columns, self.chip.rows)
        return columns, rows
