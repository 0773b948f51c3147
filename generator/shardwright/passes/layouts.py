"""`parallel: auto`: tries every use of the axes, and keeps the one with the least estimated time."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from math import inf

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.mesh import Role
from shardwright.passes.modules import input_shapes
from shardwright.passes.plan import Alternative, MeshPlan, roles_text
from shardwright.steps.context import IMAGE_DIMS, TOKEN_DIMS, Mesh, Roles
from shardwright.target.decisions import decide
from shardwright.target.placement import device_shape
from shardwright.target.sizes import size_text

_PREFERENCE: tuple[Role, ...] = ("batch", "height", "width", "sequence", "tensor")  # where estimates are equal


def candidate_roles(mesh: Mesh, modules: Iterable[LayerSpec]) -> list[Roles]:
    """A role is tried if it splits some input. `time` is not, since it splits the same dim as `batch`."""
    useful: set[Role] = {"tensor"}
    for shape in (shape for spec in modules for shape in input_shapes(spec) if len(shape) in (3, 4)):
        dims, sizes = TOKEN_DIMS if len(shape) == 3 else IMAGE_DIMS, device_shape(shape)
        useful.update(role for role, dim in dims.items() if sizes[dim] > 1)
    choices: list[Role | None] = [*(role for role in _PREFERENCE if role in useful), None]
    return list(product(choices if mesh.shape[0] > 1 else [None], choices if mesh.shape[1] > 1 else [None]))


def choose_layout(candidates: Iterable[Roles], plan: Callable[[Roles], MeshPlan]) -> MeshPlan:
    plans: list[MeshPlan] = []
    failures: list[tuple[Roles, PlanError]] = []
    for roles in candidates:
        try:
            plans.append(plan(roles))
        except PlanError as error:
            failures.append((roles, error))
    if not plans:
        roles, nearest = min(failures, key=lambda failure: _distance(failure[1]))
        if len({error.message for _, error in failures}) > 1:
            layout = f"`parallel: {roles_text(roles)}`"
            lead = f"The nearest is {layout}:" if isinstance(nearest, DoesNotFit) else f"With {layout},"
            nearest.message = f"no layout works. {lead} {nearest.message}"
        raise nearest

    best, *others = sorted(plans, key=lambda plan: round(_seconds(plan), 9))
    alternatives = (
        Alternative(best.roles, _seconds(best), "has the least estimated time"),
        *(Alternative(other.roles, _seconds(other), _why_slower(other, best)) for other in others),
        *(Alternative(roles, None, error.described()) for roles, error in failures),
    )
    reason = f"the least estimated time of {len(plans)} layouts that fit" if others else "the only layout that fits"
    return replace(best, decisions=(decide("parallel", roles_text(best.roles), reason),), alternatives=alternatives)


def _distance(error: PlanError) -> tuple[int, float]:
    """From a plan. A layout that a pin rules out is furthest, and one whose modules each fit alone is nearest."""
    if not isinstance(error, DoesNotFit):
        return 2, inf
    return 1 if error.module else 0, error.short_bytes or inf


def _seconds(plan: MeshPlan) -> float:
    return sum(module.spec.copies * case.seconds for module in plan.modules for case in module.cases)


def _why_slower(plan: MeshPlan, best: MeshPlan) -> str:
    def totals(of: MeshPlan) -> tuple[int, int]:
        cases = [case for module in of.modules for case in module.cases * module.spec.copies]
        return sum(case.programs for case in cases), sum(case.received_bytes for case in cases)

    (programs, received), (best_programs, best_received) = totals(plan), totals(best)
    causes = []
    if received > best_received:
        causes.append(f"receives {size_text(received)} per chip against {size_text(best_received)}")
    if programs > best_programs:
        causes.append(f"runs {programs} programs against {best_programs}")
    if any(role is None and chips > 1 for role, chips in zip(plan.roles, plan.mesh.shape, strict=True)):
        causes.append("repeats its work along an axis")
    ratio = _seconds(plan) / _seconds(best)
    if ratio < 1 + 1e-6:
        return "is estimated to take as long, and comes later in the order of preference"
    return f"takes {ratio:.2f} times as long: it {' and '.join(causes) or 'gives each chip more work or more padding'}"
