"""How ttnn cuts a convolution into slices, each of which is a smaller convolution that runs in L1."""

from collections import Counter
from typing import NamedTuple

from shardwright.target.conv.records import ConvProblem, Direction
from shardwright.target.hardware import TILE, Layout, div_up, round_up


class Extent(NamedTuple):
    """A slice along one axis, in pixels."""

    reads: int  # zero or less where the slice lies wholly in the padding
    before: int  # padding
    after: int
    writes: int

    @property
    def padded(self) -> int:
        return self.before + self.reads + self.after


class Slice(NamedTuple):
    height: Extent
    width: Extent

    @property
    def in_padding(self) -> bool:
        return self.height.reads <= 0 or self.width.reads <= 0


def whole(problem: ConvProblem) -> Slice:
    top, bottom, left, right = problem.padding
    out_height, out_width = problem.output_size
    return Slice(Extent(problem.height, top, bottom, out_height), Extent(problem.width, left, right, out_width))


def slice_unit(direction: Direction, output_layout: Layout) -> int:
    return TILE if direction == "width" and output_layout == "tile" else 1


class Cutter:
    """Cuts one convolution in one direction."""

    def __init__(self, problem: ConvProblem, direction: Direction, output_layout: Layout) -> None:
        axis = 0 if direction == "height" else 1
        self._by_height = direction == "height"
        self._whole = whole(problem)
        self._extent = self._whole[axis]
        self._stride, self._window = problem.stride[axis], problem.window[axis]
        self._width_stride = problem.stride[1]
        self._width_unit = slice_unit("width", output_layout)
        self._unit = slice_unit(direction, output_layout)
        self.most = div_up(self._extent.writes, self._unit)

    def first(self, count: int) -> Slice:
        """The first slice, than which none writes more."""
        return self._slice(0, div_up(self.most, count))

    def in_padding(self, count: int) -> Slice | None:
        """A slice that reads nothing but padding. Where a count has one, so has every higher count."""
        last = self._slice(self.most - self.most // count, self.most)
        return next((piece for piece in (self.first(count), last) if piece.in_padding), None)

    def cut(self, count: int) -> dict[Slice, int]:
        """Each distinct slice, in order, and how often it occurs. The first slices take the remainder."""
        each, extra = divmod(self.most, count)
        # Slices of one size differ only where they touch the padding, so the run between is counted, not visited.
        last_clear = (self._extent.before + self._extent.reads - self._window) // self._stride
        clear_end = min((last_clear + 1) // self._unit, self.most - 1)
        slices: Counter[Slice] = Counter()
        start = 0
        for size, remaining in ((each + 1, extra), (each, count - extra)):
            while remaining:
                clear = start > 0 and start * self._unit * self._stride >= self._extent.before
                repeats = max(1, min(remaining, (clear_end - start) // size)) if clear else 1
                slices[self._slice(start, start + size)] += repeats
                start, remaining = start + size * repeats, remaining - repeats
        return slices

    def _slice(self, first_unit: int, end_unit: int) -> Slice:
        length, before, after, outputs = self._extent
        start, end = first_unit * self._unit, min(outputs, end_unit * self._unit)
        low, high = start * self._stride - before, (end - 1) * self._stride - before + self._window
        if end == outputs:
            high = length + after
        extent = Extent(min(high, length) - max(low, 0), max(0, -low), max(0, high - length), end - start)
        height, width = (extent, self._whole.width) if self._by_height else (self._whole.height, extent)
        if extent.reads == length:
            return Slice(height, width)
        # Each row of a tiled slice is written as whole tiles, so ttnn pads it on the right.
        writes = round_up(width.writes, self._width_unit)
        extra = (writes - width.writes) * self._width_stride
        return Slice(height, Extent(width.reads, width.before, width.after + extra, writes))
