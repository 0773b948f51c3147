"""The forms of a norm over the last dim, for a tensor in DRAM."""

from dataclasses import replace
from math import prod

from shardwright.errors import PlanError
from shardwright.manifest.kinds.norms import RowForm
from shardwright.ops.forms import choose_form, l1_objection
from shardwright.ops.numerics import SUM_L1_BYTES, binary, unblocked
from shardwright.ops.row_norm.footprints import FUSED_BLOCK, STREAMING_BYTES, Footprints
from shardwright.ops.row_norm.norm import RowNorm, tile_columns, tile_rows
from shardwright.ops.statistics import (
    fused_exchange,
    gather_statistics,
    inverse_deviation,
    matrix,
    statistics_buffers,
    times_matrix,
    tuning_objection,
)
from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call, dtype_name
from shardwright.target.hardware import TILE, VALUE_BYTES, DType, div_up
from shardwright.target.placement import TensorSpec, with_size

PACKET_BYTES = 4352  # the fabric's payload, into which the fused op packs the statistics of its workers
MIN_SHARED_ROWS = 4  # of tiles: the fused op gives fewer to one worker

MERITS: dict[RowForm, str] = {
    "local": "one program, since each chip holds whole rows",
    "fused": "one program, which exchanges its own statistics",
    "gathered": "each chip sums its part of a row, and only the sums are gathered",
    "composite": "plain ops with float32 statistics, which fit L1 at any width",
}


def normalise(b: Builder, norm: RowNorm, x: Value, pinned: RowForm | None) -> Value:
    """`x` is tiled, and in the layer's dtype."""
    x = on_chip.to_memory(b, x, None)
    footprints = Footprints(norm, x.spec, bool(b.compute().fp32_accumulation))
    free = b.mesh.l1_budget - b.inputs[0].spec.l1_bytes
    objections: dict[RowForm, str | None]
    if x.spec.axes(FEATURES):
        objections = {"fused": _fused_objection(b, footprints, free), "gathered": _gathered_objection(footprints, free)}
    else:
        objections = {"local": _precision_objection(footprints) or l1_objection(STREAMING_BYTES, free)}
    form = choose_form(b, check_pin(pinned, x.spec), {**objections, "composite": None}, MERITS)
    if form == "composite":
        return _composite(b, norm, x)
    x = zero_filler(b, x)
    if form == "local":
        expression = call(f"ttnn.{norm.op}", x, **norm.arguments(b))
        return b.emit(norm.op, expression, norm.result(x.spec), "y", l1_bytes=min(footprints.local(), free))
    return (_fused if form == "fused" else _gathered)(b, norm, x, footprints)


def check_pin(pinned: RowForm | None, x: TensorSpec) -> RowForm | None:
    if pinned in (("local",) if x.axes(FEATURES) else ("fused", "gathered")):
        state = f"are split over {x.chips(FEATURES)} chips" if x.axes(FEATURES) else "are not split"
        raise PlanError(f"`form: {pinned}` does not apply: the features {state}. Pin it in `per_mesh`.", "form")
    return pinned


def zero_filler(b: Builder, x: Value) -> Value:
    return on_chip.zero_filler(b, x, (FEATURES,), "Padding features must not count in a statistic.")


def _precision_objection(footprints: Footprints) -> str | None:
    is_lossy = footprints.x.dtype == "float32" and not footprints.fp32_accumulation
    return "needs `fp32_accumulation` for float32" if is_lossy else None


def _fused_objection(b: Builder, footprints: Footprints, free: int) -> str | None:
    norm, x = footprints.norm, footprints.x
    if len(x.axes(FEATURES)) > 1:
        return "spans one mesh axis only"
    if x.chips(FEATURES) % 2:
        return f"adds the chips' statistics in pairs, and there are {x.chips(FEATURES)} chips"
    if x.local[FEATURES] % TILE or (x.local[SEQUENCE] % TILE and prod(x.local[:SEQUENCE]) > 1):
        return "needs whole tiles"
    if norm.is_centred and FEATURES in x.filled_dims:
        return "would count padding in the mean"
    if x.dtype not in (("bfloat16",) if norm.is_centred else ("bfloat16", "float32")):
        return f"does not take {x.dtype}"
    if not footprints.fp32_accumulation:
        return "needs `fp32_accumulation`"
    if footprints.fused_streams() and tile_columns(x) % FUSED_BLOCK:
        return f"streams rows this wide in blocks of {FUSED_BLOCK} tiles only"
    if b.mesh.chip.cores <= collectives.links(b.context):
        return "needs a spare core for each link"
    return tuning_objection(b.context) or l1_objection(footprints.fused(), free)


def _gathered_objection(footprints: Footprints, free: int) -> str | None:
    x = footprints.x
    if footprints.norm.is_centred and not footprints.fp32_accumulation:
        return "would lose the variance to a large mean without `fp32_accumulation`"
    if x.dtype == "bfloat8_b" and _is_ragged(x):
        return "cannot clear the padding of ragged bfloat8_b tiles"
    needed = max(footprints.before_gather(), footprints.after_gather())
    return _precision_objection(footprints) or l1_objection(needed, free)


def _is_ragged(x: TensorSpec) -> bool:
    return any(size % TILE for size in x.local[SEQUENCE:])


def _fused(b: Builder, norm: RowNorm, x: Value, footprints: Footprints) -> Value:
    (axis,), rows, chip = x.spec.axes(FEATURES), tile_rows(x.spec), b.mesh.chip
    row_bytes = norm.statistics * TILE * VALUE_BYTES["float32"]
    links = collectives.links(b.context)
    spare = chip.cores - links
    most = min(spare // chip.columns * chip.columns or spare, links * (PACKET_BYTES // row_bytes))
    if chip.arch.name == "blackhole":  # more workers than these would crowd its DRAM
        most = min(most, 64 if b.mesh.shape[axis] <= 4 and rows <= 448 else 48)
    workers = min(rows, most) if rows >= MIN_SHARED_ROWS else 1
    pages = b.mesh.shape[axis] * min(links, workers) * div_up(rows, workers)

    function = f"ttnn.experimental.dit_fused_distributed_{norm.op.replace('_', '')}"
    make = call(f"{function}_create_stats_buffer", axis, MESH_DEVICE, num_links=links)
    buffers = statistics_buffers(b, make, pages, PACKET_BYTES)
    flat = on_chip.reshape(b, x, x.spec.per_chip((1, 1, prod(x.spec.local[:FEATURES]), x.spec.local[FEATURES])), "rows")
    dtype = norm.dtype or x.spec.dtype
    exchange, collective = fused_exchange(b, norm.op, axis, rows * row_bytes, links)
    expression = call(
        function,
        flat,
        cluster_axis=axis,
        mesh_device=MESH_DEVICE,
        **norm.arguments(b),
        **exchange,
        num_preferred_links=links,
        persistent_output_buffer=call(buffers, flat),
        **({"reciprocals": _reciprocals(b, x.spec)} if norm.is_centred else {}),
        **({"dtype": dtype_name(dtype)} if dtype != x.spec.dtype else {}),
    )
    y = b.emit(
        norm.op, expression, replace(flat.spec, dtype=dtype), "y", l1_bytes=footprints.fused(), collective=collective
    )
    return on_chip.reshape(b, y, replace(norm.result(x.spec), dtype=dtype))


def _reciprocals(b: Builder, x: TensorSpec) -> Expression:
    table = replace(x.per_chip((1, 1, 1, x.local[FEATURES])), dtype="float32", layout="row_major")
    make = call("runtime.reciprocals", MESH_DEVICE, count=x.local[FEATURES])
    return call(b.resident("reciprocals", make, dram_bytes=table.dram_bytes(b.mesh.chip.arch)))


def _gathered(b: Builder, norm: RowNorm, x: Value, footprints: Footprints) -> Value:
    spec = x.spec
    if spec.local[FEATURES] % TILE:
        x = on_chip.fill_tile_padding(b, x, "The kernel sums whole tiles. This changes only their padding.")
    dtype: DType = "float32" if footprints.fp32_accumulation else "bfloat16"
    sums = b.emit(
        "statistics",
        call(f"ttnn.{norm.op}_pre_all_gather", x, dtype=dtype_name(dtype), compute_kernel_config=b.compute_config()),
        replace(spec.per_chip(with_size(spec.local, FEATURES, norm.statistics * TILE)), dtype=dtype),
        "sums",
        programs=1 + _is_ragged(spec),
        l1_bytes=footprints.before_gather(),
    )
    if norm.is_centred and FEATURES in spec.filled_dims:
        why = "The next kernel divides by the padded width."
        factor = spec.padded[FEATURES] / spec.shape[FEATURES]
        sums = on_chip.elementwise(b, "multiply", sums, factor, name="scaled_sums", comment=why)
    sums = gather_statistics(b, sums, spec.axes(FEATURES))
    expression = call(f"ttnn.{norm.op}_post_all_gather", x, sums, **norm.arguments(b))
    return b.emit(norm.op, expression, norm.result(spec), "y", l1_bytes=footprints.after_gather())


def _composite(b: Builder, norm: RowNorm, x: Value) -> Value:
    spec, working = x.spec, unblocked(b.context.dtype)
    real, padded, axes = spec.shape[FEATURES], spec.padded[FEATURES], spec.axes(FEATURES)
    shape, why = (spec.local[FEATURES], TILE), "Sums the real features of a row into the first column of a tile."
    divisor = real if norm.is_centred else padded
    to_share = matrix(b, "to_groups", shape, why, real, padded, size=real, axes=axes, divisor=divisor)

    def average(values: Value, name: str) -> Value:
        shares = gather_statistics(b, times_matrix(b, values, to_share, TILE, "shares"), axes)
        total = shares.spec.per_chip(with_size(shares.spec.local, FEATURES, 1))
        expression = call("ttnn.sum", shares, dim=FEATURES, keepdim=True, compute_kernel_config=b.compute_config())
        programs = 1 + _is_ragged(shares.spec)
        return b.emit("sum", expression, total, name, programs=programs, l1_bytes=SUM_L1_BYTES)

    if norm.is_centred:
        x = binary(b, "subtract", x, average(x, "mean"), "centred", dtype=working)
    variance = average(binary(b, "multiply", x, x, "squares", dtype=working), "mean_square")
    scale = inverse_deviation(b, variance, norm.eps)
    steps: list[tuple[str, Expression]] = [("multiply", scale)]
    steps += [("multiply" if name == "weight" else "add", operand) for name, operand in norm.operands.items()]
    for index, (function, operand) in enumerate(steps, 1):
        is_last = index == len(steps)
        x = binary(b, function, x, operand, "y" if is_last else "scaled", dtype=spec.dtype if is_last else working)
    return on_chip.relabel(x, norm.result(spec))
