"""The file of one mesh."""

from collections.abc import Collection, Iterator, Sequence

from shardwright.emit.classes import file_view
from shardwright.emit.declarations import with_named_declarations
from shardwright.emit.defaults import without_defaults
from shardwright.emit.environment import template
from shardwright.emit.naming import Names
from shardwright.emit.sharing import with_named_configs, with_shared_calls
from shardwright.emit.trees import nodes
from shardwright.emit.views import Assignment, FileView
from shardwright.passes.plan import MeshPlan, Plan, roles_text
from shardwright.steps.context import Mesh
from shardwright.target.expressions import Expression, Name, call, list_of
from shardwright.target.hardware import BLACKHOLE

_HOST_CLASSES = ("Module", "ModuleList", "Parameter")
_MAX_LISTED = 12  # names in the docstring
_USUAL_L1_SMALL_SIZE = 32768  # the default in the runtime's `Mesh`


def mesh_file(plan: Plan, mesh: MeshPlan, header: str, helpers: Collection[str]) -> tuple[str, list[str]]:
    """Its text, and those of the `helpers` that it imports."""
    exported = [module.name for module in mesh.modules]
    names = Names([*exported, *_HOST_CLASSES, *helpers, "MESH"])
    view = without_defaults(file_view(mesh, names))
    names.reserve(_names_in(view))  # a variable would hide a function of its name
    view = with_named_declarations(with_named_configs(with_shared_calls(view, names), names), names)

    used = _names_in(view)
    modules = {name.partition(".")[0] for name in used if "." in name}
    imported = sorted(modules.intersection(helpers))
    classes = [name for name in _HOST_CLASSES if name in used]
    text = template("mesh.py.j2").render(
        header=header,
        summary="\n\n".join(_summary(mesh, view)),
        imports=list(_imports(plan, classes, imported, with_torch="torch" in modules)),
        exported=list_of(*exported),
        mesh=mesh_record(mesh),
        defines_list=plan.host == "tt_dit" and "ModuleList" in classes,
        file=view,
    )
    return text, imported


def _names_in(view: FileView) -> set[str]:
    parts = list(nodes(view))
    lists = {"ModuleList" for part in parts if isinstance(part, Assignment) and part.each}
    return lists | {part.path for part in parts if isinstance(part, Name)}


def _imports(plan: Plan, classes: Sequence[str], helpers: Sequence[str], *, with_torch: bool) -> Iterator[str]:
    if with_torch:
        yield "import torch"
    yield "import ttnn"
    if plan.host == "tt_dit":
        yield f"from {plan.host_import} import {', '.join(name for name in classes if name != 'ModuleList')}"
    yield ""
    yield "from . import _runtime as runtime"
    if helpers:
        yield f"from . import {', '.join(helpers)}"
    if plan.host != "tt_dit":
        yield f"from ._runtime import {', '.join(classes)}"


def _summary(plan: MeshPlan, view: FileView) -> Iterator[str]:
    """The paragraphs of the docstring, which maps the file."""
    mesh, (rows, columns) = plan.mesh, plan.mesh.shape
    layout = f", with `parallel: {roles_text(plan.roles)}`" if mesh.chips > 1 else ""
    yield f"Layers for {rows}x{columns} of a {mesh.system.name}{layout}."
    for module in (module for module in plan.modules if module.roles != plan.roles):
        yield f"`{module.name}` has `parallel: {roles_text(module.roles)}`."
    if plan.turns:
        yield "The modules do not fit in DRAM together. `MESH.turns` has those that take turns: see `runtime.Turns`."
    if _needs_submesh(mesh):
        yield (
            f"Open all {mesh.system.chips} chips, and take this mesh with `create_submesh`. A fabric on only a "
            "part of a Blackhole system times out, and can leave the boards needing a reset."
        )
    if view.inner:
        yield (
            f"The manifest's modules come first, and check their inputs: {_listed([m.name for m in plan.modules])}. "
            f"Their parts follow, from the outside in: {_listed([group[0].name.path for group in view.inner])}."
        )
    ending = [
        text
        for part, text in (
            (view.functions, "the collectives that several classes call"),
            (view.configs, "settings and ttnn's configs, each named once"),
            (view.rows, "a table with a row for each use of a part, which has its sizes and the planner's reasons"),
        )
        if part
    ]
    if ending:
        yield f"The file ends with {'; then '.join(ending)}."


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(f"`{name}`" for name in names[:_MAX_LISTED]) + more


def _needs_submesh(mesh: Mesh) -> bool:
    return mesh.chip.arch == BLACKHOLE and mesh.chips not in (1, mesh.system.chips)


def mesh_record(plan: MeshPlan) -> Expression:
    mesh = plan.mesh
    fields: dict[str, Expression] = {"shape": mesh.shape, "grid": (mesh.chip.columns, mesh.chip.rows)}
    steps = (step for module in plan.modules for case in module.cases for _, step in case.schedule())
    if any(step.collective and step.collective.topology == "ring" for step in steps):
        fields["ring"] = True
    if mesh.fabric != "line":
        fields["fabric"] = mesh.fabric
    if mesh.l1_small_size != _USUAL_L1_SMALL_SIZE:
        fields["l1_small_size"] = mesh.l1_small_size
    if mesh.chips != mesh.system.chips:
        fields["system_chips"] = mesh.system.chips
    if plan.turns:
        fields["turns"] = plan.turns
    return call("runtime.Mesh", mesh.name, arch=mesh.chip.arch.name, **fields)
