"""Chooses every node's strategy by a search over the whole graph.

After each node, a partial plan is known by the placements of the tensors that are still needed. Only the cheapest way
to each is kept, which is exact. Where they are too many, the costliest are dropped.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall, Graph
from shardwright.passes.boundary import Unplaced, asked_for
from shardwright.passes.choices import Call, Choice, Chooser, Freedom, Held, is_cheaper
from shardwright.passes.expand import at_call, blamed
from shardwright.passes.lowering import Lowering
from shardwright.steps.context import Context
from shardwright.steps.records import LayerPlan
from shardwright.target.placement import TensorSpec

SMALL_SHARE = 1 / 16  # of the largest live tensor. Plans that differ only in smaller ones must not crowd out others
BLOCK_SHARE = 1 / 8  # of the search's width, for the ways into and out of a block. Each way in is a search of its own

# What a module's result must be, given its inputs and what the last node made.
Ending = Callable[[str, Sequence[TensorSpec], TensorSpec], TensorSpec]


@dataclass(eq=False, slots=True)
class Partial:
    """A plan of the nodes so far."""

    held: tuple[int, ...]  # of the live tensors, as numbers that stand for their placements
    cost: float
    before: "Partial | None" = None
    choice: Choice | None = None
    ways_in: "list[tuple[Partial, Choice]]" = field(default_factory=list)  # with the slower ones, to say why they lost


class End(NamedTuple):
    last: Partial
    inputs: tuple[TensorSpec, ...]
    takes: tuple[TensorSpec, ...]  # what the results, and then the next values of the state, are converted to
    results: tuple[TensorSpec, ...]
    cost: float


@dataclass(frozen=True, eq=False)
class Solution:
    graph: Graph
    context: Context
    end: End
    all_ends: Sequence[End]
    stages: Sequence[Sequence[Partial]]  # after each node, with those that were dropped
    lead: LayerPlan | None

    @property
    def subject(self) -> tuple[Graph, Context, LayerPlan | None]:
        """Solutions with one subject can stand in for each other, once their inputs and results are converted."""
        return self.graph, self.context.with_next_layout(None), self.lead

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.end.inputs

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        return self.end.results

    @property
    def cost(self) -> float:
        return self.end.cost

    @cached_property
    def choices(self) -> tuple[Choice, ...]:
        return _choices_to(self.end.last)

    @cached_property
    def conversions(self) -> tuple[TensorSpec | None, ...]:
        """For each input, the one placement that all its readers take it in, if there is one."""
        taken: dict[int, set[TensorSpec]] = {tensor: set() for tensor in self.graph.arguments.values()}
        for node, choice in zip(self.graph.nodes, self.choices, strict=True):
            for tensor, target in zip(node.operands, choice.takes, strict=True):
                taken.get(tensor, set()).add(target)
        pairs = zip(self.inputs, taken.values(), strict=True)
        return tuple(next(iter(its)) if len(its) == 1 and not given.serves_as(*its) else None for given, its in pairs)


class Search:
    def __init__(self, lowering: Lowering, freedom: Freedom, fixed: tuple[Solution, ...] = ()) -> None:
        """Each of the `fixed` plans is taken for every call of its block."""
        self.lowering, self.freedom, self._fixed = lowering, freedom, fixed
        self.chooser = Chooser(lowering, freedom, self._inner)
        self._held: list[Held] = []
        self._numbers: dict[Held, int] = {}
        self._moves: dict[object, list[tuple[Choice, tuple[int, ...]]] | PlanError] = {}

    def module(
        self,
        graph: Graph,
        given: tuple[TensorSpec | Unplaced, ...],
        context: Context,
        lead: LayerPlan | None,
        ending: Ending,
    ) -> Solution:
        return self._solved(graph, given, context, lead, ending)[0]

    def _inner(
        self, graph: Graph, given: tuple[TensorSpec | Unplaced, ...], context: Context, lead: LayerPlan | None
    ) -> Sequence[Solution]:
        """The best for each placement of the results. A repeated block is solved once for each way into it."""

        def as_asked(name: str, inputs: Sequence[TensorSpec], made: TensorSpec) -> TensorSpec:
            spec = graph.spec
            if graph.results[name].dtype:
                return made
            return asked_for(
                made, spec.output_placement, spec.output_layout, context.for_type(graph.results[name]), "output"
            )

        if fixed := [its for its in self._fixed if its.subject == (graph, context.with_next_layout(None), lead)]:
            return fixed
        key = (self.freedom, self._fixed, graph, given, context, lead)
        return self.lowering.remembered(key, lambda: self._solved(graph, given, context, lead, as_asked))

    def _solved(
        self,
        graph: Graph,
        given: tuple[TensorSpec | Unplaced, ...],
        context: Context,
        lead: LayerPlan | None,
        ending: Ending,
    ) -> list[Solution]:
        # An input without a placement stays among the live tensors, since the caller must be told the one that it got.
        placed_later = {
            tensor for tensor, its in zip(graph.arguments.values(), given, strict=True) if isinstance(its, Unplaced)
        }
        live = [*graph.arguments.values(), *(old for old, _ in graph.state.values())]
        partials, stages = [self._start(graph, given, context)], []
        for index, node in enumerate(graph.nodes):
            if isinstance(node.op, Graph):
                partials = self._best(graph, live, partials, self._block_width)
            try:
                live, partials = self._advance(graph, index, live, placed_later, partials, context, lead)
            except PlanError as error:
                raise blamed(graph.spec, graph.blueprint, at_call(error, node, graph.blueprint)) from None
            stages.append(partials)
            partials = self._best(graph, live, partials, self.freedom.width)
        ends = sorted(
            (self._end(graph, given, live, last, context, ending) for last in partials),
            key=lambda end: round(end.cost, 12),
        )
        best = {(end.inputs, end.results): end for end in reversed(ends)}
        kept = [end for end in ends if best[end.inputs, end.results] is end][: self._block_width]
        return [Solution(graph, context, end, ends, stages, lead) for end in kept]

    @property
    def _block_width(self) -> int:
        return max(int(BLOCK_SHARE * self.freedom.width), 4)

    def _start(self, graph: Graph, given: Sequence[TensorSpec | Unplaced], context: Context) -> Partial:
        held: list[Held] = [its if isinstance(its, Unplaced) else (its,) for its in given]
        held += [(state_placement(graph, name, context),) for name in graph.state]
        seconds = 0.0
        if isinstance(first := given[0], TensorSpec):
            trial = self.lowering.conversion(first, entry_of(graph, first, context), context)
            held[0], seconds = trial.results, trial.seconds
        return Partial(tuple(map(self._number, held)), seconds)

    def _advance(
        self,
        graph: Graph,
        index: int,
        live: Sequence[int],
        placed_later: set[int],
        partials: Sequence[Partial],
        context: Context,
        lead: LayerPlan | None,
    ) -> tuple[list[int], list[Partial]]:
        node, places = graph.nodes[index], {tensor: place for place, tensor in enumerate(live)}
        call = self._call(graph, index, context, lead)
        operands = [places[tensor] for tensor in node.operands]
        # A move has what is then held of each operand, each result, and each operand as it was made.
        sources = dict(places)
        for place, tensor in enumerate((*node.operands, *node.results)):
            sources[tensor] = len(live) + place
        for place, tensor in enumerate(node.operands):
            if graph.last_uses[tensor] == index:
                sources[tensor] = len(live) + len(node.operands) + len(node.results) + place
        next_live = [tensor for tensor in sources if graph.last_uses.get(tensor, -1) > index or tensor in placed_later]
        picks = [sources[tensor] for tensor in next_live]

        reached: dict[tuple[int, ...], Partial] = {}
        errors, known = [], {}
        for partial in partials:
            given = tuple([partial.held[place] for place in operands])
            if given not in known:
                known[given] = self._moves_from(call, given)
            if isinstance(moves := known[given], PlanError):
                errors.append(moves)
                continue
            for choice, changes in moves:
                everything, cost = partial.held + changes, partial.cost + choice.cost
                held = tuple([everything[pick] for pick in picks])
                if (after := reached.get(held)) is None:
                    after = reached[held] = Partial(held, cost, partial, choice)
                elif is_cheaper(cost, after.cost):
                    after.cost, after.before, after.choice = cost, partial, choice
                after.ways_in.append((partial, choice))
        if not reached:
            raise errors[0].but()
        return next_live, list(reached.values())

    def _call(self, graph: Graph, index: int, context: Context, lead: LayerPlan | None) -> Call:
        node, demands = graph.nodes[index], self.lowering.demands
        heeds = not isinstance(node.op, FunctionCall) and demands.chooses_layout(node.op)
        return Call(
            node.op,
            context.with_next_layout(demands.layouts(graph, context).get(node.results[0]) if heeds else None),
            (),
            tuple(map(node.operands.index, node.operands)),
            tuple(graph.last_uses[tensor] > index for tensor in node.operands),
            graph.blueprint.splits.get(node.name),
            lead.children.get(node.attribute) if lead else None,
        )

    def _moves_from(self, call: Call, given: tuple[int, ...]) -> list[tuple[Choice, tuple[int, ...]]] | PlanError:
        if (call, given) not in self._moves:
            try:
                choices = self.chooser.choices(call._replace(held=tuple(self._held[number] for number in given)))
                self._moves[call, given] = [(choice, tuple(map(self._number, _changes(choice)))) for choice in choices]
            except PlanError as error:
                self._moves[call, given] = error
        return self._moves[call, given]

    def _number(self, held: Held) -> int:
        if (number := self._numbers.setdefault(held, len(self._held))) == len(self._held):
            self._held.append(held)
        return number

    def _best(self, graph: Graph, live: Sequence[int], partials: list[Partial], count: int) -> list[Partial]:
        """The cheapest for each placement of the large tensors, then the second cheapest, and so on."""
        if len(partials) <= count:
            return partials
        sizes = [graph.types[tensor].size for tensor in live]
        least = SMALL_SHARE * max(sizes)
        large = [place for place, size in enumerate(sizes) if size >= least]
        seen: Counter[tuple[int, ...]] = Counter()
        ranks = {}
        for partial in sorted(partials, key=lambda partial: round(partial.cost, 12)):
            seen[group := tuple([partial.held[place] for place in large])] += 1
            ranks[partial] = seen[group]
        return sorted(ranks, key=ranks.__getitem__)[:count]

    def _end(
        self,
        graph: Graph,
        given: Sequence[TensorSpec | Unplaced],
        live: Sequence[int],
        last: Partial,
        context: Context,
        ending: Ending,
    ) -> End:
        held: dict[int, tuple[TensorSpec, ...]] = {}
        for tensor, number in zip(live, last.held, strict=True):
            forms = self._held[number]
            held[tensor] = (
                (next(forms.placements(graph.types[tensor], context, None)),) if isinstance(forms, Unplaced) else forms
            )
        pairs = zip(graph.arguments.values(), given, strict=True)
        inputs = tuple(held[tensor][0] if isinstance(its, Unplaced) else its for tensor, its in pairs)
        targets = [(tensor, ending(name, inputs, held[tensor][0])) for name, tensor in graph.returned.items()]
        targets += [(new, state_placement(graph, name, context)) for name, (_, new) in graph.state.items()]
        results: list[TensorSpec] = []
        cost = last.cost
        for tensor, target in targets:
            trial = self.lowering.conversion(
                self.chooser.cheapest_source(held[tensor], target, context), target, context
            )
            held[tensor] += trial.results
            results += trial.results
            cost += trial.seconds
        return End(last, inputs, tuple(target for _, target in targets), tuple(results[: len(graph.returned)]), cost)


def entry_of(graph: Graph, given: TensorSpec, context: Context) -> TensorSpec:
    """The first input, as the graph's own fields ask for it."""
    if next(iter(graph.inputs.values())).dtype:
        return given
    return asked_for(given, graph.spec.input_placement, graph.spec.input_layout, context, "input")


def state_placement(graph: Graph, name: str, context: Context) -> TensorSpec:
    """It outlives a call, so it is the same for every input shape."""
    its_type = graph.types[graph.state[name][0]]
    context = context.for_type(its_type).without_slack
    return context.split(context.whole(its_type.device_shape), context.all_dims)


def _changes(choice: Choice) -> Iterator[Held]:
    yield from choice.held
    yield from ((result,) for result in choice.results)
    yield from (forms[:1] for forms in choice.held)


def _choices_to(last: Partial) -> tuple[Choice, ...]:
    choices = []
    while last.before and last.choice:
        choices.append(last.choice)
        last = last.before
    return tuple(reversed(choices))
