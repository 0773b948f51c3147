"""One chip's `ttnn.conv2d`: its arguments and the call."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.manifest.layer import Activation, Compute
from shardwright.ops.conv2d.channels import ChannelSplit
from shardwright.ops.conv2d.doubled import convolve_doubled
from shardwright.ops.conv2d.forms import FORMS, Operands, choose_form
from shardwright.ops.conv2d.streamed import convolve_streamed
from shardwright.ops.conv2d.transposed import interleave_phases, repeat_for_phases
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import CHANNELS
from shardwright.steps.records import Parameter, ProgramMemory, Value
from shardwright.target.conv import ConvPins, ConvPlan, ConvProblem, conv_arguments, fuses, plan_conv
from shardwright.target.expressions import DRAM, MESH_DEVICE, Expression, Unpack, call, dict_of, dtype_name
from shardwright.target.hardware import Layout


@dataclass(frozen=True)
class ConvFacts:
    """What one chip convolves, and how."""

    problem: ConvProblem
    plan: ConvPlan | None  # None: it runs without `ttnn.conv2d`


class LocalConv(NamedTuple):
    spec: Conv2dSpec
    split: ChannelSplit
    parameters: tuple[Parameter, Parameter | None]
    activation: Activation | None
    phases: tuple[int, int]  # the strides of a transposed conv
    upsamples: bool


def convolve(
    b: Builder,
    conv: LocalConv,
    x: Value,
    padding: tuple[int, int, int, int],
    halos: Mapping[str, Expression] | None = None,
) -> Value:
    """`x` is what this chip convolves, and `padding` what ttnn is to add. The result is a per-chip temporary.

    With `halos`, which are arguments of conv3d, the padding is read from a buffer.
    """
    spec, split, (weight, bias), activation, phases, upsamples = conv
    problem, count = _problem(b, spec, x, split, padding), prod(phases)
    if count > 1:
        needs_tiles = split.form == "in" or problem.dtype == "bfloat8_b"
        layout: Layout = "tile" if needs_tiles else "row_major"
        problem = replace(problem, out_channels=count * problem.out_channels, output_layout=layout)
    if count > 1 and problem.groups > 1:
        x = repeat_for_phases(b, x, count)
        problem = replace(
            problem, in_channels=x.spec.local[CHANNELS], groups=count * problem.groups, input_layout="row_major"
        )
    fused = None
    if halos or upsamples:
        why = "it alone takes a halo buffer" if halos else "the folded upsampling is planned for it alone"
        b.decide("op", "conv3d", why, pinned=spec.op == "conv3d")
        b.note(ConvFacts(problem, None))
        y = (convolve_doubled if upsamples else convolve_streamed)(b, x, problem, weight, bias, **halos or {})
    elif (form := choose_form(b, spec, _pins(spec), Operands(x, problem, weight, bias))) in FORMS:
        b.note(ConvFacts(problem, None))
        y = FORMS[form](b, x, problem, weight, bias)
    else:
        fused = activation if activation and fuses(problem, activation) else None
        y = _conv2d(b, x, problem, _pins(spec), weight, bias, fused)
    y = on_chip.activate(b, y, activation) if activation and not fused else y
    return interleave_phases(b, y, *phases) if count > 1 else y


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

    settings = conv_arguments(problem, plan, b.compute_config(_compute_defaults(b)), activation)
    arguments = b.constant("conv_arguments", dict_of(settings), comment=_summary(plan))
    zeros: dict[str, Expression] = {"zero_bias": True} if plan.zero_bias else {}
    weights = b.resident(
        "prepared_weights",
        call("runtime.prepare_conv", weight, bias, arguments, **_other_dtype(x, problem), **zeros),
        dram_bytes=plan.weight_dram_bytes,
        comment=reasons.get("zero_bias"),
    )
    program = (problem, plan, activation, b.compute(_compute_defaults(b)))
    b.hold(ProgramMemory(program, plan.config_dram_bytes, plan.l1_small_bytes))
    y = _call(b, x, problem, plan, Unpack(call(weights, x)), Unpack(arguments))

    shape = (problem.batch, *problem.output_size, problem.out_channels)
    if plan.untilize_result:
        y = on_chip.to_layout(b, y, "row_major", comment=f"An image {shape[2]} wide is no view of these tiles.")
    return on_chip.reshape(b, y, replace(y.spec, shape=shape, padded=shape))


def _compute_defaults(b: Builder) -> Compute:
    """Unless the packer keeps them, partial sums are rounded to the result's dtype after each block of the input."""
    defaults = compute_defaults(b.context, "conv")
    return defaults.model_copy(update={"packer_accumulation": True}) if b.context.dtype == "bfloat8_b" else defaults


def _other_dtype(x: Value, problem: ConvProblem) -> dict[str, Expression]:
    """Without one, the result has the input's."""
    return {} if x.spec.dtype == problem.dtype else {"dtype": dtype_name(problem.dtype)}


def _call(b: Builder, x: Value, problem: ConvProblem, plan: ConvPlan, *arguments: Expression) -> Value:
    """The result is flat: a row for each pixel."""
    pixels = problem.batch * prod(problem.output_size)
    flat = b.context.whole((1, 1, pixels, problem.out_channels), plan.output_layout)
    keywords: dict[str, Expression] = {"input_tensor": x, "device": MESH_DEVICE, **_other_dtype(x, problem)}
    if plan.output_in_l1:
        keywords["memory_config"] = DRAM
    return b.emit(
        "conv",
        call("ttnn.conv2d", *arguments, **keywords),
        flat,
        "y",
        programs=plan.programs,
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
    chips, compute = b.context.chips(CHANNELS), b.compute(_compute_defaults(b))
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
