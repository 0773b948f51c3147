"""A matrix product of a few rows, whose time goes into reading the weight.

`minimal_matmul` reads it with one row of cores. Here every core gets all of the input, and reads its own columns.
"""

from collections.abc import Sequence
from math import prod

from shardwright.manifest.layer import Activation
from shardwright.ops import matmul
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call, dtype_name
from shardwright.target.hardware import TILE, TILE_BYTES, div_up
from shardwright.target.placement import TensorSpec

MOST_ROWS = 8  # of tiles. One core sends the input to all, and with more rows they would only wait for it
LEAST_SAVING_SECONDS = 20e-6  # below two launches, the estimate cannot tell the forms apart
_MOST_DEPTH = 8  # tiles of the inner dim in a block
_MOST_SUBBLOCK = 4  # tiles in the float32 destination register


def is_possible(b: Builder, x: TensorSpec, operands: matmul.Operands, result: TensorSpec) -> bool:
    """`x` may have been gathered in bfloat8_b."""
    is_plain = result.dtype == "bfloat16" and "float32" not in (x.dtype, operands.weight_dtype)
    return is_plain and _rows(x) <= MOST_ROWS and _l1_bytes(b, x, operands, result) <= b.mesh.l1_budget


def multiply(
    b: Builder,
    x: Value,
    operands: matmul.Operands,
    result: TensorSpec,
    names: Sequence[str],
    *,
    config: str,
    activation: Activation | None,
) -> list[Value]:
    """`activation(x @ weight + bias)`, with each chip's columns cut into an equal part for each of `names`."""
    share = _share(b, result)
    settings = call(
        "ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig",
        compute_with_storage_grid_size=matmul.core_grid(b.mesh.matmul_chip),
        in0_block_w=_depth(x.spec),
        out_subblock_h=1,
        out_subblock_w=_largest_divisor(share, _MOST_SUBBLOCK),
        per_core_M=_rows(x.spec),
        per_core_N=share,
        fuse_batch=True,
        mcast_in0=True,
    )
    options: dict[str, Expression] = {"bias": operands.bias.data} if operands.bias else {}
    if x.spec.dtype != result.dtype:
        options["dtype"] = dtype_name(result.dtype)
    options["program_config"] = b.constant(config, settings)
    options["compute_kernel_config"] = b.compute_config(compute_defaults(b.context, "matmul"))
    expression, name = call("ttnn.linear", x, operands.weight, **options), "y" if len(names) > 1 else names[0]
    y = b.emit("short_matmul", expression, result, name, l1_bytes=_l1_bytes(b, x.spec, operands, result))
    y = on_chip.activate(b, y, activation, name) if activation else y
    width = result.local[FEATURES] // len(names)
    return [on_chip.cut(b, y, FEATURES, index * width, (index + 1) * width, its) for index, its in enumerate(names)]


def _rows(x: TensorSpec) -> int:
    return prod(x.local[:-2]) * div_up(x.local[-2], TILE)


def _share(b: Builder, result: TensorSpec) -> int:
    return div_up(div_up(result.local[FEATURES], TILE), b.mesh.matmul_chip.cores)


def _depth(x: TensorSpec) -> int:
    return _largest_divisor(div_up(x.local[FEATURES], TILE), _MOST_DEPTH)


def _largest_divisor(number: int, most: int) -> int:
    return max(size for size in range(1, most + 1) if number % size == 0)


def _l1_bytes(b: Builder, x: TensorSpec, operands: matmul.Operands, result: TensorSpec) -> int:
    rows, share, tile = _rows(x), _share(b, result), TILE_BYTES["bfloat16"]
    inputs = 2 * _depth(x) * (rows * TILE_BYTES[x.dtype] + share * TILE_BYTES[operands.weight_dtype])
    return inputs + share * (rows * (tile + matmul.accumulator_bytes(b)) + tile)
