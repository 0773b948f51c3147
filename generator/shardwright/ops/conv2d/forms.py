"""Chooses the ttnn ops that compute one chip's convolution, where `ttnn.conv2d` is not the best or cannot."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.ops.conv2d.elementwise import convolve_elementwise
from shardwright.ops.conv2d.streamed import convolve_streamed
from shardwright.ops.conv2d.unfolded import convolve_unfolded, goes_by_strides
from shardwright.steps.builder import Builder
from shardwright.steps.records import Parameter, Value
from shardwright.steps.trials import tried
from shardwright.target.conv import ConvPins, ConvPlan, ConvProblem, dram, plan_conv
from shardwright.target.hardware import TILE, div_up
from shardwright.target.sizes import MIB, size_text

FORMS: dict[str, Callable[[Builder, Value, ConvProblem, Parameter, Parameter | None], Value]] = {
    "conv3d": convolve_streamed,
    "elementwise": convolve_elementwise,
    "matmul": convolve_unfolded,
}
TUNING_PINS = ("slices", "shard_layout", "act_block_h", "act_double_buffer", "weights_double_buffer")
# The other forms hold copies of the input, so they replace a conv2d that would run only where DRAM is ample.
MOST_OF_DRAM = 0.25
# Up to this, a depthwise conv's dense weights are not worth the programs that elementwise ops take.
LARGEST_DENSE_WEIGHTS = MIB


class Operands(NamedTuple):
    x: Value
    problem: ConvProblem
    weight: Parameter
    bias: Parameter | None


def tuning_pins(spec: Conv2dSpec) -> list[str]:
    """Those that are set, each of which holds the conv to `ttnn.conv2d`."""
    return [name for name in TUNING_PINS if getattr(spec, name) != Conv2dSpec.model_fields[name].default]


def choose_form(b: Builder, spec: Conv2dSpec, pins: ConvPins, operands: Operands) -> str:
    """`conv2d`, or one of `FORMS`."""
    tuned = tuning_pins(spec)
    if spec.op in FORMS:
        if misplaced := [*tuned, "config_tensors"] if spec.config_tensors else tuned:
            raise PlanError(f"`{misplaced[0]}` tunes conv2d only. Remove it, or use `op: conv2d`.", misplaced[0])
        b.decide("op", spec.op, "pinned in the manifest", pinned=True)
        return spec.op
    holding = ["op", *tuned] if spec.op == "conv2d" else tuned  # the pins that rule out the other forms
    try:
        plan = plan_conv(operands.problem, b.mesh.chip, b.mesh.l1_budget, pins)
    except DoesNotFit as error:
        if (form := _fallback(b, operands)) is None:
            raise
        if holding:
            advice = f"Or remove `{'` and `'.join(holding)}`: it then runs as `op: {form}`."
            raise DoesNotFit(f"{error.message} {advice}", holding[0]) from None
        b.decide("op", form, "conv2d cannot run this in any count of slices")
        return form
    if holding or (better := _better_form(b, spec, plan, operands)) is None:
        return "conv2d"
    b.decide("op", *better)
    return better[0]


def _fallback(b: Builder, operands: Operands) -> str | None:
    """conv3d needs no copy for each tap, but computes at least a tile of pixels for each image, however small."""
    is_tiny = prod(operands.problem.output_size) < TILE
    forms = ["matmul", "conv3d"] if is_tiny else ["conv3d", "matmul"]
    if operands.problem.groups > 1:
        forms.insert(0, "elementwise")
    return next((form for form in forms if _fits(b, form, operands, b.mesh.dram_budget)), None)


def _better_form(b: Builder, spec: Conv2dSpec, plan: ConvPlan, operands: Operands) -> tuple[str, str] | None:
    """With its reason."""
    problem, chip, ample = operands.problem, b.mesh.chip, MOST_OF_DRAM * b.mesh.dram_budget
    is_wasteful = problem.groups > 1 and plan.weight_dram_bytes > LARGEST_DENSE_WEIGHTS
    if is_wasteful and _fits(b, "elementwise", operands, max(ample, plan.weight_dram_bytes)):
        return "elementwise", f"conv2d would expand the depthwise weights to {size_text(plan.weight_dram_bytes)}"
    is_long = problem.kernel_size[0] == 1 and goes_by_strides(problem) and not spec.config_tensors
    strides = div_up(problem.kernel_size[1], problem.stride[1])
    if is_long and plan.slice_count > strides and _fits(b, "matmul", operands, ample):
        return "matmul", f"a patch is joined from {strides} strides, where conv2d would take {plan.slice_count} slices"
    if spec.op != "auto" or spec.config_tensors or plan.slice_count == 1:
        return None
    tensors = dram.input_bytes(problem, chip, "row_major") + dram.output_bytes(problem, chip, "row_major")
    if tensors <= ample and _fits(b, "conv3d", operands, b.mesh.dram_budget):
        return "conv3d", f"one program, where conv2d would take {plan.programs} for {plan.slice_count} slices"
    return None


def _fits(b: Builder, form: str, operands: Operands, dram_bytes: float) -> bool:
    """Whether the form takes this convolution, within L1 and so much DRAM. It is lowered aside to find out."""
    plan = tried(b, operands.x, lambda trial, x: FORMS[form](trial, *operands._replace(x=x)))
    return plan is not None and plan.peaks.dram_bytes + plan.resident_bytes <= dram_bytes
