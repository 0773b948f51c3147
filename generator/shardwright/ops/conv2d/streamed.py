"""One chip's convolution as `ttnn.experimental.conv3d` of one frame, which is one program at any size."""

from collections.abc import Callable, Mapping

from shardwright.errors import PlanError
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.records import Parameter, Value
from shardwright.target.conv import ConvProblem
from shardwright.target.conv.streaming import StreamPlan, plan_stream, stream_arguments, unmet_need
from shardwright.target.expressions import Expression, Unpack, call, dict_of


def convolve_streamed(
    b: Builder, x: Value, problem: ConvProblem, weight: Parameter, bias: Parameter | None, **halos: Expression
) -> Value:
    """The result is row-major."""
    if halos:
        require_conv3d(b, problem, "halo", "buffer")
    plan = plan_stream(problem, b.mesh.chip, b.mesh.l1_budget)
    b.describe("StreamedConv")

    def weights(frame: Value, arguments: Expression) -> Expression:
        make = call("runtime.prepare_conv3d", weight, bias, arguments)
        return call(b.resident("prepared_weights", make, dram_bytes=plan.weight_dram_bytes), frame)

    y = call_conv3d(b, x, problem, plan, weights, halos)
    return on_chip.reshape(b, y, y.spec.per_chip((problem.batch, *y.spec.local[2:])))


def require_conv3d(b: Builder, problem: ConvProblem, pin: str, value: str) -> None:
    """For a form that conv3d alone has. No `op` would help, so the error is at the form's own pin."""
    if need := unmet_need(problem, b.mesh.chip):
        raise PlanError(f"`{pin}: {value}` runs as conv3d, which is planned only with {need}. Leave it out.", pin)


def call_conv3d(
    b: Builder,
    x: Value,
    problem: ConvProblem,
    plan: StreamPlan,
    weights: Callable[[Value, Expression], Expression],
    halos: Mapping[str, Expression],
) -> Value:
    """`weights` gives the keywords of the weight and the bias, from the input and the other arguments.

    The result is one frame.
    """
    x = on_chip.to_layout(b, x, "row_major")
    settings = dict_of(stream_arguments(problem, plan, b.compute_config(compute_defaults(b.context, "conv"))))
    arguments = b.constant("conv_arguments", settings, comment="As one frame of a conv3d, it needs no slices.")
    image = (*problem.output_size, problem.out_channels)
    frame = on_chip.reshape(b, x, x.spec.per_chip((problem.batch, 1, *x.spec.local[1:])), "frame")
    result = x.spec.per_chip((problem.batch, 1, *image))
    return b.emit(
        "conv",
        call(
            "ttnn.experimental.conv3d",
            Unpack(weights(frame, arguments)),
            Unpack(arguments),
            input_tensor=frame,
            **halos,
        ),
        result,
        "y",
        l1_bytes=plan.l1_bytes,
        scratch_dram_bytes=plan.scratch_dram_bytes,
    )
