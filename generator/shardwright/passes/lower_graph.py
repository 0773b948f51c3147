"""Lowers a graph as the search has solved it: each conversion once, then each node, then the results and the state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall, Graph, Node, Primitive
from shardwright.manifest.functions import MORE_ACTIVATIONS
from shardwright.manifest.kinds import GraphSpec, SequentialSpec
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.manifest.kinds.transformer import MlpSpec
from shardwright.manifest.layer import Activation, LayerSpec
from shardwright.manifest.wiring import Operation
from shardwright.ops.conv2d.variants import upsamples
from shardwright.ops.functions import FUNCTIONS
from shardwright.ops.functions.function import context_of
from shardwright.ops.keys import check_parameters, declare_keys
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.assign import Search, Solution, entry_of, state_placement
from shardwright.passes.choices import Choice
from shardwright.passes.expand import at_call, blamed
from shardwright.passes.lowering import own_result
from shardwright.passes.reasons import reasons
from shardwright.steps import on_chip, state
from shardwright.steps.builder import Builder
from shardwright.steps.records import Child, Form, GraphView, LayerPlan, NodeView, Value
from shardwright.steps.router import route
from shardwright.target.expressions import Expression, dict_of
from shardwright.target.placement import TensorSpec


def lower_graph(solution: Solution, search: Search, *, is_module: bool = False) -> LayerPlan:
    def lower() -> LayerPlan:
        return _GraphLowering(solution, search, is_module).plan()

    return lower() if is_module else search.lowering.remembered(solution, lower)


class _GraphLowering:
    def __init__(self, solution: Solution, search: Search, is_module: bool) -> None:
        self._solution, self._search, self._graph = solution, search, solution.graph
        graph, context = solution.graph, solution.context
        self._b = b = Builder(
            context, solution.inputs[0], search.lowering.child, types=graph.inputs, is_module=is_module
        )
        for name, spec in list(zip(graph.arguments, solution.inputs, strict=True))[1:]:
            b.extra_input(name, spec)
        self._held = {tensor: [value] for tensor, value in zip(graph.arguments.values(), b.inputs, strict=True)}
        self._views = [
            NodeView("input", name, "", (), ((tensor, self._held[tensor][0].spec),))
            for name, tensor in graph.arguments.items()
        ]

    def plan(self) -> LayerPlan:
        b, graph, solution, blueprint = self._b, self._graph, self._solution, self._graph.blueprint
        b.describe(blueprint.class_name, blueprint.summary, mode=blueprint.mode)
        for base in blueprint.mixins:
            b.mix_in(base)
        b.record(*graph.decisions)
        if not self._search.freedom.is_greedy:
            b.record(*reasons(solution, self._search.lowering, counts_weights=self._search.freedom.price > 0))
        states = {name: state.read(b, name, state_placement(graph, name, b.context)) for name in graph.state}
        for name, value in states.items():
            self._held[graph.state[name][0]] = [value]
            self._views.append(NodeView("state", name, "", (), ((graph.state[name][0], value.spec),)))
        first = next(iter(graph.arguments.values()))
        self._held[first] = [self._routed(first, b.inputs[0], entry_of(graph, b.inputs[0].spec, b.context))]
        for node, choice in zip(graph.nodes, solution.choices, strict=True):
            try:
                self._lower(node, choice)
            except PlanError as error:
                raise blamed(graph.spec, blueprint, at_call(error, node, blueprint)) from None

        outputs = self._results(states)
        b.note(GraphView(tuple(self._views), graph.types, graph.variables))
        names = {**b.checkpoint.names, **blueprint.checkpoint.names, **graph.renames}
        b.declare(**{**vars(blueprint.checkpoint), "tensors": b.checkpoint.tensors, "names": names})
        only_renames = graph.spec.kind if isinstance(graph.spec, GraphSpec | SequentialSpec) else None
        check_parameters(b, graph.spec.parameters if isinstance(graph.spec, GraphSpec) else ())
        declare_keys(b, blueprint.keys, only_renames=only_renames)
        # Results take the place of the inputs of their names, so a caller is done with those.
        given_up = [index for index, name in enumerate(graph.arguments) if index == 0 or name in graph.returned]
        return b.finish(graph.spec.kind, blueprint.purpose, outputs, graph.results, _settings(graph), tuple(given_up))

    def _results(self, states: Mapping[str, Value]) -> list[Value]:
        """All that is read from the state is copied before any of it is overwritten."""
        b, graph = self._b, self._graph
        tensors = [*graph.returned.values(), *(new for _, new in graph.state.values())]
        values = [
            self._converted(tensor, target) for tensor, target in zip(tensors, self._solution.end.takes, strict=True)
        ]
        forms, returned = _forms(tensors, values), len(graph.returned)
        self._views.append(NodeView("return", "", ", ".join(graph.returned), forms[:returned], ()))
        for name, form in zip(graph.state, forms[returned:], strict=True):
            self._views.append(NodeView("update", name, "", (form,), ()))
        outputs: list[Value] = []
        for name, tensor, y in zip(graph.returned, tensors, values, strict=False):
            outputs.append(own_result(b, replace(y, name=graph.variables.get(tensor, name)), outputs))
        why = "It may be a state that is about to change."
        updates = [on_chip.clone(b, new, why) if new.buffer is None else new for new in values[len(outputs) :]]
        for old, new in zip(states.values(), updates, strict=True):
            state.write(b, old, new)
        return outputs

    def _lower(self, node: Node, choice: Choice) -> None:
        b, first_conversion = self._b, len(self._b.steps)
        operands = [self._converted(tensor, target) for tensor, target in zip(node.operands, choice.takes, strict=True)]
        first_step = len(b.steps)
        names = [self._graph.variables.get(tensor) for tensor in node.results]
        if isinstance(node.op, FunctionCall):
            b.context = context_of(node.op, self._solution.context)
            made = FUNCTIONS[node.op.name].lower(b, node.op, operands)
            b.context = self._solution.context
            results = [
                b.rename(y, name, since=first_conversion) if name else y for y, name in zip(made, names, strict=True)
            ]
        else:
            plan = lower_graph(choice.inner, self._search) if isinstance(choice.inner, Solution) else choice.inner
            assert plan
            child = Child(node.attribute, node.name if "." in node.name else "")
            results = b.call_layer(child, plan, operands, [name or "hidden" for name in names], first_conversion)
        assert tuple(y.spec for y in results) == choice.results, (node, results, choice.results)
        self._held |= {tensor: [y] for tensor, y in zip(node.results, results, strict=True)}
        call = (_forms(node.operands, operands), _forms(node.results, results), tuple(b.steps[first_step:]))
        if isinstance(node.op, FunctionCall):
            self._views.append(NodeView("function", "", node.op.name, *call))
        else:
            self._views.append(NodeView("layer", node.name, node.op.spec.kind, *call))

    def _converted(self, tensor: int, target: TensorSpec) -> Value:
        held = self._held[tensor]
        source = self._search.chooser.cheapest_source([value.spec for value in held], target, self._b.context)
        value = next(value for value in held if value.spec == source)
        if not source.serves_as(target):
            held.append(value := self._routed(tensor, value, target))
        return value

    def _routed(self, tensor: int, value: Value, target: TensorSpec) -> Value:
        first_step = len(self._b.steps)
        routed = route(self._b, value, target)
        if routed.spec != value.spec:
            steps = tuple(self._b.steps[first_step:])
            what = ", ".join(dict.fromkeys(step.kind for step in steps)) or "view"
            self._views.append(
                NodeView("conversion", "", what, ((tensor, value.spec),), ((tensor, routed.spec),), steps)
            )
        return routed


def _forms(tensors: Sequence[int], values: Sequence[Value]) -> tuple[Form, ...]:
    return tuple((tensor, value.spec) for tensor, value in zip(tensors, values, strict=True))


def _settings(graph: Graph) -> Mapping[str, Expression]:
    """For `from_torch`, which finds layers with weights by their tensors, and needs to be told of the others."""
    spec, blueprint = graph.spec, graph.blueprint
    if blueprint.settings:
        return blueprint.settings
    if isinstance(spec, MlpSpec):
        return {"kind": "mlp", "activation": spec.activation}
    named = {name: layer for name, layer in blueprint.layers.items() if not name.isdigit() and _is_weightless(layer)}
    weightless = dict_of({name: dict_of(PRIMITIVES[its.kind].settings(its, {})) for name, its in named.items()})
    if isinstance(spec, GraphSpec):
        activations = (*get_args(Activation), *MORE_ACTIVATIONS)
        called = (its for its in blueprint.wiring.operations if not its.is_layer and its.name in activations)
        functions = tuple(sorted(set(map(_activation_name, called))))
        return {"kind": "graph", "weightless": weightless, "activations": functions}
    upsampled = tuple(node.attribute for node in graph.nodes if _takes_in_an_upsampling(node))
    if not isinstance(spec, SequentialSpec) or not (named or upsampled):
        return {}
    return {"kind": "sequential", "weightless": weightless, **({"upsampled": upsampled} if upsampled else {})}


def _takes_in_an_upsampling(node: Node) -> bool:
    return isinstance(node.op, Primitive) and isinstance(node.op.spec, Conv2dSpec) and upsamples(node.op.spec)


def _activation_name(call: Operation) -> str:
    """As the runtime's `activation_of` spells it."""
    slope = call.options.get("negative_slope", 0.01)
    return call.name if slope == 0.01 else f"{call.name}({slope:g})"


def _is_weightless(spec: LayerSpec) -> bool:
    return (
        spec.kind in ("activation", "upsample", "timesteps", "rotary_tables")
        or "pool" in spec.kind
        or not getattr(spec, "affine", True)
    )
