"""Plans one module, for all its input shapes, under one layout."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from shardwright.errors import PlanError
from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.registry import kind_named
from shardwright.passes.lowering import Lowering
from shardwright.passes.memory import check_call
from shardwright.passes.plan import ModulePlan, Specialisation
from shardwright.passes.specialise import LookAlikes, Specialiser
from shardwright.steps.context import BATCH, HEIGHT, WIDTH, Context
from shardwright.steps.records import LayerPlan
from shardwright.target.placement import Shape, device_shape, shape_text, user_shape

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
    wanted = kind_named(spec.kind).cases(spec, shapes)
    order = sorted(range(len(wanted)), key=lambda index: _precedence(wanted[index][1], context))
    specialiser = Specialiser()
    cases: dict[int, LayerPlan] = {}
    moved: set[int] = set()
    while len(cases) < len(order):
        index = order[len(cases)]
        case_spec, shape = wanted[index]
        try:
            if found := _distinct_case(list(cases.values()), case_spec, shape, context, lowering, specialiser):
                cases[index], layer = found
                check_call(ModulePlan(name, spec, tokens, layer), cases[index], context.mesh)
            elif index in moved:
                message = "chips could not tell this shape from another of the list. Make them separate modules."
                raise PlanError(message, "input")
            else:  # padding does not change how this one lies, so it goes first and the others make way
                moved.add(index)
                order, cases = [index, *(other for other in order if other != index)], {}
        except PlanError as error:
            error.shape = user_shape(shape, tokens)
            raise
    return ModulePlan(name, spec, tokens, specialiser.module([cases[index] for index in sorted(cases)]))


def _precedence(shape: Shape, context: Context) -> tuple[bool, Shape]:
    """Of shapes that chips would hold alike, the first keeps its natural shards. The manifest's order has no say.

    First come those that have no split dim to pad. Then the largest, so that an even split is never padded to make
    way for an uneven one: it is what hand-written code and other modules expect.
    """
    can_be_padded = any(context.axes(dim) and shape[dim] > 1 for dim in (BATCH, HEIGHT, WIDTH))
    return can_be_padded, tuple(-size for size in shape)


def _distinct_case(
    cases: Sequence[LayerPlan],
    spec: LayerSpec,
    shape: Shape,
    context: Context,
    lowering: Lowering,
    specialiser: Specialiser,
) -> tuple[LayerPlan, Specialisation] | None:
    """Adds filler until chips can tell this shape from the earlier ones, as 127 rows from 128 over four chips."""
    for slack in range(MAX_SLACK):
        case = lowering.module(spec, shape, replace(context, slack=slack))
        try:
            return case, specialiser.module([*cases, case])
        except LookAlikes:
            continue
    return None
