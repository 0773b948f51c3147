"""Imports a torch model, runs the generated module in its place, and compares the results."""

import inspect
from collections.abc import Mapping

import torch
import yaml

from shardwright.importers.examples import Example
from shardwright.importers.whole import import_modules
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import mock_mesh
from shardwright.verify.packages import import_plan
from support import relative_error


def example_of(module, args, kwargs=None):
    method, module = (module.__name__, module.__self__) if inspect.ismethod(module) else ("forward", module)
    return Example(module.eval(), tuple(args), kwargs or {}, method)


def manifest_text(*examples, mesh="{system: t3k, shape: [1, 1]}"):
    lines = import_modules({"Model": examples}).lines()
    return "\n".join(["version: 1", "name: imported", f"meshes: {{mesh: {mesh}}}", *lines, ""])


def split_by(text, shape, roles):
    """The manifest, with every layer held to these roles. Left to itself, the planner does not split a small model."""
    manifest = yaml.safe_load(text) | {"meshes": {"mesh": {"system": "t3k", "shape": list(shape), "parallel": roles}}}
    manifest["modules"]["Model"]["pins"] = {"*": {"parallel": dict(roles)}}
    return yaml.safe_dump(manifest, sort_keys=False)


def tensors(result):
    if isinstance(result, torch.Tensor):
        return [result]
    if hasattr(result, "logvar"):
        return [result.mean, result.logvar]
    items = result.values() if isinstance(result, Mapping) else result or ()
    return [tensor for item in items for tensor in tensors(item)]


def worst_error(*examples, shape=(1, 1), rounding=False, text=None, mesh=None):
    """`mesh` is a context that opens one, in place of the mock."""
    plan = plan_manifest(
        parse_manifest(text or manifest_text(*examples, mesh=f"{{system: t3k, shape: {list(shape)}}}"))
    )
    errors = []
    with mesh or mock_mesh("t3k", shape, rounding=rounding) as device, torch.no_grad():
        ours = import_plan(plan).Model.from_torch(examples[0].module, device).as_torch()
        for example in examples:
            pairs = zip(tensors(example._replace(module=ours).call()), tensors(example.call()), strict=True)
            errors += [relative_error(*pair) for pair in pairs]
    return torch.tensor(errors).max().item()  # which, unlike `max`, keeps a NaN
