"""Group norm in few passes over the image, each on all cores, with its temporaries in L1 where they fit.

The statistics are plain sums, and the variance is taken about the mean. One matmul by a diagonal matrix then scales,
shifts and activates, where elementwise ops would take two passes or three. The package's `norms.py` makes the calls.
"""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.ops.forms import l1_objection
from shardwright.ops.group_norm import weights
from shardwright.ops.group_norm.diagonal_blocks import UseOfL1, least_l1_bytes, one_row, use_of_l1
from shardwright.ops.group_norm.groups import Groups
from shardwright.ops.group_norm.membership import PADDING_COMMENT, Membership, real_values, row_sum_programs
from shardwright.ops.numerics import MATMUL_L1_BYTES
from shardwright.steps import on_chip, temporaries
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call
from shardwright.target.hardware import TILE

FUSED_ACTIVATIONS = ("silu", "relu")


def objection(b: Builder, groups: Groups) -> str | None:
    if groups.image.dtype != "bfloat16":
        return "would round float32 values"
    if groups.batch > 1:
        return f"takes one image, and a chip has {groups.batch}"
    if groups.channels % TILE:
        return f"needs whole tiles, and a chip has {groups.channels} channels"
    if not b.compute().fp32_accumulation or b.compute().fidelity in ("lofi", "hifi2"):
        return "needs `fp32_accumulation`, and a fidelity of `hifi3` or more"
    return l1_objection(least_l1_bytes(b, groups.image), b.mesh.l1_budget)


def normalise(b: Builder, spec: GroupNormSpec, groups: Groups, x: Value, *, folded_weights: bool) -> Value:
    b.describe("MatmulGroupNorm")
    fused = spec.activation if spec.activation in FUSED_ACTIVATIONS else None
    l1 = use_of_l1(b, x.spec, untilizes=fused == spec.activation and b.context.next_layout == "row_major")
    held = ", ".join(name for name in ("input", "squares", "result") if getattr(l1, name))
    b.decide("in L1", held or "nothing", "these copies of the image fit there, and so are never written to DRAM")
    x = temporaries.to_layout(b, x, "tile", in_l1=l1.input)
    membership = Membership(b, groups, divisor=1)  # a matmul would round any other factor
    mean = _mean(b, x, groups, membership, l1, "mean")
    variance = _mean(b, _squares(b, x, mean, l1), groups, membership, l1, "variance")
    parameter = weights.unfolded if folded_weights else weights.tiled
    affine = [parameter(b, name, groups) for name in ("weight", "bias") if spec.affine]
    y = _scaled(b, x, (mean, variance), affine, spec.eps, fused, l1)
    return on_chip.activate(b, y, spec.activation) if spec.activation and not fused else y


def _mean(b: Builder, x: Value, groups: Groups, membership: Membership, l1: UseOfL1, name: str) -> Value:
    """Gives each channel the mean of its group over the whole image, in float32."""
    x, row, arch = _without_padding_rows(b, x, l1), one_row(x.spec), b.mesh.chip.arch
    has_padding = WIDTH in x.spec.dirty & x.spec.filled_dims
    expression = call(
        "norms.group_sums",
        x,
        membership.to_groups,
        on_chip.real_mask(b, row, WIDTH),
        divisor=real_values(groups),
        compute_kernel_config=b.compute_config(),
        **({"has_padding": True} if has_padding else {}),
    )
    of_each_core = row.per_chip((1, 1, b.mesh.chip.cores, groups.channels))
    shares = b.emit(
        "sum",
        expression,
        row.per_chip((1, 1, 1, membership.columns)),
        "shares",
        programs=2 + has_padding + row_sum_programs(b, row.local),
        l1_bytes=MATMUL_L1_BYTES,
        scratch_dram_bytes=(1 + has_padding) * row.dram_bytes(arch) + 2 * of_each_core.dram_bytes(arch),
    )
    return membership.by_channel(shares, name)


def _without_padding_rows(b: Builder, x: Value, l1: UseOfL1) -> Value:
    if HEIGHT not in x.spec.dirty & x.spec.filled_dims:
        return x
    mask, spec = on_chip.real_mask(b, x.spec, HEIGHT), replace(x.spec, dirty=x.spec.dirty - {HEIGHT})
    l1_bytes = on_chip.stream_l1_bytes(*[spec] * 4)
    if x.spec.l1_banks:  # it is a temporary, and another may not fit
        expression = call("ttnn.multiply_", x, mask)
        return b.emit("mask", expression, spec, x.name, shares=x, l1_bytes=l1_bytes, comment=PADDING_COMMENT)
    spec = temporaries.placed(b.mesh, spec, in_l1=l1.squares)
    expression = call("ttnn.multiply", x, mask, memory_config=temporaries.memory_config(spec))
    return b.emit("mask", expression, spec, "masked", l1_bytes=l1_bytes, comment=PADDING_COMMENT)


def _squares(b: Builder, x: Value, mean: Value, l1: UseOfL1) -> Value:
    row, spec = (temporaries.placed(b.mesh, its, in_l1=l1.squares) for its in (one_row(x.spec), x.spec.soiled()))
    expression = call("norms.centred_squares", x, mean, on_chip.real_mask(b, one_row(x.spec), WIDTH), in_l1=l1.squares)
    l1_bytes, scratch = row.l1_bytes + on_chip.stream_l1_bytes(*[row] * 4), row.dram_bytes(b.mesh.chip.arch)
    return b.emit("square", expression, spec, "squares", programs=2, l1_bytes=l1_bytes, scratch_dram_bytes=scratch)


def _scaled(
    b: Builder,
    x: Value,
    statistics: tuple[Value, Value],
    affine: Sequence[Expression],
    eps: float,
    activation: str | None,
    l1: UseOfL1,
) -> Value:
    channels, chip = x.spec.local[CHANNELS], b.mesh.matmul_chip
    diagonal_bytes = x.spec.per_chip((channels, channels)).dram_bytes(chip.arch)
    identity = b.resident("identity", call("norms.identity", MESH_DEVICE, channels=channels), dram_bytes=diagonal_bytes)
    settings = call(
        "norms.scaling_config",
        grid=(chip.columns, chip.rows),
        channels=channels,
        per_core_M=l1.block.share,
        block_rows=l1.block.rows,
        block_depth=l1.block.depth,
        activation=on_chip.unary(activation) if activation else None,
    )
    expression = call(
        "norms.scale_and_shift",
        x,
        *statistics,
        call(identity),
        *affine,
        eps=eps,
        as_rows=l1.result,
        program_config=b.constant("scaling_config", settings),
        compute_kernel_config=b.compute_config(),
    )
    scaled = temporaries.placed(b.mesh, x.spec.soiled(), in_l1=l1.result)
    return b.emit(
        "matmul",
        expression,
        replace(scaled, layout="row_major", l1_banks=0) if l1.result else scaled,
        "y",
        programs=5 + l1.result,
        l1_bytes=scaled.l1_bytes + max(l1.block.l1_bytes, temporaries.relayout_l1_bytes(scaled) if l1.result else 0),
        scratch_dram_bytes=diagonal_bytes + 3 * statistics[0].spec.dram_bytes(chip.arch),
    )
