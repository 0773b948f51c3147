"""Group norm from plain ops, for any shards.

It takes two passes, the mean and then the variance about it, since E[x²] - E[x]² loses everything to a large mean.
"""

from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.ops.group_norm import weights
from shardwright.ops.group_norm.groups import Groups
from shardwright.ops.group_norm.membership import PADDING_COMMENT, Membership, real_values, row_sum_programs
from shardwright.ops.numerics import SUM_L1_BYTES, binary
from shardwright.ops.statistics import inverse_deviation
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.expressions import call, list_of
from shardwright.target.hardware import TILE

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
        self._b, self._membership = b, Membership(b, groups, real_values(groups))

    def __call__(self, x: Value, name: str) -> Value:
        shares = on_chip.zero_filler(self._b, self._membership.by_group(x), (HEIGHT, WIDTH), PADDING_COMMENT)
        return self._membership.by_channel(self._sum_pixels(shares), name)

    def _sum_pixels(self, x: Value) -> Value:
        b, (batch, height, width, columns) = self._b, x.spec.local
        config = b.compute_config()
        row, total = (x.spec.per_chip((batch, 1, length, columns)) for length in (width, 1))
        if height > 1 and width % TILE == 0:  # it would turn the padding of ragged tiles into values
            expression = call("ttnn.experimental.fast_reduce_nc", x, dims=list_of(HEIGHT), compute_kernel_config=config)
            x, height = b.emit("sum", expression, row, "shares", l1_bytes=SUM_L1_BYTES), 1
        # ttnn sums over rows between two transposes.
        programs = (width % TILE > 0) + 4 if height > 1 else row_sum_programs(b, x.spec.local)
        stages = [(batch, height, 1, columns), (batch, 1, height, columns)] if height > 1 else []
        scratch = sum(x.spec.per_chip(shape).dram_bytes(b.mesh.chip.arch) for shape in stages)
        dims = list_of(HEIGHT, WIDTH) if height > 1 else WIDTH
        expression = call("ttnn.sum", x, dim=dims, keepdim=True, compute_kernel_config=config)
        return b.emit(
            "sum", expression, total, "shares", programs=programs, l1_bytes=SUM_L1_BYTES, scratch_dram_bytes=scratch
        )
