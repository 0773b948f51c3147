"""The matrices that add up each group's channels, and give the sum over all chips back to each channel."""

from math import prod

from shardwright.ops.group_norm.groups import Groups
from shardwright.ops.statistics import gather_statistics, matrix, times_matrix
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression
from shardwright.target.hardware import TILE, div_up, round_up
from shardwright.target.placement import Shape

PADDING_COMMENT = "Padding must not count in a statistic."
_LONG_ROW_TILES = 20


def real_values(groups: Groups) -> int:
    """Of one group, on all chips together."""
    return groups.image.shape[HEIGHT] * groups.image.shape[WIDTH] * groups.size


def row_sum_programs(b: Builder, shape: Shape) -> int:
    """Of `ttnn.sum` along the width. It clears ragged tiles' padding, and shares a long row among idle cores."""
    *outer, width, channels = shape
    has_idle_cores = 2 * prod(outer) * div_up(channels, TILE) <= b.mesh.chip.cores
    return 1 + (width % TILE > 0) + (has_idle_cores and div_up(width, TILE) >= _LONG_ROW_TILES)


class Membership:
    def __init__(self, b: Builder, groups: Groups, divisor: int) -> None:
        self._b, image = b, groups.image
        self._channels = groups.channels
        # Chips with whole groups number their own from zero. Otherwise all count the same groups, and add them up.
        channel_axes = () if groups.are_whole else image.axes(CHANNELS)
        padded, real = (image.padded[CHANNELS], image.shape[CHANNELS]) if channel_axes else (groups.channels,) * 2
        self._axes = tuple(sorted((*groups.pixel_axes, *channel_axes)))
        self.columns = round_up(real // groups.size, TILE)
        chips = prod(b.mesh.shape[axis] for axis in self._axes)

        common: dict[str, Expression] = {"size": groups.size, "axes": channel_axes}
        why = "Adds up each group's channels" + (", and divides by the real values of a group." if divisor > 1 else ".")
        shape = (groups.channels, self.columns)
        self.to_groups = matrix(b, "to_groups", shape, why, real, padded, **common, divisor=divisor)
        why = "Adds up the chips' shares of each group, for every channel of it."
        shape = (chips * self.columns, groups.channels)
        self._to_channels = matrix(b, "to_channels", shape, why, real, padded, **common, chips=chips)

    def by_group(self, x: Value) -> Value:
        return times_matrix(self._b, x, self.to_groups, self.columns, "shares")

    def by_channel(self, shares: Value, name: str) -> Value:
        """`shares` has one row for each image."""
        gathered = gather_statistics(self._b, shares, self._axes)
        return times_matrix(self._b, gathered, self._to_channels, self._channels, name)
