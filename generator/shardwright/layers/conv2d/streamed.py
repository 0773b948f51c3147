"""One chip's convolution as `ttnn.experimental.conv3d` of one frame, which is one program at any size."""

from contextlib import suppress

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.planning import ops
from shardwright.planning.builder import Builder
from shardwright.planning.conv import ConvProblem, dram, plan_conv
from shardwright.planning.conv.streaming import StreamPlan, plan_stream, stream_arguments
from shardwright.planning.expressions import Unpack, call, dict_of
from shardwright.planning.steps import Parameter, Value

CONV2D_PINS = ("slices", "shard_layout", "act_block_h", "act_double_buffer", "weights_double_buffer", "config_tensors")
# It may hold its input and its output in both layouts, so `auto` takes it only where DRAM is ample.
MOST_OF_DRAM = 0.25


def choose_stream(b: Builder, spec: Conv2dSpec, problem: ConvProblem) -> StreamPlan | None:
    """None leaves the convolution to `ttnn.conv2d`."""
    chip, budget = b.mesh.chip, b.mesh.l1_budget
    pinned = [name for name in CONV2D_PINS if getattr(spec, name) != Conv2dSpec.model_fields[name].default]
    if spec.op == "conv3d":
        if pinned:
            raise PlanError(f"`{pinned[0]}` tunes conv2d only. Remove it, or use `op: conv2d`.", pinned[0])
        plan = plan_stream(problem, chip, budget)
        b.decide("op", "conv3d", "pinned in the manifest", pinned=True)
        return plan
    tensors = dram.input_bytes(problem, chip, "row_major") + dram.output_bytes(problem, chip, "row_major")
    if spec.op != "auto" or pinned or tensors > MOST_OF_DRAM * b.mesh.dram_budget:
        return None
    reason = "conv2d would not fit L1"
    with suppress(DoesNotFit):
        sliced = plan_conv(problem, chip, budget)
        if sliced.slice_count == 1:
            return None
        reason = f"one program, where conv2d would take {sliced.programs} for {sliced.slice_count} slices"
    try:
        plan = plan_stream(problem, chip, budget)
    except PlanError:
        return None
    b.decide("op", "conv3d", reason)
    return plan


def stream(
    b: Builder, x: Value, problem: ConvProblem, plan: StreamPlan, weight: Parameter, bias: Parameter | None
) -> Value:
    """The result is row-major."""
    x = ops.to_layout(b, x, "row_major")
    settings = dict_of(stream_arguments(problem, plan, b.compute_config()))
    arguments = b.constant("conv_arguments", settings, comment="As one frame of a conv3d, it needs no slices.")
    make = call("runtime.prepare_conv3d", weight, bias, arguments)
    weights = b.resident("prepared_weights", make, dram_bytes=plan.weight_dram_bytes)

    image = (*problem.output_size, problem.out_channels)
    frame = ops.reshape(b, x, x.spec.per_chip((problem.batch, 1, *x.spec.local[1:])), "frame")
    result = x.spec.per_chip((problem.batch, 1, *image))
    y = b.emit(
        "conv",
        call("ttnn.experimental.conv3d", Unpack(call(weights, frame)), Unpack(arguments), input_tensor=frame),
        result,
        "y",
        flops=problem.flops,
        fidelity=b.compute().fidelity or "hifi4",
        dram_traffic=plan.read_bytes + result.bytes + plan.weight_dram_bytes,
        l1_bytes=plan.l1_bytes,
        scratch_dram_bytes=plan.scratch_dram_bytes,
    )
    return ops.reshape(b, y, x.spec.per_chip((problem.batch, *image)))
