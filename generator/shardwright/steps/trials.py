"""Lowers one way of computing a layer aside, to find whether it fits and how long it takes."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

from shardwright.errors import PlanError
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import LayerPlan, Value

Form = Callable[[Builder, Value], Value]


def tried(b: Builder, x: Value, form: Form) -> LayerPlan | None:
    """None if it is refused, or overflows L1 or DRAM by itself. `b` is left as it is."""
    trial = Builder(b.context, x.spec, _no_children)
    try:
        y = form(trial, trial.inputs[0])
    except PlanError:
        return None
    plan = trial.finish("trial", "", [y], {}, {})
    fits = plan.peaks.l1_bytes <= b.mesh.l1_budget and plan.peaks.dram_bytes_if_input_freed <= b.mesh.dram_budget
    return plan if fits else None


def is_faster(b: Builder, x: Value, form: Form, other: Form) -> bool:
    """Whether `form` fits, and beats `other`. Each is charged any change of layout that the next layer would make."""
    own = tried(b, x, partial(_in_next_layout, form))
    others = own and tried(b, x, partial(_in_next_layout, other))
    return own is not None and (others is None or own.seconds < others.seconds)


def _in_next_layout(form: Form, b: Builder, x: Value) -> Value:
    y = form(b, x)
    return on_chip.to_layout(b, y, b.context.next_layout or y.spec.layout)


def _no_children(*_: object) -> NoReturn:
    raise AssertionError("a form has no layers inside it")
