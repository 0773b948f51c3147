"""One chip's matrix product, in blocks that fit L1.

`ttnn.linear` sizes its blocks on each call, from the L1 that is free then. `minimal_matmul` takes them as given, and
they need not divide the matrices, so what it needs is known ahead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.layer import Activation
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.precision import Work
from shardwright.steps.records import Parameter, Value
from shardwright.target.expressions import Expression, Name, call, dtype_name
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, DType, div_up
from shardwright.target.placement import TensorSpec, shape_text
from shardwright.target.sizes import FREE_L1_ADVICE, size_text

Blocks = tuple[int, int, int]  # tiles of rows, of the inner dim, and of columns

BLOCK_SIZES = (8, 4, 2, 1)

_FUSED: dict[Activation | None, Expression] = {
    "silu": Name("ttnn.UnaryOpType.SILU"),
    "relu": Name("ttnn.UnaryOpType.RELU"),
    "gelu": (Name("ttnn.UnaryOpType.GELU"), False),  # not the fast approximation
    "gelu_tanh": Name("ttnn.UnaryOpType.GELU_TANH"),
}


def accumulator_bytes(b: Builder, work: Work = "matmul") -> int:
    """Of one tile of partial sums."""
    return TILE_BYTES["float32" if b.compute(compute_defaults(b.context, work)).fp32_accumulation else "bfloat16"]


def core_grid(chip: Chip) -> Expression:
    return call("ttnn.CoreCoord", chip.columns, chip.rows)


@dataclass(frozen=True)
class Operands:
    """What multiplies each row, and what is then added."""

    weight: Expression
    weight_dtype: DType
    bias: Parameter | None = None


def multiply(
    b: Builder,
    x: Value,
    operands: Operands,
    result: TensorSpec,
    name: str,
    *,
    config: str = "matmul_config",
    activation: Activation | None = None,
    pinned: Blocks | None = None,
) -> Value:
    """`name = activation(x @ weight + bias)`, of tiles in DRAM. `config` names the attribute that holds the blocks."""
    options, needed = _product(b, x, operands, result, name, config, activation, pinned)
    expression = call("ttnn.experimental.minimal_matmul", x, operands.weight, **options)
    return activated(b, b.emit("matmul", expression, result, name, l1_bytes=needed), activation)


def multiply_in_chunks(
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
    """The same product in one program, with each chip's columns cut into a part of whole tiles for each of `names`."""
    options, needed = _product(b, x, operands, result, ", ".join(names), config, activation, pinned)
    expression = call("ttnn.experimental.minimal_matmul_split", x, operands.weight, chunks=len(names), **options)
    parts = b.emit_many("matmul", expression, dict.fromkeys(names, part_of(result, len(names))), l1_bytes=needed)
    return [activated(b, y, activation) for y in parts]


def part_of(result: TensorSpec, parts: int) -> TensorSpec:
    return result.per_chip((*result.local[:-1], result.local[-1] // parts)) if parts > 1 else result


def activated(b: Builder, y: Value, activation: Activation | None) -> Value:
    """Applies an activation that the product itself cannot."""
    return on_chip.activate(b, y, activation, y.name) if activation and activation not in _FUSED else y


def _product(
    b: Builder,
    x: Value,
    operands: Operands,
    result: TensorSpec,
    name: str,
    config: str,
    activation: Activation | None,
    pinned: Blocks | None,
) -> tuple[dict[str, Expression], int]:
    """The op's keywords, and the L1 that it takes."""
    *outer, rows, inner = x.spec.local
    tiles = (prod(outer) * div_up(rows, TILE), div_up(inner, TILE), div_up(result.local[-1], TILE))
    blocks, needed = _plan_blocks(b, name, tiles, x.spec.dtype, operands, result.dtype, pinned)
    return keywords(b, x, operands, result, activation, config, blocks, b.mesh.matmul_chip), needed


def keywords(
    b: Builder,
    x: Value,
    operands: Operands,
    result: TensorSpec,
    activation: Activation | None,
    config: str,
    blocks: Blocks,
    chip: Chip,
) -> dict[str, Expression]:
    """Those that `minimal_matmul` and its fused forms all take."""
    if b.mesh.matmul_chip != b.mesh.chip:
        why = f"Tenstorrent's models keep to this on a {b.mesh.system.name}, to limit its power"
        b.decide("matmul_cores", f"{b.mesh.matmul_chip.columns}x{b.mesh.matmul_chip.rows}", why)
    settings = call(
        "ttnn.MinimalMatmulConfig",
        M_block_size=blocks[0],
        K_block_size=blocks[1],
        N_block_size=blocks[2],
        subblock_h=2 - blocks[0] % 2,
        subblock_w=2 - blocks[2] % 2,
        compute_with_storage_grid_size=core_grid(chip),
    )
    optional = {
        "bias_tensor": operands.bias.data if operands.bias else None,
        "fused_activation": _FUSED.get(activation),
        "dtype": dtype_name(result.dtype) if result.dtype != x.spec.dtype else None,
    }
    defaults = compute_defaults(b.context, "matmul")
    options: dict[str, Expression] = {keyword: value for keyword, value in optional.items() if value is not None}
    return options | {"config": b.constant(config, settings), "compute_kernel_config": b.compute_config(defaults)}


def l1_bytes(b: Builder, blocks: Blocks, dtype: DType, operands: Operands, result_dtype: DType) -> int:
    down, inner, across = blocks
    inputs = 2 * inner * (down * TILE_BYTES[dtype] + across * TILE_BYTES[operands.weight_dtype])
    sums = down * across * (2 * TILE_BYTES[result_dtype] + accumulator_bytes(b))
    return inputs + sums + (across * TILE_BYTES[operands.bias.dtype] if operands.bias else 0)


def _plan_blocks(
    b: Builder, name: str, tiles: Blocks, dtype: DType, operands: Operands, result_dtype: DType, pinned: Blocks | None
) -> tuple[Blocks, int]:
    chip, budget = b.mesh.matmul_chip, b.mesh.l1_budget
    if min(chip.columns, chip.rows) < 2:
        raise PlanError("a matrix product needs a `grid` of at least 2x2 cores.")

    def needed(blocks: Blocks) -> int:
        return l1_bytes(b, blocks, dtype, operands, result_dtype)

    if pinned:
        if needed(pinned) > budget:
            needs = f"{size_text(needed(pinned))} of L1, and a core has {size_text(budget)}"
            raise PlanError(f"blocks of {shape_text(pinned)} tiles need {needs}. Pin smaller ones.", "matmul_blocks")
        b.decide("matmul_blocks", shape_text(pinned), "tiles of rows, inner dim and columns", pinned=True)
        return pinned, needed(pinned)

    rows, depth, columns = tiles
    # ttnn lays the longer side of the result along the grid's columns.
    row_cores, column_cores = (chip.columns, chip.rows) if rows > columns else (chip.rows, chip.columns)
    downs, acrosses = (
        [size for size in BLOCK_SIZES if size < 2 * share]
        for share in (div_up(rows, row_cores), div_up(columns, column_cores))
    )
    inners = [div_up(depth, div_up(depth, size)) for size in BLOCK_SIZES]  # even parts, since the last is padded
    fitting = [blocks for blocks in product(downs, inners, acrosses) if needed(blocks) <= budget]
    if not fitting:
        needs = f"{size_text(needed((1, 1, 1)))} of L1, and a core has {size_text(max(budget, 0))}"
        raise DoesNotFit(f"a matrix product needs {needs}. {FREE_L1_ADVICE}")
    best = max(fitting, key=lambda blocks: (prod(blocks), min(blocks[0], blocks[2]), blocks[0] * blocks[2]))
    reason = f"the largest that fit L1, for the product `{name}` of {shape_text(tiles)} tiles"
    b.decide("matmul_blocks", shape_text(best), reason)
    return best, needed(best)
