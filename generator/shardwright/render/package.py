"""The files of a generated package."""

import re
from collections.abc import Iterator
from importlib.resources import files

from shardwright.hardware import BLACKHOLE
from shardwright.output import MARK
from shardwright.planning.context import Mesh
from shardwright.planning.expressions import Expression, call, list_of
from shardwright.planning.plan import MeshPlan, Plan, roles_text
from shardwright.render import formatting
from shardwright.render.classes import ClassWriter
from shardwright.render.environment import template
from shardwright.render.literal import comment_lines

_COPIED = files("shardwright_templates") / "package"
# They lie beside the runtime, so that the planner can import them without ttnn.
_OF_THE_RUNTIME = ("_checkpoint", "_prefixes")


def render_package(plan: Plan, *, formatted: bool = True) -> dict[str, str]:
    """Paths are relative to the package's folder. Formatting is slow, and code that is only run can do without."""
    # In a first line, `coding: x` or `coding=x` picks the file's encoding, and tools read `name:` as a directive.
    source = "".join(comment_lines(plan.file_name, 0)).replace(":", "%3A").replace("=", "%3D")[:60]
    header = f"{MARK} from {source}. Do not edit: change that, and generate again."
    meshes = tuple(_mesh_record(mesh) for mesh in plan.meshes)
    texts = {"__init__.py": template("package_init.py.j2").render(header=header, meshes=meshes)}
    helpers = set(_OF_THE_RUNTIME)
    for mesh in plan.meshes:
        texts[f"{mesh.mesh.name}.py"], used = _mesh_file(plan, mesh, header)
        helpers |= used
    if formatted:
        texts = {path: formatting.formatted(text) for path, text in texts.items()}
    runtime = sorted(f"_runtime/{file.name}" for file in (_COPIED / "_runtime").iterdir() if file.name.endswith(".py"))
    for path in (*runtime, *sorted(f"{name}.py" for name in helpers)):
        texts[path] = f"{MARK}. Do not edit.\n{_COPIED.joinpath(path).read_text(encoding='utf-8')}"
    return texts


def helper_modules() -> list[str]:
    """The modules that are copied into a package if its code names them."""
    names = (file.name.removesuffix(".py") for file in _COPIED.iterdir() if file.name.endswith(".py"))
    return sorted(name for name in names if not name.startswith("_"))


def _mesh_file(plan: Plan, mesh: MeshPlan, header: str) -> tuple[str, set[str]]:
    names = [module.name for module in mesh.modules]
    writer = ClassWriter(mesh.mesh, [*names, "Module", "ModuleList", "Parameter"])
    for module in mesh.modules:
        writer.add_module(module)
    code = _without_text("\n".join(writer.sources))
    helpers = {name for name in helper_modules() if re.search(rf"(?<![\w.]){name}\.", code)}
    rows, columns = mesh.mesh.shape
    layout = f", with `parallel: {roles_text(mesh.roles)}`" if mesh.mesh.chips > 1 else ""
    text = template("mesh.py.j2").render(
        header=header,
        summary=f"Layers for {rows}x{columns} of a {mesh.mesh.system.name}{layout}.{_opening_advice(mesh.mesh)}",
        imports=list(_imports(plan, code, helpers)),
        exported=list_of(*sorted(names, key=_export_order)),
        mesh=_mesh_record(mesh),
        has_lists=bool(re.search(r"\bModuleList\(", code)),
        classes=writer.sources,
    )
    return text, helpers


def _opening_advice(mesh: Mesh) -> str:
    if mesh.chip.arch != BLACKHOLE or mesh.chips in (1, mesh.system.chips):
        return ""
    return (
        f"\n\nOpen all {mesh.system.chips} chips, and take this mesh with `create_submesh`. A fabric on only a "
        "part of a Blackhole system times out, and can leave the boards needing a reset."
    )


def _export_order(name: str) -> tuple[bool, list[str]]:
    """As linters want `__all__`: constants first, and numbers by their value."""
    return not (name.isupper() and len(name) > 1), [
        part.zfill(20) if part.isdigit() else part for part in re.findall(r"\d+|.", name)
    ]


def _without_text(code: str) -> str:
    """Docstrings, strings and comments may hold words that look like names."""
    return re.sub(r'""".*?"""|"[^"\n]*"|#[^\n]*', "", code, flags=re.DOTALL)


def _imports(plan: Plan, code: str, helpers: set[str]) -> Iterator[str]:
    bases = "Module, Parameter" if re.search(r"\bParameter\(", code) else "Module"
    if "torch." in code:
        yield "import torch"
    yield "import ttnn"
    if plan.host == "tt_dit":
        yield f"from {plan.host_import} import {bases}"
    yield ""
    yield "from . import _runtime as runtime"
    if helpers:
        yield f"from . import {', '.join(sorted(helpers))}"
    if plan.host != "tt_dit":
        yield f"from ._runtime import {bases}"


def _mesh_record(plan: MeshPlan) -> Expression:
    mesh = plan.mesh
    fields: dict[str, Expression] = {"shape": mesh.shape, "grid": (mesh.chip.columns, mesh.chip.rows)}
    steps = (step for module in plan.modules for case in module.cases for _, step in case.schedule())
    if any(step.collective and step.collective.topology == "ring" for step in steps):
        fields["ring"] = True
    return call("runtime.Mesh", mesh.name, arch=mesh.chip.arch.name, **fields)
