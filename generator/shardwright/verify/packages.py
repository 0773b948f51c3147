"""Imports a generated package from any folder."""

import importlib.util
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType

from shardwright.passes.plan import Plan

_numbers = itertools.count()


def write_package(files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def import_plan(plan: Plan, edit: Callable[[str], str] | None = None, *, mesh: str | None = None) -> ModuleType:
    """The generated module of `mesh`, or of the first. `edit` may change its text."""
    from shardwright.emit import render_package  # slow to import, and a child process has no use for it

    mesh = mesh or plan.meshes[0].mesh.name
    files, folder = render_package(plan, formatted=False), Path(tempfile.mkdtemp(dir=_scratch().name))
    if edit:
        files[f"{mesh}.py"] = edit(files[f"{mesh}.py"])
    runtime = {path: files.pop(path) for path in list(files) if path.startswith("_runtime/")}
    write_package(files, folder)
    (folder / "_runtime").symlink_to(_written(tuple(runtime.items())) / "_runtime")
    is_absent = plan.host == "tt_dit" and not can_import(plan.host_import)
    return import_mesh(folder, mesh, plan.host_import if is_absent else None)


@cache
def _written(files: tuple[tuple[str, str], ...]) -> Path:
    """Packages that link to one copy share its bytecode, and compiling it is most of the time of an import."""
    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    write_package(dict(files), folder)
    return folder


@cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    """It lasts until the process ends."""
    return tempfile.TemporaryDirectory(prefix="shardwright-")


def can_import(name: str) -> bool:
    """Only the absence of the module itself counts. A host that is there and broken should be heard of."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return False
    return True


def import_mesh(folder: Path, mesh: str, stand_in_for: str | None = None) -> ModuleType:
    """The package gets a name of its own. Its runtime plays the part of the host's module `stand_in_for`."""
    name = f"shardwright_generated_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    with _known_as(importlib.import_module(f"{name}._runtime"), stand_in_for):
        return importlib.import_module(f"{name}.{mesh}")


@contextmanager
def _known_as(module: ModuleType, name: str | None) -> Iterator[None]:
    if name is None:
        yield
        return
    sys.modules[name] = module
    try:
        yield
    finally:
        del sys.modules[name]
