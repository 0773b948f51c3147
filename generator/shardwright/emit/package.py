"""The files of a generated package."""

import ast
from collections.abc import Iterator
from importlib.resources import files

from shardwright.emit import formatting
from shardwright.emit.environment import template
from shardwright.emit.literal import comment_lines
from shardwright.emit.mesh_file import mesh_file, mesh_record
from shardwright.emit.part_cases import part_cases_file
from shardwright.files.output import MARK
from shardwright.passes.plan import Plan

_COPIED = files("shardwright_templates") / "package"
# They lie beside the runtime, so that the planner can import them without ttnn.
_OF_THE_RUNTIME = ("_checkpoint.py", "_prefixes.py", "_torch_settings.py")
COPY_HEADER = f"{MARK}. Do not edit."


def render_package(plan: Plan, *, formatted: bool = True) -> dict[str, str]:
    """The package with its own runtime, by paths in its folder. Code that is only run can skip the slow formatting."""
    # In a first line, `coding: x` or `coding=x` picks the file's encoding, and tools read `name:` as a directive.
    source = "".join(comment_lines(plan.file_name, 0)).replace(":", "%3A").replace("=", "%3D")[:60]
    header = f"{MARK} from {source}. Do not edit: change that, and generate again."
    meshes = tuple(mesh_record(mesh) for mesh in plan.meshes)
    is_pipeline = any(its.spec.torch and its.spec.torch.component for mesh in plan.meshes for its in mesh.modules)
    texts = {
        "__init__.py": template("package_init.py.j2").render(header=header, meshes=meshes, is_pipeline=is_pipeline)
    }
    helpers: set[str] = set()
    for mesh in plan.meshes:
        texts[f"{mesh.mesh.name}.py"], used = mesh_file(plan, mesh, header, helper_modules())
        helpers.update(name for helper in used for name in _with_imports(helper))
    if formatted:
        texts = {path: formatting.formatted(text) for path, text in texts.items()}
    for mesh in plan.meshes:
        texts |= part_cases_file(mesh, header)
    for path in (*runtime_paths(), *sorted(f"{name}.py" for name in helpers)):
        texts[path] = f"{COPY_HEADER}\n{_COPIED.joinpath(path).read_text(encoding='utf-8')}"
    return texts


def runtime_paths() -> list[str]:
    inside = (f"_runtime/{file.name}" for file in (_COPIED / "_runtime").iterdir() if file.name.endswith(".py"))
    return [*sorted(inside), *_OF_THE_RUNTIME]


def helper_modules() -> list[str]:
    """The modules that are copied into a package if its code names them."""
    names = (file.name.removesuffix(".py") for file in _COPIED.iterdir() if file.name.endswith(".py"))
    return sorted(name for name in names if not name.startswith("_"))


def _with_imports(helper: str) -> Iterator[str]:
    """A helper module, and the others that it needs."""
    yield helper
    for node in ast.parse(_COPIED.joinpath(f"{helper}.py").read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            for name in {node.module or alias.name for alias in node.names}.intersection(helper_modules()):
                yield from _with_imports(name)
