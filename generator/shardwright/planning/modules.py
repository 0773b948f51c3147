"""Plans one module, for all its input shapes, under one layout."""

from dataclasses import replace
from math import prod

from shardwright.errors import PlanError
from shardwright.layers.lowering import Lowering
from shardwright.layers.registry import kind_named
from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.planning.context import Context
from shardwright.planning.memory import check_call
from shardwright.planning.placement import Shape, device_shape, shape_text, user_shape
from shardwright.planning.plan import ModulePlan, Specialisation
from shardwright.planning.specialise import LookAlikes, Specialiser
from shardwright.planning.steps import LayerPlan

MAX_SLACK = 64
MAX_VALUES = 2**40  # in one input: thousands of times what any mesh holds


def input_shapes(spec: LayerSpec) -> tuple[Shape, ...]:
    """As the manifest gives them. A `sequential` may leave them to its first layer."""
    if spec.input is None and isinstance(spec, SequentialSpec):
        return input_shapes(next(iter(spec.layers.values())))
    return tuple(dict.fromkeys(spec.input or ()))


def takes_tokens(spec: LayerSpec) -> bool:
    shapes = input_shapes(spec)
    if {len(shape) for shape in shapes} not in ({3}, {4}):
        found = ", ".join(map(shape_text, shapes)) or "none"
        raise PlanError(f"inputs are all [N, H, W, C] or all [B, S, D], and here are {found}.", "input")
    if len({shape[-1] for shape in shapes}) > 1:
        raise PlanError("shapes that share weights need the same last dim. Make them separate modules.", "input")
    if any(prod(shape) > MAX_VALUES for shape in shapes):
        raise PlanError(f"an input may have {MAX_VALUES:,} values at most.", "input")
    return len(shapes[0]) == 3


def plan_module(name: str, spec: LayerSpec, context: Context, lowering: Lowering) -> ModulePlan:
    tokens = takes_tokens(spec)
    context = replace(context, tokens=tokens)
    shapes = [device_shape(shape) for shape in input_shapes(spec)]
    specialiser = Specialiser()
    cases: list[LayerPlan] = []
    for case_spec, shape in kind_named(spec.kind).cases(spec, shapes):
        try:
            layer = _add_case(cases, case_spec, shape, context, lowering, specialiser)
            check_call(ModulePlan(name, spec, tokens, layer), cases[-1], context.mesh)
        except PlanError as error:
            error.shape = user_shape(shape, tokens)
            raise
    return ModulePlan(name, spec, tokens, layer)


def _add_case(
    cases: list[LayerPlan],
    spec: LayerSpec,
    shape: Shape,
    context: Context,
    lowering: Lowering,
    specialiser: Specialiser,
) -> Specialisation:
    """Adds filler until chips can tell this shape from the earlier ones, as 127 rows from 128 over four chips."""
    for slack in range(MAX_SLACK):
        case = lowering.module(spec, shape, replace(context, slack=slack))
        try:
            layer = specialiser.module([*cases, case])
        except LookAlikes:
            continue
        cases.append(case)
        return layer
    raise PlanError("chips could not tell this shape from another of the list. Make them separate modules.", "input")
