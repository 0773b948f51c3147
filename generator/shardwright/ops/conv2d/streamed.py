"""One chip's convolution as `ttnn.experimental.conv3d` of one frame, which is one program at any size."""

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.records import Parameter, Value
from shardwright.target.conv import ConvProblem
from shardwright.target.conv.streaming import plan_stream, stream_arguments
from shardwright.target.expressions import Unpack, call, dict_of


def convolve_streamed(b: Builder, x: Value, problem: ConvProblem, weight: Parameter, bias: Parameter | None) -> Value:
    """The result is row-major."""
    plan = plan_stream(problem, b.mesh.chip, b.mesh.l1_budget)
    b.describe("StreamedConv")
    x = on_chip.to_layout(b, x, "row_major")
    settings = dict_of(stream_arguments(problem, plan, b.compute_config(compute_defaults(b.context, "conv"))))
    arguments = b.constant("conv_arguments", settings, comment="As one frame of a conv3d, it needs no slices.")
    make = call("runtime.prepare_conv3d", weight, bias, arguments)
    weights = b.resident("prepared_weights", make, dram_bytes=plan.weight_dram_bytes)

    image = (*problem.output_size, problem.out_channels)
    frame = on_chip.reshape(b, x, x.spec.per_chip((problem.batch, 1, *x.spec.local[1:])), "frame")
    result = x.spec.per_chip((problem.batch, 1, *image))
    y = b.emit(
        "conv",
        call("ttnn.experimental.conv3d", Unpack(call(weights, frame)), Unpack(arguments), input_tensor=frame),
        result,
        "y",
        l1_bytes=plan.l1_bytes,
        scratch_dram_bytes=plan.scratch_dram_bytes,
    )
    return on_chip.reshape(b, y, x.spec.per_chip((problem.batch, *image)))
