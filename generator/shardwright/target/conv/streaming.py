"""Plans a convolution as `ttnn.experimental.conv3d` of one frame.

That streams blocks of pixels from DRAM to DRAM, so it is one program at any size, and needs no slices.
"""

from dataclasses import dataclass
from math import prod

from shardwright.errors import DoesNotFit, PlanError
from shardwright.target.conv import dram
from shardwright.target.conv.records import ConvProblem
from shardwright.target.conv.refusals import l1_shortfall
from shardwright.target.expressions import MESH_DEVICE, Attribute, Expression, call, dtype_name
from shardwright.target.hardware import TILE, TILE_BYTES, VALUE_BYTES, Chip

# Largest first. ttnn needs a block's rows of tiles to divide into sub-blocks, which a power of two always does.
PIXEL_BLOCKS = ((8, 16), (8, 8), (4, 8))
CHANNEL_BLOCKS = (128, 96, 64, 32)
VALUE, WHOLE_TILE = VALUE_BYTES["bfloat16"], TILE_BYTES["bfloat16"]


@dataclass(frozen=True)
class StreamPlan:
    pixel_block: tuple[int, int]  # height, width
    in_block: int  # channels
    out_block: int
    l1_bytes: int
    weight_dram_bytes: int
    scratch_dram_bytes: int  # beyond the result, while the first call prepares the weights


def _unmet_need(problem: ConvProblem, chip: Chip) -> str | None:
    top, bottom, left, right = problem.padding
    if (problem.dtype, problem.weight_dtype) != ("bfloat16", "bfloat16"):
        return "bfloat16 activations and weights"
    if (problem.stride, problem.dilation, problem.groups) != ((1, 1), (1, 1), 1):
        return "a stride, a dilation and groups of 1"
    if (top, left) != (bottom, right):
        return "equal padding on opposite sides"
    if problem.in_channels % TILE or problem.out_channels % TILE:
        return f"multiples of {TILE} input and output channels on each chip"
    if problem.in_channels // _channel_block(problem.in_channels, CHANNEL_BLOCKS[0]) > chip.cores:
        return "a core for each block of input channels"
    return None


def plan_stream(problem: ConvProblem, chip: Chip, l1_budget: int) -> StreamPlan:
    if need := _unmet_need(problem, chip):
        raise PlanError(f"conv3d is planned only with {need}. Use `op: auto` or `op: conv2d`.", "op")
    least = 0
    for limit in CHANNEL_BLOCKS:
        blocks = _channel_block(problem.in_channels, limit), _channel_block(problem.out_channels, limit)
        if problem.in_channels // blocks[0] > chip.cores:
            break
        for pixels in PIXEL_BLOCKS:
            if (least := _l1_bytes(problem, pixels, *blocks)) <= l1_budget:
                return _as_plan(problem, chip, pixels, *blocks)
    raise DoesNotFit(
        f"conv3d does not fit: {l1_shortfall(least, l1_budget)}. Use `op: auto` or `op: conv2d`, or lower l1_reserve.",
        "op",
    )


def stream_arguments(problem: ConvProblem, plan: StreamPlan, compute_config: Expression) -> dict[str, Expression]:
    config = call(
        "ttnn.Conv3dConfig",
        H_out_block=plan.pixel_block[0],
        W_out_block=plan.pixel_block[1],
        C_in_block=plan.in_block,
        C_out_block=plan.out_block,
        compute_with_storage_grid_size=call(Attribute(MESH_DEVICE, "compute_with_storage_grid_size")),
    )
    return {
        "output_channels": problem.out_channels,
        "kernel_size": (1, *problem.kernel_size),
        "padding": (0, problem.padding[0], problem.padding[2]),
        "dtype": dtype_name(problem.dtype),
        "config": config,
        "compute_kernel_config": compute_config,
    }


def _as_plan(problem: ConvProblem, chip: Chip, pixels: tuple[int, int], in_block: int, out_block: int) -> StreamPlan:
    rows = prod(problem.kernel_size) * problem.in_channels
    weights = dram.weight_bytes(problem, chip, rows // TILE, problem.out_channels // TILE)
    # ttnn uploads the raw weights and permutes them twice.
    matrix = dram.tensor_bytes(chip, 1, rows, problem.out_channels, "bfloat16", "row_major")
    preparing = dram.raw_weight_bytes(problem, chip) + 2 * matrix
    scratch = max(0, preparing - weights - dram.output_bytes(problem, chip, "row_major"))
    l1_bytes = _l1_bytes(problem, pixels, in_block, out_block)
    return StreamPlan(pixels, in_block, out_block, l1_bytes, weights, scratch)


def _channel_block(channels: int, limit: int) -> int:
    return next(block for block in CHANNEL_BLOCKS if block <= limit and channels % block == 0)


def _window(problem: ConvProblem, pixels: tuple[int, int]) -> int:
    """The input pixels that a block of outputs reads."""
    return prod(size + kernel - 1 for size, kernel in zip(pixels, problem.kernel_size, strict=True))


def _l1_bytes(problem: ConvProblem, pixels: tuple[int, int], in_block: int, out_block: int) -> int:
    down, deep, across = prod(pixels) // TILE, prod(problem.kernel_size) * in_block // TILE, out_block // TILE
    rows_at_once = min(down, (4 if problem.fp32_accumulation else 8) // across)
    patches = (1 + rows_at_once) * deep  # one row of tiles as it is read, and those that are tilized
    tiles = patches + (deep + problem.bias) * across + down * across
    if in_block == problem.in_channels:
        sums = down * across * WHOLE_TILE
    else:  # cores that hold other input channels send their sums
        sums = 2 * down * across * TILE_BYTES["float32" if problem.fp32_accumulation else "bfloat16"] + WHOLE_TILE
    windows = 2 * _window(problem, pixels) * in_block * VALUE  # ttnn adds up to a second one for some shapes
    return tiles * WHOLE_TILE + sums + windows
