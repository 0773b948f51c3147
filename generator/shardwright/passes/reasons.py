"""Says why the search chose each layer's split and roles, from the times of the plans that chose otherwise."""

from collections.abc import Iterator, Mapping
from math import inf

from shardwright.passes.assign import End, Partial, Solution
from shardwright.passes.choices import OTHER_WEIGHTS_PENALTY, Choice
from shardwright.passes.lowering import Lowering
from shardwright.passes.plan import roles_text
from shardwright.target.decisions import Decision, decide
from shardwright.target.sizes import time_text


def reasons(solution: Solution, lowering: Lowering, *, counts_weights: bool) -> Iterator[Decision]:
    """Plans are compared as wholes, with their results converted to where the chosen plan has them."""
    remaining = {end.last: _cost_as_chosen(end, solution, lowering) - end.last.cost for end in solution.all_ends}
    found = []
    for node, chosen, stage in reversed(
        list(zip(solution.graph.nodes, solution.choices, solution.stages, strict=True))
    ):
        totals: dict[Choice, float] = {}
        before: dict[Partial, float] = {}
        for after in stage:
            for partial, choice in after.ways_in:
                rest = choice.cost + remaining.get(after, inf)
                before[partial] = min(before.get(partial, inf), rest)
                totals[choice] = min(totals.get(choice, inf), partial.cost + rest)
        remaining = before
        if chosen.roles and chosen.roles != solution.context.roles and not getattr(node.op, "spec").parallel:  # noqa: B009
            by_roles = _least({choice: roles_text(choice.roles) for choice in totals if choice.roles}, totals)
            found.append(_decision(f"{node.name}.parallel", roles_text(chosen.roles), by_roles, counts_weights))
        by_split = _least({choice: choice.split for choice in totals if choice.split}, totals)
        if chosen.split and len(by_split) > 1:
            found.append(_decision(f"{node.name}.split", chosen.split, by_split, counts_weights))
    return reversed(found)


def _cost_as_chosen(end: End, solution: Solution, lowering: Lowering) -> float:
    pairs = zip(end.results, solution.results, strict=True)
    return end.cost + sum(lowering.conversion(its, chosen.soiled(), solution.context).seconds for its, chosen in pairs)


def _least(values: Mapping[Choice, str], totals: Mapping[Choice, float]) -> dict[str, float]:
    least: dict[str, float] = {}
    for choice, value in values.items():
        least[value] = min(least.get(value, inf), totals[choice])
    return least


def _decision(name: str, chosen: str, totals: Mapping[str, float], counts_weights: bool) -> Decision:
    def verdict(extra: float) -> str:
        if extra == inf:
            return "was dropped by the search as too slow"
        if extra >= OTHER_WEIGHTS_PENALTY / 2:
            return "would not fit, or not share the weights of the other shapes"
        return f"adds {time_text(extra)}" if extra > 1e-9 else "is no better for the layers after this one"

    others = sorted((total - totals[chosen], value) for value, total in totals.items() if value != chosen)
    measure = "estimated time, with a charge for weights since DRAM is short" if counts_weights else "estimated time"
    compared = "".join(f"; `{value}` {verdict(extra)}" for extra, value in others[:3])
    return decide(name, chosen, f"gives the whole graph the least {measure}{compared}")
