"""The choice among several forms of one op, each of which may have an objection."""

from collections.abc import Mapping
from typing import TypeVar

from shardwright.errors import PlanError
from shardwright.steps.builder import Builder
from shardwright.target.sizes import size_text

Form = TypeVar("Form", bound=str)


def choose_form(
    b: Builder, pinned: Form | None, objections: Mapping[Form, str | None], merits: Mapping[Form, str]
) -> Form:
    """The pinned form, or else the first with no objection. The last of `objections` never has one."""
    possible = [form for form, objection in objections.items() if objection is None]
    if pinned and pinned not in possible:
        others = " or ".join(f"`{form}`" for form in possible)
        raise PlanError(f"`form: {pinned}` {objections[pinned]}. Leave it out, or use {others}.", "form")
    chosen = pinned or possible[0]
    ahead = list(objections)[: list(objections).index(possible[0])]
    reasons = [merits[chosen], *(f"`{form}` {objections[form]}" for form in ahead)]
    b.decide("form", chosen, "; ".join(reasons), pinned=pinned is not None)
    return chosen


def l1_objection(needed: int, free: int) -> str | None:
    return f"needs {size_text(needed)} of L1, and {size_text(max(free, 0))} is free" if needed > free else None
