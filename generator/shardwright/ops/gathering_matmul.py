"""A matrix product that gathers its input's features while it multiplies those that it has.

The last row of cores drives the links. In the others, each column of cores takes a share of the rows, and forwards
their blocks to the next chip. It does so only for its first block of the result's columns, so it gets no second.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from shardwright.manifest.layer import Activation
from shardwright.ops import matmul
from shardwright.ops.matmul import BLOCK_SIZES, Blocks, Operands
from shardwright.steps import collectives, overlap
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults, compute_settings, math_fidelity
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.target.costs import links, matmuls
from shardwright.target.costs.cost import Cost
from shardwright.target.expressions import Index, call
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, div_up, round_up
from shardwright.target.placement import TensorSpec, shape_text
from shardwright.target.sizes import size_text

_OP = "a product that gathers its own input"
_LEAST_ROWS = 5  # of cores: one reads, at least one only hands on, two send, and one drives the links
_LINK_BUFFERS = 96  # packets that the workers of a link can queue in all, as in Tenstorrent's models
_LINK_L1_BYTES = _LINK_BUFFERS * 4608  # on a core that drives a link
_SHALLOW, _DEEP = 4, 8  # tiles of a block's inner dim. Shallower blocks spend their time on partial sums


class Plan(NamedTuple):
    verdict: overlap.Verdict
    blocks: Blocks = (0, 0, 0)


@lru_cache(maxsize=1024)
def plan(context: Context, x: TensorSpec, columns: int, pinned: Blocks | None) -> Plan:
    """`x` has its features split, and each chip computes `columns` of the result's."""
    if objection := overlap.objection(context, x.axes(FEATURES)) or _objection(context, x):
        return Plan(overlap.refused(_OP, objection))
    (axis,), chip, grid = x.axes(FEATURES), context.mesh.chip, _grid(context)
    along = links.Axis(x.chips(FEATURES), collectives.topology(context, axis), collectives.links(context))
    rows, depth = prod(x.local[:-2]) * div_up(x.local[-2], TILE), x.local[FEATURES] // TILE
    fidelity = math_fidelity(context, compute_defaults(context, "matmul"))
    sizes = matmuls.Product(rows, along.chips * depth, div_up(columns, TILE), fidelity, x.dtype, context.matrix_dtype)
    down, across = div_up(rows, grid.columns), div_up(sizes.columns, grid.rows)
    result_bytes = rows * sizes.columns * TILE_BYTES["bfloat16"]

    def is_legal(blocks: Blocks) -> bool:
        """On a ring, half of each block goes either way, and the last may not be short."""
        halves = along.topology == "line" or (blocks[1] > 1 and depth % blocks[1] == 0)
        return halves and blocks[1] <= depth and blocks[2] >= across

    def cost(blocks: Blocks) -> Cost:
        return matmuls.gathering_matmul(chip, sizes, result_bytes, (grid.columns, grid.rows), blocks[::2], along)

    downs = [size for size in BLOCK_SIZES if size < 2 * down]
    inners = sorted({div_up(depth, parts) for parts in range(1, depth + 1)})
    options = [pinned] if pinned else product(downs, inners, [round_up(across, min(across, 2))])
    if not (legal := list(filter(is_legal, options))):
        needs = "cannot honour `matmul_blocks`" if pinned else "needs shards of two tiles on a ring"
        return Plan(overlap.refused(_OP, needs))
    needed = {blocks: max(_l1_bytes(context, x, blocks), _LINK_L1_BYTES) for blocks in legal}
    if not (fitting := [blocks for blocks in legal if needed[blocks] <= context.mesh.l1_budget]):
        return Plan(overlap.refused(_OP, f"needs {size_text(min(needed.values()))} of L1"))
    best = min(fitting, key=lambda its: (its[1] < min(_SHALLOW, depth), cost(its).seconds, abs(its[1] - _DEEP)))
    whole_grid = context.mesh.matmul_chip.columns, context.mesh.matmul_chip.rows
    apart = matmuls.minimal_matmul(chip, sizes, result_bytes, whole_grid)
    apart = apart.then(links.collective(chip, "all_gather", x.bytes, along))
    return Plan(overlap.weighed(context, _OP, cost(best).launched(1).seconds, apart.launched(2).seconds), best)


def _grid(context: Context) -> Chip:
    cores = context.mesh.matmul_chip
    return replace(cores, rows=min(cores.rows, context.mesh.chip.rows - 1))


def _workers(context: Context) -> int:
    """The columns of cores that share a link."""
    return div_up(_grid(context).columns, collectives.links(context))


def _objection(context: Context, x: TensorSpec) -> str | None:
    chip, count, workers = context.mesh.chip, collectives.links(context), _workers(context)
    if "float32" in (x.dtype, context.dtype, context.matrix_dtype):
        return "is not planned for float32"
    if x.local[FEATURES] % TILE:
        return "needs shards of whole tiles"
    if chip.rows < max(_LEAST_ROWS, 2 * count):
        return f"needs {max(_LEAST_ROWS, 2 * count)} rows of cores"
    # ttnn puts a link's two cores at the end of its columns, wraps around, and does not look for collisions.
    drivers = {(workers * link - side) % chip.columns for link in range(1, count + 1) for side in (0, 1)}
    if len(drivers) < 2 * count or div_up(_grid(context).columns, workers) != count:
        return f"cannot share {count} links among {_grid(context).columns} columns of cores"
    return None


def _l1_bytes(context: Context, x: TensorSpec, blocks: Blocks) -> int:
    """Of a core that multiplies, with a bias. Unlike `minimal_matmul`, it holds one block of results."""
    down, inner, across = blocks
    is_wide = compute_settings(context, compute_defaults(context, "matmul")).fp32_accumulation
    inputs = 2 * inner * (down * TILE_BYTES[x.dtype] + across * TILE_BYTES[context.matrix_dtype])
    return inputs + across * ((3 if is_wide else 2) * down + 1) * TILE_BYTES["bfloat16"]


def multiply(
    b: Builder,
    x: Value,
    operands: Operands,
    result: TensorSpec,
    names: Sequence[str],
    *,
    config: str,
    activation: Activation | None,
    pinned: Blocks | None,
) -> list[Value]:
    """`activation(x @ weight + bias)`, with each chip's columns cut into an equal part for each of `names`."""
    (axis,), (verdict, blocks) = x.spec.axes(FEATURES), plan(b.context, x.spec, result.local[FEATURES], pinned)
    assert verdict.overlaps, verdict
    reason = "tiles of rows, inner dim and columns. One block has all of a core's columns, so the gather never pauses"
    b.decide("matmul_blocks", shape_text(blocks), reason, pinned=pinned is not None)
    exchange, collective = overlap.exchange(b, "all_gather_matmul", axis, FEATURES, x.spec.bytes)
    workers = _workers(b.context)
    expression = call(
        "ttnn.experimental.all_gather_minimal_matmul_async",
        x,
        operands.weight,
        **({"chunks": len(names)} if len(names) > 1 else {}),
        **matmul.keywords(b, x, operands, result, activation, config, blocks, _grid(b.context)),
        **exchange,
        num_workers_per_link=workers,
        num_buffers_per_channel=_LINK_BUFFERS // workers,
        persistent_output_buffer=overlap.scratch(b, x, FEATURES),
    )
    parts = dict.fromkeys(names, matmul.part_of(result, len(names)))
    l1_bytes = max(_l1_bytes(b.context, x.spec, blocks), _LINK_L1_BYTES)
    results = b.emit_many(
        "matmul",
        expression if len(names) > 1 else Index(expression, 0),
        parts,
        l1_bytes=l1_bytes,
        collective=collective,
    )
    return [matmul.activated(b, y, activation) for y in results]
