"""Plans a 1x1 convolution, which ttnn runs as one matmul from DRAM to DRAM, whatever its size."""

from shardwright.errors import DoesNotFit
from shardwright.target.conv import dram
from shardwright.target.conv.reasons import RAGGED_INPUT
from shardwright.target.conv.records import ConvPlan, ConvProblem
from shardwright.target.conv.refusals import l1_shortfall
from shardwright.target.decisions import decide
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, Layout, div_up

INNER_TILES = 2  # the depth of a block


def plan_matmul(problem: ConvProblem, chip: Chip, budget: int) -> ConvPlan:
    ragged = dram.has_ragged_input(problem)
    layout: Layout = "row_major" if ragged else "tile"
    dtype = dram.stored_dtype(problem.dtype, layout)
    pixels, across = problem.batch * problem.height * problem.width, div_up(problem.out_channels, TILE)
    least = _buffers(problem, 1, 1)
    if least > budget:
        raise DoesNotFit(
            f"a 1x1 convolution does not fit: {l1_shortfall(least, budget)}. Lower l1_reserve or l1_small_size."
        )
    decisions = [decide("slices.count", 1, "a 1x1 convolution is one matmul, which streams from DRAM")]
    if ragged and problem.input_layout == "tile":
        decisions.append(decide("conv_input_layout", layout, RAGGED_INPUT))
    return ConvPlan(
        slicing="l1_full",
        slice_count=1,
        shard_layout=None,
        act_block_h=0,
        act_double_buffer=False,
        weights_double_buffer=False,
        input_layout=layout,
        input_dtype=dtype,
        output_layout="tile",
        output_in_l1=False,
        programs=1 + ragged,
        # ttnn shrinks a core's block until it fits the L1 that is free.
        l1_bytes=min(budget, _buffers(problem, div_up(pixels, TILE * chip.rows), across)),
        l1_small_bytes=0,
        config_dram_bytes=0,
        weight_dram_bytes=dram.weight_bytes(problem, chip, div_up(problem.in_channels, TILE), across),
        scratch_dram_bytes=dram.tensor_bytes(chip, 1, pixels, problem.in_channels, dtype, "tile") if ragged else 0,
        decisions=tuple(decisions),
        untilize_result=ragged,
    )


def _buffers(problem: ConvProblem, down: int, across: int) -> int:
    """For a block of so many tiles: both inputs twice over, the bias, the partial sums and the output."""
    value, weight = TILE_BYTES[dram.stored_dtype(problem.dtype, "row_major")], TILE_BYTES[problem.weight_dtype]
    inputs = 2 * INNER_TILES * (down * value + across * weight) + across * weight
    return inputs + down * across * (value + TILE_BYTES["float32"])
