"""Builds and imports generated packages for tests."""

import importlib
import itertools
import sys
import tempfile
from pathlib import Path

import yaml

from shardwright.manifest import parse_manifest
from shardwright.planning.planner import plan_manifest
from shardwright.render import render_package

_numbers = itertools.count()
_folder = tempfile.TemporaryDirectory(prefix="shardwright-tests-")


def manifest_of(module, mesh=None, **top):
    """One module `Layer` on one mesh `mesh`, which is 1x1 of a t3k unless `mesh` says otherwise."""
    document = {
        "version": 1,
        "name": "layers",
        "meshes": {"mesh": {"system": "t3k", "shape": [1, 1], **(mesh or {})}},
        "modules": {"Layer": module},
        **top,
    }
    return parse_manifest(yaml.safe_dump(_plain(document), sort_keys=False))


def plan_of(module, mesh=None, **top):
    return plan_manifest(manifest_of(module, mesh, **top))


def module_plan(module, mesh=None, **top):
    return plan_of(module, mesh, **top).meshes[0].modules[0]


def import_plan(plan, edit=None):
    """The first mesh's generated module, under a fresh package name. `edit` may change that file's text."""
    name, mesh = f"generated_{next(_numbers)}", plan.meshes[0].mesh.name
    for path, text in render_package(plan, formatted=False).items():
        file = Path(_folder.name, name, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(edit(text) if edit and path == f"{mesh}.py" else text)
    if _folder.name not in sys.path:
        sys.path.append(_folder.name)
    importlib.invalidate_caches()
    return importlib.import_module(f"{name}.{mesh}")


def generated_class(module, mesh=None, **top):
    return import_plan(plan_of(module, mesh, **top)).Layer


def relative_error(result, expected):
    assert result.shape == expected.shape
    return ((result.double() - expected.double()).norm() / expected.double().norm()).item()


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
