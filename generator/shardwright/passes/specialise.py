"""Merges the plans of one layer for several inputs into what becomes one class."""

from collections.abc import Hashable, Sequence

from shardwright.passes.plan import Specialisation
from shardwright.steps.records import LayerPlan, Value


class LookAlikes(Exception):
    """Two different inputs or outputs have one shape on each chip, so that `forward` could not tell them apart."""


class Specialiser:
    def __init__(self) -> None:
        self._merged: dict[tuple[LayerPlan, ...], Specialisation] = {}

    def module(self, cases: Sequence[LayerPlan]) -> Specialisation:
        """`gather_output` must also tell a module's outputs apart, to drop the right padding."""
        for index in range(len(cases[0].outputs)):
            wholes: dict[Hashable, Hashable] = {}
            for spec in (case.outputs[index].spec for case in cases):
                whole = (spec.shape, spec.placement)
                if wholes.setdefault((spec.local, bool(spec.l1)), whole) != whole:
                    raise LookAlikes
        return self._layer(tuple(cases))

    def _layer(self, plans: tuple[LayerPlan, ...]) -> Specialisation:
        if plans not in self._merged:
            cases = _distinct(plans)
            members = tuple(dict.fromkeys(member for case in cases for member in case.members))
            called: dict[str, list[LayerPlan]] = {}
            for child, plan in (step.child for case in cases for step in case.steps if step.child):
                called.setdefault(child.name, []).append(plan)
            children = {name: self._layer(tuple(plans)) for name, plans in called.items()}
            resident = sum(member.dram_bytes for member in members) + sum(c.resident_bytes for c in children.values())
            held = frozenset().union(*(c.program_memory for c in cases), *(c.program_memory for c in children.values()))
            self._merged[plans] = Specialisation(cases, members, children, resident, held)
        return self._merged[plans]


def _as_a_chip_sees_it(value: Value) -> Hashable:
    return value.spec.local, value.spec.dtype, value.spec.layout, bool(value.spec.l1)


def _distinct(plans: Sequence[LayerPlan]) -> tuple[LayerPlan, ...]:
    cases: dict[Hashable, LayerPlan] = {}
    for plan in plans:
        first = cases.setdefault((plan.continues_video, *map(_as_a_chip_sees_it, plan.inputs)), plan)
        if (first.inputs, first.outputs) != (plan.inputs, plan.outputs):
            raise LookAlikes
    return tuple(cases.values())
