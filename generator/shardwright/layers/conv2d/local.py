"""One chip's `ttnn.conv2d`: its weights, its arguments and the call."""

from dataclasses import dataclass, replace
from math import prod

from shardwright.hardware import TILE, DType, Layout, round_up
from shardwright.layers.conv2d.channels import ChannelSplit
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.planning import ops
from shardwright.planning.builder import Builder
from shardwright.planning.context import CHANNELS
from shardwright.planning.conv import ConvPins, ConvPlan, ConvProblem, conv_arguments, plan_conv
from shardwright.planning.expressions import DRAM, MESH_DEVICE, Expression, Unpack, call, dtype_name, layout_name
from shardwright.planning.placement import Shape
from shardwright.planning.steps import Parameter, Value


@dataclass(frozen=True)
class ConvFacts:
    """What one chip convolves, and how."""

    problem: ConvProblem
    plan: ConvPlan


def convolve(
    b: Builder, spec: Conv2dSpec, x: Value, split: ChannelSplit, in_channels: int, padding: tuple[int, int, int, int]
) -> Value:
    """`x` is what this chip convolves, and `padding` what ttnn is to add. The result is a per-chip temporary."""
    problem = _problem(b, spec, x, split, padding)
    plan = plan_conv(problem, b.mesh.chip, b.mesh.l1_budget, _pins(spec))
    b.decisions += plan.decisions
    b.facts.append(ConvFacts(problem, plan))
    if plan.input_dtype != x.spec.dtype and plan.input_layout == "tile":
        x = ops.typecast(b, ops.to_layout(b, x, "tile"), plan.input_dtype)
    x = ops.to_layout(b, x, plan.input_layout)

    weight, bias = _parameters(b, spec, split, in_channels)
    reasons = (
        f"{d.name}: {d.value}. {d.reason[:1].upper()}{d.reason[1:]}."
        for d in plan.decisions
        if d.name.startswith("slices")
    )
    settings = call("dict", **conv_arguments(problem, plan, b.compute_config()))
    arguments = b.constant("conv_arguments", settings, comment=" ".join(reasons) or None)
    dtype = dtype_name(problem.dtype)
    formats = {
        "input_layout": layout_name(plan.input_layout),
        "input_dtype": dtype_name(x.spec.dtype),
        "output_dtype": dtype,
    }
    weights = b.resident(
        "prepared_weights",
        call("runtime.prepare_conv", MESH_DEVICE, weight, bias, arguments, **formats),
        dram_bytes=plan.weight_dram_bytes + plan.config_dram_bytes,
        l1_small_bytes=plan.l1_small_bytes,
    )

    height, width = problem.output_size
    shape = (problem.batch, height, width, problem.out_channels)
    flat = b.context.whole((1, 1, prod(shape[:3]), shape[3]), plan.output_layout)
    to_dram: dict[str, Expression] = {"memory_config": DRAM} if plan.output_in_l1 else {}
    # ttnn computes a grouped conv as a dense one, with zeros between the groups.
    flops = (
        2 * flat.shape[2] * prod(round_up(c, TILE) for c in (problem.in_channels, shape[3])) * prod(spec.kernel_size)
    )
    y = b.emit(
        "conv",
        call(
            "ttnn.conv2d",
            Unpack(call(weights)),
            Unpack(arguments),
            input_tensor=x,
            device=MESH_DEVICE,
            dtype=dtype,
            **to_dram,
        ),
        flat,
        "y",
        programs=plan.programs,
        flops=flops,
        fidelity=b.compute().fidelity or "hifi4",
        dram_traffic=x.spec.bytes + flat.bytes + plan.slice_count * plan.weight_dram_bytes,
        l1_bytes=plan.l1_bytes,
        scratch_dram_bytes=plan.scratch_dram_bytes,
    )
    if plan.untilize_result:
        y = ops.to_layout(b, y, "row_major", comment=f"An image {width} wide is no view of these tiles.")
    return ops.reshape(b, y, replace(y.spec, shape=shape, padded=shape))


def _problem(
    b: Builder, spec: Conv2dSpec, x: Value, split: ChannelSplit, padding: tuple[int, int, int, int]
) -> ConvProblem:
    chips, compute = b.context.chips(CHANNELS), b.compute()
    is_tiled = split.form == "in" or b.context.dtype == "bfloat8_b"
    output_layout: Layout = "tile" if is_tiled else b.context.next_layout or "tile"
    batch, height, width, in_channels = x.spec.local
    return ConvProblem(
        batch,
        height,
        width,
        in_channels,
        split.out_channels // (chips if split.form in ("out", "groups") else 1),
        spec.kernel_size,
        spec.stride,
        padding,
        spec.dilation,
        groups=split.groups // (chips if split.form == "groups" else 1),
        bias=spec.bias,
        dtype=b.context.dtype,
        weight_dtype=b.context.weight_dtype,
        input_layout=x.spec.layout,
        output_layout=output_layout,
        fp32_accumulation=bool(compute.fp32_accumulation),
        packer_accumulation=bool(compute.packer_accumulation),
        config_tensors_in_dram=spec.config_tensors != "l1_small",
    )


def _pins(spec: Conv2dSpec) -> ConvPins:
    pins = ConvPins(
        shard_layout=spec.shard_layout,
        act_block_h=spec.act_block_h,
        act_double_buffer=spec.act_double_buffer,
        weights_double_buffer=spec.weights_double_buffer,
    )
    if spec.slices == "ttnn":
        return replace(pins, ttnn_slices=True)
    return replace(pins, slice_count=spec.slices.count, slice_direction=spec.slices.direction)


def _parameters(
    b: Builder, spec: Conv2dSpec, split: ChannelSplit, in_channels: int
) -> tuple[Parameter, Parameter | None]:
    """They stay on the host, because ttnn lays them out anew for each input shape."""
    axes = () if split.form == "none" else b.context.axes(CHANNELS)
    dtype: DType = "bfloat16" if b.context.weight_dtype == "bfloat16" else "float32"

    def parameter(name: str, value: Expression, shape: Shape, dim: int, comment: str | None = None) -> Parameter:
        return b.parameter(
            name, value, shape, split={dim: axes}, dtype=dtype, layout="row_major", on_host=True, comment=comment
        )

    source = b.checkpoint_tensor("weight", (spec.out_channels, in_channels // spec.groups, *spec.kernel_size))
    shape = (split.out_channels, split.in_channels // split.groups, *spec.kernel_size)
    value = source if shape == source.shape else call("runtime.pad_to", source, shape)
    weight = parameter("weight", value, shape, 1 if split.form == "in" else 0)
    if not spec.bias:
        return weight, None
    is_summed = split.form == "in"
    shape = (1, 1, 1, split.out_channels * (b.context.chips(CHANNELS) if is_summed else 1))
    value = call("runtime.pad_to", b.checkpoint_tensor("bias", (spec.out_channels,)), shape)
    comment = (
        "Only the first chip's share is not zero, so the sum over chips adds the bias once." if is_summed else None
    )
    return weight, parameter("bias", value, shape, 3, comment)
