"""Gives all copies of a block one plan, where that costs next to nothing.

The search plans the first and the last copy for their neighbours. That may save one conversion in the whole model, and
adds a second `forward` of the block, with classes of its own, to the generated code.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from shardwright.passes.assign import Solution

NEGLIGIBLE = 0.005  # of a module's estimated time. The estimate cannot rank plans that are this close
LEAST_COPIES = 3


def usual_plans(module: Solution) -> tuple[Solution, ...]:
    """For each block whose copies have several plans, the one that most of them have."""
    counts: dict[object, Counter[Solution]] = defaultdict(Counter)
    for plan in _inner_plans(module):
        counts[plan.subject][plan] += 1
    repeated = (its for its in counts.values() if len(its) > 1 and max(its.values()) >= LEAST_COPIES)
    return tuple(its.most_common(1)[0][0] for its in repeated)


def _inner_plans(solution: Solution) -> Iterator[Solution]:
    """The blocks that it calls, and the copies in those that are a `repeat`."""
    for inner in (choice.inner for choice in solution.choices if isinstance(choice.inner, Solution)):
        yield from _inner_plans(inner) if getattr(inner.graph.spec, "repeat", None) else [inner]
