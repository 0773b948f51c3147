"""Group norm from plain ops, for any shards.

It takes two passes, the mean and then the variance about it, since E[x²] - E[x]² loses everything to a large mean.
"""

from math import prod

from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.ops.group_norm import weights
from shardwright.ops.group_norm.groups import Groups
from shardwright.ops.norm_parts import (
    SUM_L1_BYTES,
    binary,
    gather_statistics,
    inverse_deviation,
    matrix,
    times_matrix,
)
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call, list_of
from shardwright.target.hardware import TILE, round_up

FUSED_ACTIVATIONS = ("silu", "relu", "tanh")  # those that a binary op computes as accurately as their own op


def normalise(b: Builder, spec: GroupNormSpec, groups: Groups, x: Value, *, folded_weights: bool) -> Value:
    x = on_chip.to_layout(b, x, "tile")
    average = _Averager(b, groups)
    centred = binary(b, "subtract", x, average(x, "mean"), "centred")
    variance = average(on_chip.elementwise(b, "square", centred, name="squares"), "variance")

    after = None
    if spec.activation and spec.activation in FUSED_ACTIVATIONS:
        after = b.constant("activation", list_of(on_chip.unary(spec.activation)))
    if spec.affine:
        parameter = weights.unfolded if folded_weights else weights.tiled
        weight, bias = (parameter(b, name, groups) for name in ("weight", "bias"))
        to_scale = b.constant(
            "inverse_deviation", list_of(on_chip.unary("add_unary_sfpu", spec.eps), on_chip.unary("rsqrt"))
        )
        scale = binary(b, "multiply", variance, weight, "scale", before=to_scale)
        y = binary(b, "add", binary(b, "multiply", centred, scale, "scaled"), bias, "y", after=after)
    else:
        y = binary(b, "multiply", centred, inverse_deviation(b, variance, spec.eps), "y", after=after)
    return on_chip.activate(b, y, spec.activation) if spec.activation and not after else y


class _Averager:
    """Gives each channel the mean of its group over the whole image, in float32."""

    def __init__(self, b: Builder, groups: Groups) -> None:
        self._b, image = b, groups.image
        self._channels = groups.channels
        # Chips with whole groups number their own from zero. Otherwise all count the same groups, and add them up.
        channel_axes = () if groups.are_whole else image.axes(CHANNELS)
        padded, real = (image.padded[CHANNELS], image.shape[CHANNELS]) if channel_axes else (groups.channels,) * 2
        self._axes = tuple(sorted((*groups.pixel_axes, *channel_axes)))
        self._columns = round_up(real // groups.size, TILE)
        chips = prod(b.mesh.shape[axis] for axis in self._axes)

        common: dict[str, Expression] = {"size": groups.size, "axes": channel_axes}
        values = image.shape[HEIGHT] * image.shape[WIDTH] * groups.size
        why = "Adds up each group's channels, and divides by the real values of a group."
        shape = (groups.channels, self._columns)
        self._to_groups = matrix(b, "to_groups", shape, why, real, padded, **common, divisor=values)
        why = "Adds up the chips' shares of each group, for every channel of it."
        shape = (chips * self._columns, groups.channels)
        self._to_channels = matrix(b, "to_channels", shape, why, real, padded, **common, chips=chips)

    def __call__(self, x: Value, name: str) -> Value:
        b = self._b
        shares = times_matrix(b, x, self._to_groups, self._columns, "shares")
        shares = on_chip.zero_filler(b, shares, (HEIGHT, WIDTH), "Padding must not count in a statistic.")
        shares = gather_statistics(b, self._sum_pixels(shares), self._axes)
        return times_matrix(b, shares, self._to_channels, self._channels, name)

    def _sum_pixels(self, x: Value) -> Value:
        b, (batch, height, width, columns) = self._b, x.spec.local
        config = b.compute_config()
        row, total = (x.spec.per_chip((batch, 1, length, columns)) for length in (width, 1))
        if height > 1 and width % TILE == 0:  # it would turn the padding of ragged tiles into values
            expression = call("ttnn.experimental.fast_reduce_nc", x, dims=list_of(HEIGHT), compute_kernel_config=config)
            x, height = b.emit("sum", expression, row, "shares", l1_bytes=SUM_L1_BYTES), 1
        # ttnn clears the padding of ragged tiles, and sums over rows between two transposes.
        programs = (width % TILE > 0) + (4 if height > 1 else 1)
        stages = [(batch, height, 1, columns), (batch, 1, height, columns)] if height > 1 else []
        scratch = sum(x.spec.per_chip(shape).dram_bytes(b.mesh.chip.arch) for shape in stages)
        dims = list_of(HEIGHT, WIDTH) if height > 1 else WIDTH
        expression = call("ttnn.sum", x, dim=dims, keepdim=True, compute_kernel_config=config)
        return b.emit(
            "sum", expression, total, "shares", programs=programs, l1_bytes=SUM_L1_BYTES, scratch_dram_bytes=scratch
        )
