"""From a manifest to its plan, or to everything that stands in the way."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from shardwright.errors import DoesNotFit, PlanError, Problem, ShardwrightError
from shardwright.manifest.document import Host, Manifest
from shardwright.manifest.layer import Compute, LayerSpec
from shardwright.manifest.mesh import MeshSpec
from shardwright.passes.advice import what_would_fit
from shardwright.passes.layouts import candidate_roles, choose_layout
from shardwright.passes.lowering import Lowering
from shardwright.passes.memory import mesh_dram_bytes, mesh_l1_small_bytes, resident_bytes
from shardwright.passes.modules import plan_module
from shardwright.passes.plan import MeshPlan, Plan, roles_text
from shardwright.passes.warnings import gather_warnings
from shardwright.steps.context import Context, Mesh, Roles
from shardwright.target.decisions import decide

MAX_ADVISED_ERRORS = 3  # finding what would fit means planning again, several times for each


def plan_manifest(
    manifest: Manifest, meshes: Collection[str] | None = None, modules: Collection[str] | None = None
) -> Plan:
    """`meshes` and `modules` keep only those named. A layout is still chosen for all the modules of its mesh."""
    plans: list[MeshPlan] = []
    problems: list[Problem] = []
    for name, spec in manifest.meshes.items():
        if meshes is None or name in meshes:
            try:
                plans.append(plan_mesh(name, spec, manifest.modules[name], manifest.host).only(modules))
            except PlanError as error:
                problems += _problems(manifest, name, error)
    if problems:
        raise ShardwrightError(problems)
    warnings = gather_warnings(manifest, plans)
    return Plan(manifest.name, manifest.file_name, manifest.host, manifest.host_import, tuple(plans), warnings)


def plan_mesh(name: str, spec: MeshSpec, modules: Mapping[str, LayerSpec], host: Host) -> MeshPlan:
    mesh = Mesh.from_spec(name, spec)
    plan = partial(_plan_layout, mesh, spec, modules, host)
    if spec.parallel == "auto":
        return choose_layout(candidate_roles(mesh, modules.values()), plan)
    role_of = {axis: role for role, axes in spec.parallel.items() for axis in axes}
    return plan((role_of.get(0), role_of.get(1)))


def _plan_layout(mesh: Mesh, spec: MeshSpec, modules: Mapping[str, LayerSpec], host: Host, roles: Roles) -> MeshPlan:
    context = Context(mesh, roles, spec.sync, spec.collectives, Compute(), host, spec.parallel == "auto")
    lowering = Lowering()
    plans = []
    for name, module in modules.items():
        try:
            plans.append(plan_module(name, module, context, lowering))
        except PlanError as error:
            error.module = name
            raise
    decision = decide("parallel", roles_text(roles), "as the manifest says", pinned=True)
    dram, l1_small = mesh_dram_bytes(plans, mesh), mesh_l1_small_bytes(plans, mesh)
    return MeshPlan(mesh, roles, tuple(plans), dram, l1_small, (decision,), resident_bytes=resident_bytes(plans))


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
