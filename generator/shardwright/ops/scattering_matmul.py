"""A row-parallel product whose reduce-scatter begins with each block of sums as soon as that is written.

The last rows of cores reduce and drive the links. In the others, each row takes a share of the result's rows.
"""

from dataclasses import replace
from itertools import product
from math import prod

from shardwright.ops import matmul
from shardwright.ops.gathering_matmul import Plan
from shardwright.ops.matmul import BLOCK_SIZES, Blocks, Operands
from shardwright.steps import collectives, overlap
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults, math_fidelity
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.target.costs import links, matmuls
from shardwright.target.costs.cost import Cost
from shardwright.target.expressions import call
from shardwright.target.hardware import LEAST_SCATTERING_FEATURES, TILE, Chip, div_up
from shardwright.target.placement import TensorSpec, shape_text

_OP = "a product that reduces its own sums"
_CORES_PER_LINK = 4  # at least: in each direction, a worker and its multiplexer


def plan(b: Builder, x: TensorSpec, operands: Operands, result: TensorSpec, pinned: Blocks | None) -> Plan:
    """`x` and `result` both have their features split."""
    if objection := overlap.objection(b.context, x.axes(FEATURES)) or _objection(b, x, result):
        return Plan(overlap.refused(_OP, objection))
    context, chip, grid = b.context, b.mesh.chip, _grid(b, x)
    along = links.Axis(x.chips(FEATURES), "ring", collectives.links(context))
    rows, depth = (div_up(size, TILE) for size in x.local[-2:])
    fidelity = math_fidelity(context, compute_defaults(context, "matmul"))
    sizes = matmuls.Product(rows, depth, result.padded[FEATURES] // TILE, fidelity, x.dtype, operands.weight_dtype)

    def cost(blocks: Blocks) -> Cost:
        return matmuls.scattering_matmul(chip, sizes, result.bytes, (grid.columns, grid.rows), blocks[::2], along)

    def fits(blocks: Blocks) -> bool:
        return _l1_bytes(b, x, operands, result, blocks) <= b.mesh.l1_budget

    shares = (div_up(rows, grid.rows), depth, sizes.columns // grid.columns)
    downs, inners, acrosses = ([size for size in BLOCK_SIZES if size <= share] for share in shares)
    if pinned and any(size > share for size, share in zip(pinned, shares, strict=True)):
        return Plan(overlap.refused(_OP, "cannot honour `matmul_blocks`"))
    if not (fitting := list(filter(fits, [pinned] if pinned else product(downs, inners, acrosses)))):
        return Plan(overlap.refused(_OP, "does not fit L1"))
    best = min(fitting, key=lambda blocks: (-blocks[1], cost(blocks).seconds))
    whole_grid = b.mesh.matmul_chip.columns, b.mesh.matmul_chip.rows
    apart = matmuls.minimal_matmul(chip, sizes, along.chips * result.bytes, whole_grid)
    apart = apart.then(links.collective(chip, "reduce_scatter", result.bytes, along))
    return Plan(overlap.weighed(context, _OP, cost(best).launched(1).seconds, apart.launched(2).seconds), best)


def _grid(b: Builder, x: TensorSpec) -> Chip:
    """Each chip's shard of the result comes from whole columns of cores."""
    cores, chip, chips = b.mesh.matmul_chip, b.mesh.chip, x.chips(FEATURES)
    spare = div_up(_CORES_PER_LINK * collectives.links(b.context), chip.columns)
    return replace(cores, columns=cores.columns // chips * chips, rows=min(cores.rows, chip.rows - spare))


def _objection(b: Builder, x: TensorSpec, result: TensorSpec) -> str | None:
    (axis,), grid = x.axes(FEATURES), _grid(b, x)
    if collectives.topology(b.context, axis) != "ring":
        return "needs a ring"
    if b.context.sync == "buffer":
        return "cannot honour `sync: buffer`"
    if "float32" in (x.dtype, result.dtype, b.context.matrix_dtype):
        return "is not planned for float32"
    if prod(x.local[:-2]) > 1:
        return "takes a batch of one"
    if x.local[FEATURES] < LEAST_SCATTERING_FEATURES:
        return f"may hang with fewer than {LEAST_SCATTERING_FEATURES} input features on a chip"
    if min(grid.columns, grid.rows) < 2 or result.padded[FEATURES] % (TILE * grid.columns):
        return "needs an equal share of each chip's shard for each column of cores"
    return None


def _l1_bytes(b: Builder, x: TensorSpec, operands: Operands, result: TensorSpec, blocks: Blocks) -> int:
    return max(matmul.l1_bytes(b, blocks, x.dtype, operands, result.dtype), 2 * collectives.COLLECTIVE_L1_BYTES)


def multiply(
    b: Builder, x: Value, operands: Operands, result: TensorSpec, blocks: Blocks, *, config: str, is_pinned: bool
) -> Value:
    """The sum over chips of `x @ weight + bias`."""
    (axis,), grid, chip = x.spec.axes(FEATURES), _grid(b, x.spec), b.mesh.chip
    reason = "tiles of rows, inner dim and columns, with the least estimated time"
    b.decide("matmul_blocks", shape_text(blocks), reason, pinned=is_pinned)
    chips = b.mesh.shape[axis]
    collective = collectives.describe(b.context, "matmul_reduce_scatter", axis, FEATURES, result.bytes * (chips - 1))
    keywords = matmul.keywords(b, x, operands, result, None, config, blocks, grid)
    expression = call(
        "ttnn.experimental.minimal_matmul_strided_reduce_scatter_async",
        x,
        operands.weight,
        **{"bias" if name == "bias_tensor" else name: value for name, value in keywords.items()},
        **collectives.async_arguments(b, collective, "reduce_scatter"),
        reduce_scatter_core_grid_offset=call("ttnn.CoreCoord", 0, grid.rows),
        num_workers_per_link=(chip.rows - grid.rows) * chip.columns // (2 * collective.links) - 1,
        chunk_width_in_mm_blocks=1,
        mm_progress_counters=call("self._progress_counters"),
    )
    addends = result.per_chip((*result.local[:-1], result.padded[FEATURES]))
    _, summed = b.emit_many(
        "matmul",
        expression,
        {"addend": addends, "summed": result},
        l1_bytes=_l1_bytes(b, x.spec, operands, result, blocks),
        scratch_dram_bytes=addends.dram_bytes(chip.arch),
        collective=collective,
    )
    return summed
