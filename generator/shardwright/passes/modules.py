"""Plans one module, for all its input shapes, under one parallel plan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from shardwright.errors import PlanError
from shardwright.graph.library import language
from shardwright.graph.nodes import Graph, Layer, Primitive, Types
from shardwright.manifest.kinds import GraphSpec, SequentialSpec
from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.manifest.layer import LayerSpec, OwnDType
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.assign import Ending, Search
from shardwright.passes.boundary import (
    Unplaced,
    asked_for,
    boundary_layout,
    module_input,
    multiples_of,
    wanted_input,
    whole_input,
)
from shardwright.passes.choices import Freedom, is_cheaper
from shardwright.passes.expand import checked_type
from shardwright.passes.language import language_case
from shardwright.passes.lower_graph import lower_graph
from shardwright.passes.lowering import Lowering
from shardwright.passes.memory import check_call
from shardwright.passes.plan import ModulePlan, Specialisation
from shardwright.passes.repeats import NEGLIGIBLE, usual_plans
from shardwright.passes.specialise import LookAlikes, Specialiser
from shardwright.passes.streaming import plan_stream
from shardwright.steps.context import Context
from shardwright.steps.records import LayerPlan
from shardwright.target.placement import TensorSpec, shape_text

MAX_SLACK = 64
# The search's work grows with its width times the nodes, so a small graph is searched in full.
SEARCH_BUDGET, LEAST_WIDTH, GREATEST_WIDTH = 4096, 16, 1024


def input_types(spec: LayerSpec) -> list[Types]:
    """For each case, as the manifest gives them. A `sequential` may leave them to its first layer."""
    if isinstance(spec, LanguageModelSpec):
        return [*language.input_types(spec)]
    if isinstance(spec, GraphSpec) and isinstance(spec.inputs, dict):
        listed = {
            name: [checked_type(shape, "inputs", name) for shape in shapes] for name, shapes in spec.inputs.items()
        }
        path = "inputs"
    elif spec.input is None and isinstance(spec, SequentialSpec):
        return [{"x": next(iter(case.values()))} for case in input_types(next(iter(spec.layers.values())))]
    else:
        first, *others = spec.signature.inputs
        if others and isinstance(spec, GraphSpec):
            raise PlanError(
                f"give the shape of each input, as `inputs: {{{first}: [...], {others[0]}: [...]}}`.", "input"
            )
        listed, path = {first: [checked_type(shape, "input") for shape in spec.input or ()]}, "input"
    count, dtypes = max(map(len, listed.values())), _input_dtypes(spec)
    listed = {name: [replace(its, dtype=dtypes.get(name)) for its in types] for name, types in listed.items()}
    for name, types in listed.items():
        at = (path, name) if path == "inputs" else (path,)
        if len({its.names for its in types}) != 1:
            found = ", ".join(shape_text(its.shape) for its in types) or "none"
            raise PlanError(f"the shapes of one input all have the same dims, and here are {found}.", *at)
        if len({its.shape[-1] for its in types}) > 1 and dtypes.get(name) not in ("ids", "mask"):
            raise PlanError("shapes that share weights need the same last dim. Make them separate modules.", *at)
        if len(types) not in (1, count):
            message = f"`{name}` has {len(types)} shapes, and another input {count}."
            raise PlanError(f"{message} They pair up in order, so give one, or {count}.", *at)
    cases = (tuple(types[index % len(types)] for types in listed.values()) for index in range(count))
    return [dict(zip(listed, case, strict=True)) for case in dict.fromkeys(cases)]


def _input_dtypes(spec: LayerSpec) -> Mapping[str, OwnDType | None]:
    if isinstance(spec, GraphSpec):
        return spec.dtypes
    if isinstance(spec, SequentialSpec):
        first = next(iter(spec.layers.values()))
        return {"x": _input_dtypes(first).get(first.signature.inputs[0])}
    return {"x": PRIMITIVES[spec.kind].input_dtype} if spec.kind in PRIMITIVES else {}


def plan_module(name: str, spec: LayerSpec, context: Context, lowering: Lowering, freedom: Freedom) -> ModulePlan:
    types = input_types(spec)
    if len(types) > 1 and isinstance(spec, GraphSpec) and spec.chunk_frames:
        message = "a module in chunks has one input shape, and its `step` takes videos of any length."
        raise PlanError(f"{message} Make other sizes separate modules.", "chunk_frames")
    kind = PRIMITIVES.get(spec.kind)
    modes = kind.modes(spec, [its["x"].device_shape for its in types]) if kind else [[spec]] * len(types)
    wanted = [(mode, inputs) for its_modes, inputs in zip(modes, types, strict=True) for mode in its_modes]
    order = sorted(range(len(wanted)), key=lambda index: _precedence(wanted[index][1], context))
    specialiser = Specialiser()
    cases: dict[int, LayerPlan] = {}
    moved: set[int] = set()
    while len(cases) < len(order):
        index = order[len(cases)]
        case_spec, inputs = wanted[index]
        try:
            layer = lowering.expander.module(case_spec, inputs, context.for_type(next(iter(inputs.values()))))
            if found := _distinct_case(list(cases.values()), layer, context, lowering, freedom, specialiser):
                cases[index], merged = found
                check_call(ModulePlan(name, spec, merged, context.roles), cases[index], context.mesh)
            elif index in moved:
                message = "chips could not tell this shape from another of the list. Make them separate modules."
                raise PlanError(message, "inputs" if isinstance(spec, GraphSpec) else "input")
            else:  # padding does not change this one's shards, so it goes first and the others make way
                moved.add(index)
                order, cases = [index, *(other for other in order if other != index)], {}
        except PlanError as error:
            raise error.but(shape=next(iter(inputs.values())).shape) from None
    return ModulePlan(name, spec, specialiser.module([cases[index] for index in sorted(cases)]), context.roles)


def _precedence(inputs: Types, context: Context) -> tuple[bool, list[int]]:
    """Of shapes that chips would hold alike, the first keeps its natural shards. The manifest's order has no say.

    First come those that have no split dim to pad. Then the largest, so that an even split is never padded to make
    way for an uneven one: it is what hand-written code and other modules expect.
    """
    can_be_padded = any(
        context.for_type(its).axes(dim) and size > 1
        for its in inputs.values()
        for dim, size in enumerate(its.device_shape[:-1])
    )
    return can_be_padded, [-size for its in inputs.values() for size in its.shape]


def _distinct_case(
    cases: Sequence[LayerPlan],
    layer: Layer,
    context: Context,
    lowering: Lowering,
    freedom: Freedom,
    specialiser: Specialiser,
) -> tuple[LayerPlan, Specialisation] | None:
    """Adds padding until chips can tell this shape from the earlier ones, as 127 rows from 128 over four chips."""
    for slack in range(MAX_SLACK):
        own = replace(context, slack=slack).calling(layer.spec, layer.inputs)
        layout = layer.spec.output_layout or boundary_layout(layer.spec, own)
        own = replace(own, roles_are_pinned=False, roles_are_auto=context.roles_are_auto, next_layout=layout)
        if isinstance(layer, Primitive):
            if (x := layer.inputs["x"]).dtype:
                given = whole_input(x, own)
            else:
                given = module_input(wanted_input(layer, own, lowering.demands), layer.spec, own)
            case = lowering.plan(layer, given, own, layout, is_module=True)
        elif isinstance(layer.spec, LanguageModelSpec):
            case = language_case(layer, own, lowering)
        elif isinstance(layer.spec, GraphSpec) and layer.spec.chunk_frames:
            case = plan_stream(layer, own, lowering, _widened(freedom, layer), partial(_check_alone, layer.spec, own))
        else:
            case = _searched(layer, own, lowering, freedom, cases)
        try:
            return case, specialiser.module([*cases, case])
        except LookAlikes:
            continue
    return None


def _check_alone(spec: LayerSpec, context: Context, case: LayerPlan) -> None:
    check_call(ModulePlan("", spec, Specialiser().module([case]), context.roles), case, context.mesh)


def _widened(freedom: Freedom, graph: Graph) -> Freedom:
    nodes = sum(len(inner.nodes) for inner in graph.distinct())
    return replace(freedom, width=min(max(SEARCH_BUDGET // (nodes or 1), LEAST_WIDTH), GREATEST_WIDTH))


def _searched(
    graph: Graph, context: Context, lowering: Lowering, freedom: Freedom, earlier: Sequence[LayerPlan]
) -> LayerPlan:
    search, lead = Search(lowering, _widened(freedom, graph)), earlier[0] if earlier else None
    given = _inputs(graph, context, lowering, earlier)
    if isinstance(graph.spec, GraphSpec):
        best = search.module(graph, given, context, lead, _ending(graph, context))
        if usual := usual_plans(best):
            with suppress(PlanError):
                alike = Search(lowering, search.freedom, usual)
                plainer = alike.module(graph, given, context, lead, _ending(graph, context))
                if plainer.cost <= best.cost * (1 + NEGLIGIBLE):
                    best, search = plainer, alike
        return lower_graph(best, search, is_module=True)
    # Other kinds keep the input and result placements that their layers would choose one by one, as callers expect.
    greedy = Search(lowering, Freedom(is_greedy=True))
    first = greedy.module(graph, given, context, lead, _ending(graph, context))
    if not freedom.is_greedy:
        better = search.module(graph, first.inputs, context, lead, lambda *_: first.results[0].soiled())
        if is_cheaper(better.cost, first.cost) or freedom.price:
            return lower_graph(better, search, is_module=True)
    return lower_graph(first, greedy, is_module=True)


def _inputs(
    graph: Graph, context: Context, lowering: Lowering, earlier: Sequence[LayerPlan]
) -> tuple[TensorSpec | Unplaced, ...]:
    """`shard_input` sees one tensor and not its case, so a shape that an earlier case has keeps its placement."""
    known = {typed: x.spec for case in earlier for typed, x in zip(case.input_types.items(), case.inputs, strict=True)}
    spec, inputs = graph.spec, []
    declared = list(spec.inputs) if isinstance(spec, GraphSpec) else list(graph.arguments)[:1]
    for index, (name, tensor) in enumerate(graph.arguments.items()):
        own = context.for_type(graph.types[tensor])
        placed: TensorSpec | Unplaced
        if (name, graph.types[tensor]) in known:
            placed = known[name, graph.types[tensor]]
        elif graph.types[tensor].dtype:
            placed = whole_input(graph.types[tensor], own)
        elif index == 0 and not isinstance(spec, GraphSpec):
            placed = module_input(wanted_input(graph, context, lowering.demands), spec, context)
        elif name in declared and spec.input_placement:
            placed = module_input(own.whole(graph.types[tensor].device_shape), spec, own)
        else:
            form = module_input(own.whole(graph.types[tensor].device_shape), spec, own)
            placed = Unplaced(context.dtype, form.layout, multiples_of(graph, tensor, lowering.demands), index == 0)
        inputs.append(placed)
    return tuple(inputs)


def _ending(graph: Graph, context: Context) -> Ending:
    """A graph's result is placed like the input that it can be passed back as, so that calls and copies chain."""
    spec, names = graph.spec, list(graph.arguments)
    twins = {name: names.index(name) for name, its in graph.results.items() if graph.inputs.get(name) == its}
    first = next(iter(graph.results))
    if not twins and spec.copies > 1 and graph.results[first] == graph.inputs[names[0]]:
        twins = {first: 0}

    def ending(name: str, inputs: Sequence[TensorSpec], made: TensorSpec) -> TensorSpec:
        if graph.results[name].dtype:
            return inputs[twins[name]] if name in twins else made
        if isinstance(spec, GraphSpec):
            made = (
                inputs[twins[name]]
                if name in twins
                else replace(made, dtype=context.dtype, l1=None).in_layout(made.layout)
            )
        return asked_for(
            made, spec.output_placement, context.next_layout, context.for_type(graph.results[name]), "output"
        )

    return ending
