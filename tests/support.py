"""Builds and imports generated packages for tests."""

import yaml

from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.verify.packages import import_plan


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


def generated_class(module, mesh=None, **top):
    return import_plan(plan_of(module, mesh, **top)).Layer


def verified(module, mesh, **options):
    """Requires all that `verify` checks, with values. Gives the results, and the kinds of the first case's steps."""
    from shardwright.testing import mock_mesh
    from shardwright.verify.check import check_module

    plan = plan_of(module, mesh)
    with mock_mesh("t3k", mesh["shape"], fabric=mesh.get("fabric", "line"), **options) as device:
        results = check_module(import_plan(plan).Layer, plan.meshes[0], device)
    assert all(result.passed and "values" in result.checked for result in results), list(map(str, results))
    return results, [step.kind for _, step in plan.meshes[0].modules[0].cases[0].schedule()]


def relative_error(result, expected):
    assert result.shape == expected.shape
    return ((result.double() - expected.double()).norm() / expected.double().norm()).item()


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
