"""`parallel: auto`: tries every use of the axes, and keeps the one with the least estimated time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from math import inf

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.mesh import SPATIAL_ROLES, Role
from shardwright.passes.choices import is_cheaper
from shardwright.passes.modules import input_types
from shardwright.passes.plan import Alternative, MeshPlan, roles_text
from shardwright.steps.context import Mesh, Roles, role_of, roles_of
from shardwright.target.decisions import decide
from shardwright.target.shared_axes import can_be_shared
from shardwright.target.sizes import size_text

_PREFERENCE: tuple[Role, ...] = ("batch", "height", "width", "sequence", "time", "tensor")  # where estimates are equal

# Improves on the best plan, given the other roles that fit, best first.
Refine = Callable[[MeshPlan, Sequence[Roles]], MeshPlan]


def candidate_roles(mesh: Mesh, modules: Iterable[LayerSpec]) -> list[Roles]:
    """A role is tried if it splits some input."""
    useful: set[Role | None] = {"tensor"}
    for spec in modules:
        try:
            types = [its for case in input_types(spec) for its in case.values()]
        except PlanError:  # planning the module reports it
            continue
        useful.update(role_of(name) for its in types for name, size in its.sizes.items() if size > 1)
        if any(its.dtype == "ids" for its in types):
            useful.add("sequence")
    choices: list[Role | None] = [*(role for role in _PREFERENCE if role in useful), None]
    plain = product(choices if mesh.shape[0] > 1 else [None], choices if mesh.shape[1] > 1 else [None])
    return [*plain, *(_sharing_an_axis(mesh) if useful >= set(SPATIAL_ROLES) else ())]


def _sharing_an_axis(mesh: Mesh) -> Iterator[Roles]:
    """For videos: two of their three roles on one axis, and the third on the other."""
    for axis in (axis for axis in (0, 1) if can_be_shared(mesh.shape[axis])):
        for pair in combinations(SPATIAL_ROLES, 2):
            roles = SPATIAL_ROLES if mesh.shape[1 - axis] > 1 else pair
            yield roles_of({role: (axis if role in pair else 1 - axis,) for role in roles})


def choose_layout(
    candidates: Iterable[Roles], plan: Callable[[Roles], MeshPlan], refine: Refine, price: float
) -> MeshPlan:
    """`price` is the seconds that a byte of weights counts as, where the modules of a mesh are short of DRAM."""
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
            pinned = f"`parallel: {roles_text(roles)}`"
            lead = f"The nearest is {pinned}:" if isinstance(nearest, DoesNotFit) else f"With {pinned},"
            nearest = nearest.but(message=f"no parallel plan works. {lead} {nearest.message}")
        raise nearest

    best, *others = sorted(plans, key=lambda plan: round(cost_of(plan, price), 9))
    best = refine(best, [other.roles for other in others])
    alternatives = (
        Alternative(best.roles, best.seconds, "has the least estimated time"),
        *(Alternative(other.roles, other.seconds, _why_slower(other, best)) for other in others),
        *(Alternative(roles, None, error.described()) for roles, error in failures),
    )
    reason = (
        f"the least estimated time of {len(plans)} parallel plans that fit"
        if others
        else "the only parallel plan that fits"
    )
    reason += ", with a charge for weights since the mesh's modules are short of DRAM" if price else ""
    return replace(best, decisions=(decide("parallel", roles_text(best.roles), reason),), alternatives=alternatives)


def cost_of(plan: MeshPlan, price: float) -> float:
    return plan.seconds + price * plan.resident_bytes


def _distance(error: PlanError) -> tuple[int, float]:
    """How far from working: furthest if a pin rules the roles out, and nearest if each module fits alone."""
    if not isinstance(error, DoesNotFit):
        return 2, inf
    return 1 if error.module else 0, error.short_bytes or inf


def _why_slower(plan: MeshPlan, best: MeshPlan) -> str:
    def totals(of: MeshPlan) -> tuple[int, int]:
        cases = [case for module in of.modules for case in module.cases * module.spec.copies]
        return sum(case.programs for case in cases), sum(case.received_bytes for case in cases)

    if is_cheaper(plan.seconds, best.seconds):
        kept, best_kept = size_text(plan.resident_bytes), size_text(best.resident_bytes)
        return f"is faster, but keeps {kept} on each chip against {best_kept}"
    (programs, received), (best_programs, best_received) = totals(plan), totals(best)
    causes = []
    if received > best_received:
        causes.append(f"receives {size_text(received)} per chip against {size_text(best_received)}")
    if programs > best_programs:
        causes.append(f"runs {programs} programs against {best_programs}")
    if any(role is None and chips > 1 for role, chips in zip(plan.roles, plan.mesh.shape, strict=False)):
        causes.append("repeats its work along an axis")
    ratio = plan.seconds / best.seconds
    if ratio < 1 + 1e-6:
        return "is estimated to take as long, and comes later in the order of preference"
    return f"takes {ratio:.2f} times as long: it {' and '.join(causes) or 'gives each chip more work or more padding'}"
