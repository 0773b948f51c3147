"""Where a module's estimated time goes, step by step."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.steps.pricing import op_name
from shardwright.steps.records import LayerPlan, Step, join_path
from shardwright.target.costs.cost import Bound


@dataclass(frozen=True)
class StepReport:
    """One call of ttnn. Times are of one run."""

    layer: str  # the first that has it
    op: str
    runs: int  # in this layer, and in all that are planned as it is
    programs: int
    estimated_seconds: float
    bound: Bound
    roofline_seconds: float  # of its arithmetic, DRAM traffic or link traffic at the published peaks
    is_backed: bool  # by published times of this op on this architecture


def steps_of(case: LayerPlan) -> tuple[StepReport, ...]:
    """In the order in which they first run. Views and frees take no time, and are left out."""
    runs: Counter[tuple[LayerPlan, int]] = Counter()
    firsts: dict[tuple[LayerPlan, int], tuple[str, Step]] = {}
    for key, path, step, times in _walk(case, "", 1):
        runs[key] += times
        firsts.setdefault(key, (path, step))
    return tuple(
        StepReport(path, op_name(step.expression), runs[key], step.programs, *step.cost)
        for key, (path, step) in firsts.items()
    )


def _walk(layer: LayerPlan, path: str, times: int) -> Iterator[tuple[tuple[LayerPlan, int], str, Step, int]]:
    for index, step in enumerate(layer.steps):
        if step.child:
            child, plan = step.child
            yield from _walk(plan, join_path(path, child.path), times * step.times)
            if step.calls:
                yield (layer, index), path, _around_each_call(step, plan), times * step.calls
        elif step.seconds:
            yield (layer, index), join_path(path, step.serves), step, times


def _around_each_call(loop: Step, plan: LayerPlan) -> Step:
    programs, seconds = loop.programs // loop.times - plan.programs, loop.seconds / loop.times - plan.seconds
    return Step(loop.kind, loop.expression, (), programs, seconds, bound="dram", is_backed=False)
