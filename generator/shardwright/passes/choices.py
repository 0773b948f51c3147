"""The ways to run one node of a graph, given the placements that its operands have so far."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.graph.nodes import FunctionCall, Graph, Primitive
from shardwright.graph.types import TensorType
from shardwright.ops.conv3d.frames import like_later_chunk
from shardwright.ops.functions import FUNCTIONS
from shardwright.ops.functions.function import context_of
from shardwright.ops.kind import Strategy
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.boundary import PLACEMENTS, Unplaced, asked_for
from shardwright.passes.lowering import Lowering
from shardwright.steps.context import Context, Roles
from shardwright.steps.records import LayerPlan
from shardwright.target.placement import TensorSpec

if TYPE_CHECKING:
    from shardwright.passes.assign import Solution

# A tensor as its node made it, and each conversion of it since. A conversion is made once, and then shared.
Held = tuple[TensorSpec, ...] | Unplaced

# In seconds, so that such a plan is taken only if there is no other. The checks of fit then say what is wrong.
MISFIT_PENALTY = 1e4
OTHER_WEIGHTS_PENALTY = 1e2  # for splitting a weight otherwise than the module's first shape, which stores it twice


@dataclass(frozen=True)
class Freedom:
    """How much the search may choose."""

    is_greedy: bool = False  # each layer takes its own first strategy
    varies_roles: bool = False  # a node may keep the split that its input has, or take any of `other_roles`
    other_roles: tuple[Roles, ...] = ()
    price: float = 0.0  # of a byte of weights on each chip, in seconds
    width: int = 64  # the most partial plans that are kept after each node


class Call(NamedTuple):
    """All that a node's choices depend on."""

    op: Primitive | Graph | FunctionCall
    context: Context  # its graph's, with the layout that is wanted of its result
    held: tuple[Held, ...]
    firsts: tuple[int, ...]  # for each operand, the first that is the same tensor
    is_shared: tuple[bool, ...]  # whether a later node reads it too
    split: Split | None
    lead: LayerPlan | None  # its plan for the module's first shape


@dataclass(frozen=True, eq=False)
class Choice:
    takes: tuple[TensorSpec, ...]  # what each operand is converted to
    held: tuple[tuple[TensorSpec, ...], ...]  # after that
    results: tuple[TensorSpec, ...]
    cost: float
    inner: "LayerPlan | Solution | None"
    split: Split | None = None
    roles: Roles | None = None


Solve = Callable[[Graph, tuple[TensorSpec | Unplaced, ...], Context, LayerPlan | None], "Sequence[Solution]"]
Attempt = Callable[[], Sequence[Choice]]


class Chooser:
    def __init__(self, lowering: Lowering, freedom: Freedom, solve: Solve) -> None:
        self._lowering, self._freedom, self._solve = lowering, freedom, solve

    def choices(self, call: Call) -> list[Choice]:
        """The cheapest for each outcome. If there is none, the first strategy's error is raised."""
        best: dict[object, Choice] = {}
        errors = []
        for attempt in self._attempts(call):
            try:
                found = attempt()
            except PlanError as error:
                errors.append(error)
                continue
            if self._freedom.is_greedy:
                return list(found[:1])
            for choice in found:
                kept = tuple(
                    held if is_shared else held[0] for held, is_shared in zip(choice.held, call.is_shared, strict=True)
                )
                key = (kept, choice.results, choice.split)
                if key not in best or is_cheaper(choice.cost, best[key].cost):
                    best[key] = choice
        if not best:
            raise errors[0]
        return list(best.values())

    def cheapest_source(self, held: Sequence[TensorSpec], target: TensorSpec, context: Context) -> TensorSpec:
        if len(held) == 1:
            return held[0]
        return min(held, key=lambda source: self._lowering.conversion(source, target, context).seconds)

    def _attempts(self, call: Call) -> Iterator[Attempt]:
        if isinstance(call.op, FunctionCall):
            return self._of_function(call._replace(context=context_of(call.op, call.context)), call.op)
        return self._of_graph(call, call.op) if isinstance(call.op, Graph) else self._of_primitive(call, call.op)

    def _supplied(self, call: Call, takes: Sequence[TensorSpec]) -> tuple[list[TensorSpec], list[Held], float]:
        """Converts the first operands: what each then is, what is held of each, and the time that it takes."""
        held, actual, seconds = list(call.held), [], 0.0
        for first, target in zip(call.firsts, takes, strict=False):
            if isinstance(forms := held[first], Unplaced):
                forms = (target.soiled(),)
            trial = self._lowering.conversion(self.cheapest_source(forms, target, call.context), target, call.context)
            actual.append(trial.results[0])
            seconds += trial.seconds + self._misfit(call.context, trial.l1_bytes)
            held[first] = forms if trial.results[0] in forms else (*forms, trial.results[0])
        return actual, [held[first] for first in call.firsts], seconds

    def _choice(
        self,
        call: Call,
        takes: Sequence[TensorSpec],
        results: Sequence[TensorSpec],
        cost: float,
        inner: "LayerPlan | Solution | None",
    ) -> Choice:
        _, held, seconds = self._supplied(call, takes)
        placed = tuple(forms for forms in held if not isinstance(forms, Unplaced))
        return Choice(tuple(takes), placed, tuple(results), cost + seconds, inner)

    def _misfit(self, context: Context, l1_bytes: int, dram_bytes: int = 0) -> float:
        fits = l1_bytes <= context.mesh.l1_budget and dram_bytes <= context.mesh.dram_budget
        return 0.0 if fits else MISFIT_PENALTY

    def _role_options(self, context: Context, given: Held, its_type: TensorType) -> list[Context]:
        if not self._freedom.varies_roles or context.roles_are_pinned:
            return [context]
        options = [context.roles, *self._freedom.other_roles]
        if not isinstance(given, Unplaced):
            options.insert(1, context.roles_keeping(given[0], its_type))
        return [context.with_roles(roles) for roles in dict.fromkeys(options)]

    def _of_function(self, call: Call, function: FunctionCall) -> Iterator[Attempt]:
        def attempt(call: Call, takes: tuple[TensorSpec, ...]) -> list[Choice]:
            trial = self._lowering.function(function, tuple(self._supplied(call, takes)[0]), call.context)
            return [
                self._choice(
                    call, takes, trial.results, trial.seconds + self._misfit(call.context, trial.l1_bytes), None
                )
            ]

        if not function.operands:
            yield partial(attempt, call, ())
            return
        tried = set()
        for context in self._role_options(call.context, call.held[0], function.operands[0]):
            for held in _placings(call.held, function.operands, context):
                for given in _offers(held):
                    for takes in FUNCTIONS[function.name].strategies(function, given, context):
                        if (held, takes) not in tried:
                            tried.add((held, takes))
                            yield partial(attempt, call._replace(held=held), takes)

    def _of_primitive(self, call: Call, layer: Primitive) -> Iterator[Attempt]:
        kind, x = PRIMITIVES[layer.spec.kind], layer.inputs["x"]
        own = call.context.calling(layer.spec, layer.inputs)
        for context in [own] if kind.result_depends_on_roles else self._role_options(own, call.held[0], x):
            try:
                placings = [call.held[0]]
                if isinstance(unplaced := call.held[0], Unplaced):
                    wanted = kind.wanted_input(layer.spec, x.device_shape, context)
                    placings = [(spec,) for spec in dict.fromkeys(unplaced.placements(x, context, wanted))]
                for held in placings:
                    assert not isinstance(held, Unplaced)
                    placed = call._replace(
                        held=tuple(
                            held if first == 0 else its for first, its in zip(call.firsts, call.held, strict=True)
                        )
                    )
                    keeping = self._role_options(context, held, x)[:2] if held is not call.held[0] else [context]
                    for its_context in keeping:
                        for strategy in self._strategies(placed, layer, held, its_context):
                            yield partial(self._run_primitive, placed, layer, strategy, its_context)
            except PlanError as error:
                yield partial(_raise, error)

    def _strategies(
        self, call: Call, layer: Primitive, held: Sequence[TensorSpec], context: Context
    ) -> Iterator[Strategy]:
        """Each with what it takes."""
        spec, kind = layer.spec, PRIMITIVES[layer.spec.kind]
        # With any of these, only the layer itself converts its input as the manifest asks.
        converts = bool(spec.input_placement or spec.input_layout or spec.sync or spec.collectives.model_fields_set)
        given = asked_for(held[0], spec.input_placement, spec.input_layout, context, "input")
        strategies = [
            its for its in kind.strategies(spec, given, context) if call.is_shared[0] or not its.is_for_sharing
        ]
        strategies = [its for its in strategies if call.lead or not its.is_for_weights]
        if call.split and (usual := [its for its in strategies if its.split == call.split]):
            strategies = [*usual, *strategies] if self._freedom.varies_roles else usual
        if spec.parallel and not converts and not any(its.split for its in strategies):
            by_roles = context.split(given, context.all_dims).placement
            strategies = [its for its in strategies if (its.takes or given).placement == by_roles] or strategies
        if context.chunk and call.lead and call.lead.has_state:
            takes = like_later_chunk(call.lead.inputs[0].spec, given)
            strategies = [its._replace(takes=takes) for its in strategies]
        for strategy in dict.fromkeys(strategies):
            if strategy.takes and not converts:
                yield strategy
            else:
                yield from (strategy._replace(takes=form) for form in held)

    def _run_primitive(self, call: Call, layer: Primitive, strategy: Strategy, context: Context) -> list[Choice]:
        assert strategy.takes
        (given,), _, _ = self._supplied(call, [strategy.takes])
        plan = self._lowering.primitive(layer, given, context.with_split(strategy.split))
        cost = plan.seconds + self._freedom.price * plan.resident_bytes
        cost += self._misfit(context, plan.peaks.l1_bytes, plan.peaks.dram_bytes + plan.resident_bytes)
        if call.lead and plan.parameters != call.lead.parameters:
            cost += OTHER_WEIGHTS_PENALTY
        takes = (strategy.takes, *(value.spec for value in plan.inputs[1:]))
        choice = self._choice(call, takes, [y.spec for y in plan.outputs], cost, plan)
        return [replace(choice, split=strategy.split, roles=context.roles)]

    def _of_graph(self, call: Call, graph: Graph) -> Iterator[Attempt]:
        context = call.context.calling(graph.spec, graph.inputs)

        def solved(given: tuple[TensorSpec | Unplaced, ...]) -> list[Choice]:
            solutions = self._solve(graph, given, context, call.lead)
            return [self._choice(call, its.inputs, its.results, its.cost, its) for its in solutions]

        def hoisted(given: tuple[TensorSpec | Unplaced, ...]) -> list[Choice]:
            """A conversion that the block makes of an input is made out here, where the next block can use it too."""
            found = solved(given)
            best = found[0].inner
            assert best and not isinstance(best, LayerPlan)
            offers = zip(given, best.conversions, call.is_shared, strict=True)
            other = tuple(
                new if is_shared and new and isinstance(old, TensorSpec) else old for old, new, is_shared in offers
            )
            return found if other == given or self._freedom.is_greedy else [*found, *solved(other)]

        for index in (0, -1):
            yield partial(hoisted, tuple(held if isinstance(held, Unplaced) else held[index] for held in call.held))
            if all(isinstance(held, Unplaced) or len(held) == 1 for held in call.held):
                return


def is_cheaper(cost: float, other: float) -> bool:
    """By more than rounding, so that of equal plans the first stays."""
    return cost < other - 1e-12 * max(other, 1e-3)


def _placings(
    held: tuple[Held, ...], types: Sequence[TensorType], context: Context
) -> list[tuple[tuple[TensorSpec, ...], ...]]:
    """With a placement for each operand that has none yet."""
    options = [
        [(spec,) for spec in its.placements(its_type, context, None)]
        if isinstance(its, Unplaced)
        else [its] * PLACEMENTS
        for its, its_type in zip(held, types, strict=True)
    ]
    return list(dict.fromkeys(zip(*options, strict=True)))


def _offers(held: Sequence[tuple[TensorSpec, ...]]) -> list[tuple[TensorSpec, ...]]:
    """The operands as they were made, and as they were last converted."""
    return list(dict.fromkeys(tuple(forms[index] for forms in held) for index in (0, -1)))


def _raise(error: PlanError) -> list[Choice]:
    raise error
