"""Gathers what a user should hear about a plan that works: a risk that they pinned, or a surprising cost."""

from collections.abc import Iterable, Iterator

from shardwright.errors import FieldPath, Location, Problem
from shardwright.manifest.document import Manifest
from shardwright.passes.dram_warnings import surprising_costs
from shardwright.passes.plan import MeshPlan, ModulePlan
from shardwright.target.decisions import PlanWarning


def gather_warnings(manifest: Manifest, plans: Iterable[MeshPlan]) -> tuple[Problem, ...]:
    """Each warning once for a module, however many layers, shapes and meshes raise it."""
    meshes: dict[tuple[str, Location], list[str]] = {}
    for plan in plans:
        for message, path in _of_mesh(plan):
            meshes.setdefault((message, manifest.locate(path, plan.mesh.name)), []).append(f"`{plan.mesh.name}`")
    return tuple(
        Problem(f"on {'meshes' if names[1:] else 'mesh'} {', '.join(names)}, {message}", location)
        for (message, location), names in meshes.items()
    )


def _of_mesh(plan: MeshPlan) -> Iterator[tuple[str, FieldPath]]:
    for warning in plan.warnings:
        yield warning.message, ("meshes", plan.mesh.name, *warning.field)
    for module in plan.modules:
        for warning in surprising_costs(module, plan):
            yield f"`{module.name}`: {warning.message}", ("modules", module.name, *warning.field)
        for warning, (first, *others) in _layers_by_warning(module).items():
            more = f" and {len(others)} more" if others else ""
            yield f"`{first}`{more}: {warning.message}", ("modules", module.name, *warning.field)


def _layers_by_warning(module: ModulePlan) -> dict[PlanWarning, dict[str, None]]:
    layers: dict[PlanWarning, dict[str, None]] = {}
    for case in module.cases:
        for path, layer in case.walk(module.name):
            for fact in layer.facts:
                if isinstance(fact, PlanWarning):
                    layers.setdefault(fact, {})[path] = None
    return layers
