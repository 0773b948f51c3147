"""From a manifest to its plan, or to everything that stands in the way."""

from collections.abc import Collection, Iterator
from functools import partial

from shardwright.errors import DoesNotFit, PlanError, Problem, ShardwrightError
from shardwright.manifest.document import Manifest
from shardwright.passes.advice import what_would_fit
from shardwright.passes.meshes import plan_mesh
from shardwright.passes.plan import MeshPlan, Plan
from shardwright.passes.torch_calls import check_torch_call
from shardwright.passes.warnings import gather_warnings

MAX_ADVISED_ERRORS = 3  # finding what would fit means planning again, several times for each


def plan_manifest(
    manifest: Manifest, meshes: Collection[str] | None = None, modules: Collection[str] | None = None
) -> Plan:
    """`meshes` and `modules` keep only those named. Roles are still chosen for all the modules of its mesh."""
    plans: list[MeshPlan] = []
    problems: list[Problem] = []
    for name, spec in manifest.meshes.items():
        if meshes is None or name in meshes:
            try:
                plans.append(plan_mesh(name, spec, manifest.modules[name], manifest.host).only(modules))
                for module in plans[-1].modules:
                    check_torch_call(module)
            except PlanError as error:
                problems += _problems(manifest, name, error)
    if problems:
        raise ShardwrightError(problems)
    warnings = gather_warnings(manifest, plans)
    return Plan(manifest.name, manifest.file_name, manifest.host, manifest.host_import, tuple(plans), warnings)


def _problems(manifest: Manifest, mesh: str, first: PlanError) -> Iterator[Problem]:
    """Planning stops at one module's error, so the others are planned alone to find theirs."""
    spec, modules = manifest.meshes[mesh], manifest.modules[mesh]
    errors = [first]
    for name in (name for name in modules if first.module and name != first.module):
        try:
            plan_mesh(mesh, spec, {name: modules[name]}, manifest.host)
        except PlanError as other:
            errors.append(other)
    for index, error in enumerate(errors):
        message = f"on mesh `{mesh}`, {error.described()}"
        if isinstance(error, DoesNotFit) and not error.path and index < MAX_ADVISED_ERRORS:
            concerned = {error.module: modules[error.module]} if error.module and errors[1:] else modules
            message += f" {what_would_fit(spec, concerned, partial(plan_mesh, mesh, host=manifest.host))}"
        path = ("modules", error.module, *error.path) if error.module else ("meshes", mesh, *error.path)
        yield Problem(message, manifest.locate(path, mesh))
