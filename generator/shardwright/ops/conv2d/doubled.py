"""A 3x3 convolution of an image whose pixels were each repeated in a square, computed from the small image.

Each of a square's four outputs reads only 2x2 different pixels. So one 2x2 conv3d gives all four as channels, with
one row and one column to spare, and each of them is then written to its places in the result.
"""

from dataclasses import replace

from shardwright.ops.conv2d.streamed import call_conv3d, require_conv3d
from shardwright.steps import temporaries
from shardwright.steps.builder import Builder
from shardwright.steps.records import Parameter, Value
from shardwright.target.conv import ConvProblem
from shardwright.target.conv.streaming import plan_stream
from shardwright.target.expressions import MESH_DEVICE, Expression, call

SCALE = 2
COPY_L1_BYTES = 128 * 1024  # for the pixels that a slice has under way


def convolve_doubled(
    b: Builder, x: Value, problem: ConvProblem, weight: Parameter, bias: Parameter | None, **halos: Expression
) -> Value:
    """`problem` is the 3x3 convolution of the small image. The result is row-major."""
    require_conv3d(b, problem, "upsample", "folded")
    channels, (height, width) = problem.out_channels, problem.output_size
    problem = replace(problem, kernel_size=(SCALE, SCALE), out_channels=SCALE**2 * channels)
    plan = replace(plan_stream(problem, b.mesh.chip, b.mesh.l1_budget), scratch_dram_bytes=0)
    b.describe("UpsamplingConv")
    make = call("convs.prepare_doubled", MESH_DEVICE, weight, bias, in_block=plan.in_block)
    weights = b.resident("prepared_weights", make, dram_bytes=plan.weight_dram_bytes)
    squares = call_conv3d(b, x, problem, plan, lambda *_: call(weights), halos)

    part = temporaries.placed(b.mesh, squares.spec.per_chip((problem.batch, height, width, channels)), in_l1=True)
    through_l1 = part.l1_bytes + COPY_L1_BYTES <= b.mesh.l1_budget
    part = temporaries.placed(b.mesh, part, in_l1=through_l1)
    return b.emit(
        "interleave",
        call("convs.interleave_squares", b.rename(squares, "squares"), through_l1=through_l1),
        squares.spec.per_chip((problem.batch, SCALE * height, SCALE * width, channels)),
        "y",
        programs=2 * SCALE**2,
        l1_bytes=part.l1_bytes + COPY_L1_BYTES,
        scratch_dram_bytes=part.dram_bytes(b.mesh.chip.arch),
    )
