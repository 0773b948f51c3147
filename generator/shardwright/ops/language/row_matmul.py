"""A matrix product of one tile of rows. Every core gets all of the input, and streams its own columns of the weight.

The weight is the one that prefill multiplies by, interleaved in DRAM.
"""

from dataclasses import replace

from shardwright.errors import DoesNotFit
from shardwright.manifest.layer import Activation
from shardwright.ops import matmul
from shardwright.ops.language import cores
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.target.expressions import DRAM, Expression, call, dtype_name
from shardwright.target.hardware import TILE, TILE_BYTES, div_up
from shardwright.target.placement import L1Shards, TensorSpec
from shardwright.target.sizes import FREE_L1_ADVICE, size_text

MAX_DEPTH = 8  # tiles of the inner dim in a block
MAX_SUBBLOCK = 4  # tiles in the float32 destination register
_FUSED = ("silu", "relu")


def multiply(
    b: Builder,
    x: Value,
    operands: matmul.Operands,
    result: TensorSpec,
    name: str,
    *,
    config: str = "matmul_config",
    activation: Activation | None = None,
    pinned: matmul.Blocks | None = None,
    into_l1: bool = False,
) -> Value:
    """As `matmul.multiply`, whose `pinned` blocks are for prefill. `x` may be in L1, cut by width."""
    columns = div_up(result.local[FEATURES], TILE)
    grid = max(cores.COLUMNS, x.spec.l1.grid[0] if x.spec.l1 else 0), b.mesh.matmul_chip.rows
    share = div_up(columns, grid[0] * grid[1])
    shards = _result_shards(b, result, share) if into_l1 else None
    share, result = shards.shard[1] // TILE if shards else share, replace(result, l1=shards)
    depth, width, l1_bytes = _blocks(b, x.spec, operands, result, share)
    where = f"{div_up(columns, share)} cores take {share} of the {columns} tiles of columns each, for `{name}`"
    b.decide("row_blocks", f"{depth}x{width}", f"the largest that fit L1; {where}")

    settings = call(
        "ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig",
        compute_with_storage_grid_size=grid,
        in0_block_w=depth,
        out_subblock_h=1,
        out_subblock_w=max(size for size in _divisors(width) if size <= MAX_SUBBLOCK),
        out_block_h=1,
        out_block_w=width,
        per_core_M=1,
        per_core_N=share,
        fuse_batch=True,
        fused_activation=on_chip.unary(activation) if activation in _FUSED else None,
        mcast_in0=True,
    )
    defaults = compute_defaults(b.context, "matmul")
    options: dict[str, Expression] = {"bias": operands.bias.data} if operands.bias else {}
    if result.dtype != x.spec.dtype:
        options["dtype"] = dtype_name(result.dtype)
    expression = call(
        "ttnn.linear",
        x,
        operands.weight,
        **options,
        program_config=b.constant(config.replace("matmul", "row"), settings),
        memory_config=on_chip.memory_config(b, shards) if shards else DRAM,
        compute_kernel_config=b.compute_config(defaults),
    )
    y = b.emit("matmul", expression, result, name, l1_bytes=l1_bytes)
    return on_chip.activate(b, y, activation, name) if activation and activation not in _FUSED else y


def _result_shards(b: Builder, result: TensorSpec, least_share: int) -> L1Shards | None:
    """Equal shards, unless they would leave most cores idle."""
    even = cores.even_shards(result, b.mesh)
    return even[-1] if even and even[-1].shard[1] <= 2 * least_share * TILE else None


def _blocks(
    b: Builder, x: TensorSpec, operands: matmul.Operands, result: TensorSpec, share: int
) -> tuple[int, int, int]:
    """Tiles of the inner dim and of columns that a core multiplies at a time, and the L1 that this takes."""
    inner = div_up(x.l1.shard[1] if x.l1 else x.local[FEATURES], TILE)
    per_column = TILE_BYTES[result.dtype] + matmul.accumulator_bytes(b)
    per_column += TILE_BYTES[operands.bias.dtype] if operands.bias else 0

    def l1_bytes(depth: int, width: int) -> int:
        return 2 * depth * (TILE_BYTES[x.dtype] + width * TILE_BYTES[operands.weight_dtype]) + width * per_column

    budget = b.mesh.l1_budget // 2  # the rest is for the step's activations
    depths = [depth for depth in _divisors(inner) if depth <= MAX_DEPTH]
    widths = [share] if result.l1 else _divisors(share)
    if not (fitting := [(depth, width) for depth in depths for width in widths if l1_bytes(depth, width) <= budget]):
        needs = f"{size_text(2 * l1_bytes(1, widths[0]))} of L1, and a core has {size_text(max(2 * budget, 0))}"
        raise DoesNotFit(f"a decode step's matrix product needs {needs}. {FREE_L1_ADVICE}")
    depth, width = max(fitting, key=lambda blocks: (blocks[0] * blocks[1], blocks[0]))
    return depth, width, l1_bytes(depth, width)


def _divisors(number: int) -> list[int]:
    return [size for size in range(1, number + 1) if number % size == 0]
