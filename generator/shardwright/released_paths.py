"""Keeps the import paths of earlier releases working. Each gives the very module that now has that job."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# The longest entry that a path is at or under counts.
MOVED = {
    "atomic": "files.atomic",
    "cache": "files.cache",
    "commands": "cli",
    "hardware": "target.hardware",
    "importing": "importers",
    "layers": "ops",
    "layers.sequential": "graph.attributes",
    "layers.lowering": "passes.lowering",
    "manifest_paths": "files.manifest_paths",
    "output": "files.output",
    "planning": "passes",
    "planning.builder": "steps.builder",
    "planning.collectives": "steps.collectives",
    "planning.compute": "steps.compute",
    "planning.context": "steps.context",
    "planning.conv": "target.conv",
    "planning.decisions": "target.decisions",
    "planning.estimate": "target.estimate",
    "planning.expressions": "target.expressions",
    "planning.heads": "steps.heads",
    "planning.liveness": "steps.liveness",
    "planning.ops": "steps.on_chip",
    "planning.placement": "target.placement",
    "planning.router": "steps.router",
    "planning.steps": "steps.records",
    "planning.windows": "steps.windows",
    "render": "emit",
    "safetensors_headers": "files.safetensors_headers",
    "slice_table": "explain.slice_table",
    "testing.mock": "mock",
    "testing.opening": "mock.opening",
    "testing.verify": "verify",
    "text_files": "files.text",
}


def present_path(name: str) -> str | None:
    path = name.removeprefix("shardwright.") if name.startswith("shardwright.") else ""
    old = max((old for old in MOVED if f"{path}.".startswith(f"{old}.")), key=len, default=None)
    return f"shardwright.{MOVED[old]}{path.removeprefix(old)}" if old else None


class ReleasedPaths:
    """A finder for `sys.meta_path`, and its own loader."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if present_path(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(str(present_path(module.__name__)))
