"""One chip's `ttnn.conv2d`: its weights, its arguments and the call."""

from dataclasses import dataclass, replace
from math import prod

from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.manifest.layer import Activation
from shardwright.ops.conv2d.channels import ChannelSplit
from shardwright.ops.conv2d.forms import FORMS, Operands, choose_form
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS
from shardwright.steps.records import CheckpointTensor, Parameter, ProgramMemory, Value
from shardwright.target.conv import ConvPins, ConvPlan, ConvProblem, conv_arguments, fuses, plan_conv
from shardwright.target.expressions import DRAM, MESH_DEVICE, Attribute, Expression, Unpack, call, dict_of, dtype_name
from shardwright.target.hardware import DType, Layout
from shardwright.target.placement import Shape


@dataclass(frozen=True)
class ConvFacts:
    """What one chip convolves, and how."""

    problem: ConvProblem
    plan: ConvPlan | None  # None: it runs without `ttnn.conv2d`


def convolve(
    b: Builder,
    spec: Conv2dSpec,
    x: Value,
    split: ChannelSplit,
    in_channels: int,
    padding: tuple[int, int, int, int],
    activation: Activation | None = None,
) -> Value:
    """`x` is what this chip convolves, and `padding` what ttnn is to add. The result is a per-chip temporary."""
    problem = _problem(b, spec, x, split, padding)
    weight, bias = _parameters(b, spec, split, in_channels)
    fused = None
    if (form := choose_form(b, spec, _pins(spec), Operands(x, problem, weight, bias))) in FORMS:
        b.note(ConvFacts(problem, None))
        y = FORMS[form](b, x, problem, weight, bias)
    else:
        fused = activation if activation and fuses(problem, activation) else None
        y = _conv2d(b, x, problem, _pins(spec), weight, bias, fused)
    return on_chip.activate(b, y, activation) if activation and not fused else y


def _conv2d(
    b: Builder,
    x: Value,
    problem: ConvProblem,
    pins: ConvPins,
    weight: Parameter,
    bias: Parameter | None,
    activation: Activation | None,
) -> Value:
    plan = plan_conv(problem, b.mesh.chip, b.mesh.l1_budget, pins)
    b.record(*plan.decisions)
    b.note(ConvFacts(problem, plan))
    reasons = {decision.name: _sentence(decision.reason) for decision in plan.decisions}
    x = on_chip.to_layout(b, x, plan.input_layout, comment=reasons.get("conv_input_layout"))
    if plan.input_layout == "tile":
        x = on_chip.typecast(b, x, plan.input_dtype)

    settings = conv_arguments(problem, plan, b.compute_config(), activation)
    arguments = b.constant("conv_arguments", dict_of(settings), comment=_summary(plan))
    zeros: dict[str, Expression] = {"zero_bias": True} if plan.zero_bias else {}
    weights = b.resident(
        "prepared_weights",
        call("runtime.prepare_conv", weight, bias, arguments, dtype=dtype_name(problem.dtype), **zeros),
        dram_bytes=plan.weight_dram_bytes,
        comment=reasons.get("zero_bias"),
    )
    program = (problem, plan, activation, b.compute())
    b.hold(ProgramMemory(program, plan.config_dram_bytes, plan.l1_small_bytes))
    y = _call(b, x, problem, plan, Unpack(call(weights, x)), Unpack(arguments))

    shape = (problem.batch, *problem.output_size, problem.out_channels)
    if plan.untilize_result:
        y = on_chip.to_layout(b, y, "row_major", comment=f"An image {shape[2]} wide is no view of these tiles.")
    return on_chip.reshape(b, y, replace(y.spec, shape=shape, padded=shape))


def _call(b: Builder, x: Value, problem: ConvProblem, plan: ConvPlan, *arguments: Expression) -> Value:
    """The result is flat: a row for each pixel."""
    pixels = problem.batch * prod(problem.output_size)
    flat = b.context.whole((1, 1, pixels, problem.out_channels), plan.output_layout)
    keywords: dict[str, Expression] = {"input_tensor": x, "device": MESH_DEVICE, "dtype": dtype_name(problem.dtype)}
    if plan.output_in_l1:
        keywords["memory_config"] = DRAM
    return b.emit(
        "conv",
        call("ttnn.conv2d", *arguments, **keywords),
        flat,
        "y",
        programs=plan.programs,
        flops=problem.flops,
        fidelity=b.compute().fidelity or "hifi4",
        dram_traffic=x.spec.bytes + flat.bytes + plan.slice_count * plan.weight_dram_bytes,
        l1_bytes=plan.l1_bytes,
        scratch_dram_bytes=plan.scratch_dram_bytes,
    )


def _summary(plan: ConvPlan) -> str:
    """The first decision is the slicing."""
    sliced = plan.slicing in ("width", "height")
    reason = plan.decisions[0].reason
    return _sentence(f"{plan.slice_count} slices by {plan.slicing}, {reason}" if sliced else reason)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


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
    chips, comment = b.context.chips(CHANNELS), None
    if split.kept:
        value = _in_whole_tiles(source, shape, chips, split.kept)
        comment = f"Each chip's {split.kept} output channels are padded to whole tiles, for the reduce-scatter."
    else:
        value = source if shape == source.shape else call("runtime.pad_to", source, shape)
    weight = parameter("weight", value, shape, 1 if split.form == "in" else 0, comment)
    if not spec.bias:
        return weight, None
    is_summed = split.form == "in"
    shape = (1, 1, 1, split.out_channels * (chips if is_summed else 1))
    source = b.checkpoint_tensor("bias", (spec.out_channels,))
    value = _in_whole_tiles(source, (split.out_channels,), chips, split.kept) if split.kept else source
    value = call("runtime.pad_to", value, shape)
    comment = (
        "Only the first chip's share is not zero, so the sum over chips adds the bias once." if is_summed else None
    )
    return weight, parameter("bias", value, shape, 3, comment)


def _in_whole_tiles(source: CheckpointTensor, shape: Shape, chips: int, share: int) -> Expression:
    """Pads to `shape`, with the filler of the leading dim after each chip's `share`, and not all at the end."""
    even = (chips * share, *source.shape[1:])
    value = source if even == source.shape else call("runtime.pad_to", source, even)
    shares = call(Attribute(value, "unflatten"), 0, (chips, share))
    padded = call("runtime.pad_to", shares, (chips, shape[0] // chips, *shape[1:]))
    return call(Attribute(padded, "flatten"), 0, 1)
