"""Plans a convolution as `ttnn.experimental.conv3d` of one frame.

That streams blocks of pixels from DRAM to DRAM, so it is one program at any size, and needs no slices.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from shardwright.errors import DoesNotFit, PlanError
from shardwright.target.conv import dram, volumes
from shardwright.target.conv.l1 import BURST_BYTES
from shardwright.target.conv.records import ConvProblem
from shardwright.target.conv.refusals import l1_shortfall
from shardwright.target.costs import convs
from shardwright.target.costs.cost import Arithmetic
from shardwright.target.expressions import MESH_DEVICE, Attribute, Expression, call, dtype_name
from shardwright.target.hardware import TILE, VALUE_BYTES, Chip, div_up

# The most input and output channels of a block, best first. Tenstorrent's tuned blocks have the first. The estimate
# cannot choose these, since it has no price for the sums that cores with other input channels send.
CHANNEL_LIMITS = ((256, 128), (128, 128), (96, 96), (64, 64), (32, 32))
PIXEL_TILES = (2, 4, 3, 1)  # in a block. Their tuned ones have two, so another must be clearly faster
CLEAR_GAIN = 0.02
# ttnn leaves so much of L1 alone. If a block's window then has no room, it reads each patch apart, and ignores halos.
KERNEL_RESERVE_BYTES = 200 * 1024


@dataclass(frozen=True)
class StreamPlan:
    pixel_block: tuple[int, int]  # height, width
    in_block: int  # channels
    out_block: int
    l1_bytes: int
    weight_dram_bytes: int
    scratch_dram_bytes: int  # beyond the result, while the first call prepares the weights


def unmet_need(problem: ConvProblem, chip: Chip) -> str | None:
    top, bottom, left, right = problem.padding
    if (problem.dtype, problem.weight_dtype) != ("bfloat16", "bfloat16"):
        return "bfloat16 activations and weights"
    if (problem.stride, problem.dilation, problem.groups) != ((1, 1), (1, 1), 1):
        return "a stride, a dilation and groups of 1"
    if (top, left) != (bottom, right):
        return "equal padding on opposite sides"
    if problem.in_channels % TILE or problem.out_channels % TILE:
        return f"multiples of {TILE} input and output channels on each chip"
    if problem.in_channels // _channel_block(problem.in_channels, CHANNEL_LIMITS[0][0]) > chip.cores:
        return "a core for each block of input channels"
    return None


@lru_cache(maxsize=1 << 10)
def plan_stream(problem: ConvProblem, chip: Chip, l1_budget: int) -> StreamPlan:
    if need := unmet_need(problem, chip):
        raise PlanError(f"conv3d is planned only with {need}. Use `op: auto` or `op: conv2d`.", "op")
    conv, least = _filter(problem), 0
    l1_budget = min(l1_budget, chip.arch.l1_bytes - KERNEL_RESERVE_BYTES)
    for most_in, most_out in CHANNEL_LIMITS:
        channels = _channel_block(problem.in_channels, most_in), _channel_block(problem.out_channels, most_out)
        if problem.in_channels // channels[0] > chip.cores:
            break
        if problem.kernel_size[1] * channels[0] * VALUE_BYTES[problem.dtype] > BURST_BYTES[chip.arch.name]:
            continue
        least = min(_l1_bytes_by_blocks(conv, *channels).values())
        if least <= l1_budget:
            blocks = _fastest(conv, problem.batch, problem.output_size, channels, chip, l1_budget)
            return _as_plan(problem, chip, blocks, volumes.l1_bytes(conv, blocks))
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


def _as_plan(problem: ConvProblem, chip: Chip, blocks: volumes.Blocks, l1_bytes: int) -> StreamPlan:
    rows = prod(problem.kernel_size) * problem.in_channels
    weights = dram.weight_bytes(problem, chip, rows // TILE, problem.out_channels // TILE)
    # ttnn uploads the raw weights and permutes them twice.
    matrix = dram.tensor_bytes(chip, 1, rows, problem.out_channels, "bfloat16", "row_major")
    preparing = dram.raw_weight_bytes(problem, chip) + 2 * matrix
    scratch = max(0, preparing - weights - dram.output_bytes(problem, chip, "row_major"))
    _, height, width = blocks.pixels
    return StreamPlan((height, width), blocks.in_channels, blocks.out_channels, l1_bytes, weights, scratch)


def _channel_block(channels: int, limit: int) -> int:
    return next(block for block in range(limit, 0, -TILE) if channels % block == 0)


def _pixel_blocks() -> Iterator[volumes.Triple]:
    """Of each size the squarest first, since their halos are the smallest."""
    for tiles in PIXEL_TILES:
        pixels = tiles * TILE
        for height in sorted(range(1, TILE + 1), key=lambda height: (pixels % height, height + pixels // height)):
            if div_up(height * (pixels // height), TILE) == tiles:
                yield 1, height, pixels // height


def _filter(problem: ConvProblem) -> volumes.Filter:
    channels, kernel = (problem.in_channels, problem.out_channels), (1, *problem.kernel_size)
    return volumes.Filter(*channels, kernel, bias=problem.bias, fp32_accumulation=problem.fp32_accumulation)


@lru_cache(maxsize=1 << 10)
def _l1_bytes_by_blocks(conv: volumes.Filter, in_block: int, out_block: int) -> dict[volumes.Blocks, int]:
    options = (volumes.Blocks(pixels, in_block, out_block) for pixels in _pixel_blocks())
    return {its: volumes.l1_bytes(conv, its) for its in options if volumes.divides_into_subblocks(conv, its)}


@lru_cache(maxsize=1 << 10)
def _fastest(
    conv: volumes.Filter, batch: int, size: tuple[int, int], channels: tuple[int, int], chip: Chip, l1_budget: int
) -> volumes.Blocks:
    """The first that no other clearly beats. Problems that differ only in layouts or halos share the search."""

    def seconds(blocks: volumes.Blocks) -> float:
        volume = convs.Volume((1, *size), conv.in_channels, conv.out_channels, conv.kernel, *blocks, batch=batch)
        return convs.conv3d(chip, volume, Arithmetic("hifi2")).seconds

    times = {its: seconds(its) for its, needed in _l1_bytes_by_blocks(conv, *channels).items() if needed <= l1_budget}
    enough = min(times.values()) * (1 + CLEAR_GAIN)
    return next(blocks for blocks, time in times.items() if time <= enough)
