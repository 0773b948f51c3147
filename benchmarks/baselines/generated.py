"""A generated module as a benchmark runs it: today's, or the release's. Weights are allocated and never filled."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from shardwright.manifest import parse_manifest
from shardwright.passes.plan import ModulePlan, Plan
from shardwright.passes.planner import plan_manifest
from shardwright.verify.packages import import_mesh, import_plan

RELEASE = "807a29f"
REPOSITORY = Path(__file__).parents[2]

Document = dict[str, Any]


def manifest(module: dict[str, Any], mesh: dict[str, Any], **fields: Any) -> Document:
    return {"version": 1, "name": "benchmark", "meshes": {"mesh": mesh}, "modules": {"Layer": module}, **fields}


def plan(document: Document) -> Plan:
    return plan_manifest(parse_manifest(json.dumps(document)))


def current(document: Document, mesh_device: Any) -> Callable[[], None]:
    planned = plan(document)
    return _warmed(import_plan(planned).Layer(mesh_device), planned)


def released(document: Document, mesh_device: Any) -> Callable[[], None]:
    with release_folder() as folder:
        (folder / "benchmark.yaml").write_text(json.dumps(document))
        generate_as_released(folder, "benchmark.yaml")
        layer = import_mesh(folder / "generated/benchmark", "mesh").Layer(mesh_device)
    return _warmed(layer, plan(document))


@contextmanager
def release_folder() -> Iterator[Path]:
    """With the release's generator and `shapes/`. That needs the repository's history."""
    with tempfile.TemporaryDirectory() as name:
        archive = ["git", "archive", RELEASE, "generator", "templates", "shapes"]
        subprocess.run(["tar", "-x"], input=subprocess.check_output(archive, cwd=REPOSITORY), cwd=name, check=True)
        yield Path(name)


def generate_as_released(folder: Path, manifests: str) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(["generator", "templates"])}
    command = [sys.executable, "-m", "shardwright", "generate", manifests]
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def allocate_weights(layer: Any, module: ModulePlan) -> None:
    layer.load_torch_state_dict({part.key: torch.empty(part.shape, device="meta") for part in module.checkpoint})


def _warmed(layer: Any, planned: Plan) -> Callable[[], None]:
    (module,) = planned.meshes[0].modules
    allocate_weights(layer, module)
    (case,) = module.cases
    zeros = {name: torch.zeros(its.shape) for name, its in case.input_types.items()}
    inputs = [layer.shard_input(x, *([name] if len(zeros) > 1 else [])) for name, x in zeros.items()]

    def forward() -> None:
        layer(*inputs)

    forward()
    return forward
