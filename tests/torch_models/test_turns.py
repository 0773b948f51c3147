"""Stages of a pipeline in DRAM. `dram_reserve` leaves the chips a few MiB, so that small models do not fit."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch
import yaml
from torch import nn

from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.mock.measure import allocated_bytes
from shardwright.passes.planner import plan_manifest
from shardwright.target.hardware import WORMHOLE
from shardwright.testing import mock_mesh
from shardwright.verify.packages import import_plan
from shardwright.verify.subject import subject_of
from support import relative_error

MIB = 1 << 20
WEIGHT_MIB = {"text_encoder": 3, "transformer": 4, "vae": 2}  # on each of two chips


def manifest(free_mib, staged=True):
    modules = {
        name.title().replace("_", ""): {
            "kind": "linear",
            "input": [1, 32, 1024],
            "out_features": 1024 * size,
            "torch": {"component": name},
            **({"stage": name} if staged else {}),
        }
        for name, size in WEIGHT_MIB.items()
    }
    mesh = {"system": "t3k", "shape": [1, 2], "parallel": {"tensor": 1}}
    mesh["dram_reserve"] = WORMHOLE.dram_bytes - int(free_mib * MIB)
    return yaml.safe_dump(
        {"version": 1, "name": "staged", "meshes": {"two": mesh}, "modules": modules}, sort_keys=False
    )


def planned(free_mib, staged=True):
    return plan_manifest(parse_manifest(manifest(free_mib, staged)))


@pytest.mark.parametrize(
    ("free_mib", "turns"),
    [(12, ()), (8.9, (("TextEncoder",), ("Vae",))), (5.9, (("TextEncoder",), ("Transformer",), ("Vae",)))],
)
def test_stages_take_turns_only_as_far_as_they_must(free_mib, turns):
    plan = planned(free_mib)
    (mesh,) = plan.meshes
    assert mesh.turns == turns and mesh.dram_bytes <= free_mib * MIB
    assert any("must take turns" in warning.message for warning in plan.warnings) == bool(turns)


def test_modules_without_stages_never_take_turns():
    with pytest.raises(ShardwrightError, match=r"with every module loaded.*`stage`"):
        planned(8.9, staged=False)


def test_a_stage_must_fit_alone():
    with pytest.raises(ShardwrightError, match=r"`Transformer`.*short"):
        planned(4)


def test_verify_occupies_what_is_loaded_beside_a_module():
    (mesh,) = planned(8.9).meshes
    beside = {module.name: round(subject_of(mesh, module, "none").others_bytes / MIB) for module in mesh.modules}
    assert beside == {"TextEncoder": 4, "Transformer": 3, "Vae": 4}


def test_explain_says_who_takes_turns(cli, tmp_path):
    (tmp_path / "staged.yaml").write_text(manifest(8.9))
    assert "`TextEncoder`, then `Vae`, beside `Transformer`" in " ".join(cli("explain", "staged.yaml").stdout.split())
    (mesh,) = json.loads(cli("explain", "staged.yaml", "--json").stdout)["meshes"]
    assert {"stages": "in turns"}.items() <= {its["name"]: its["value"] for its in mesh["decisions"]}.items()


def test_a_swapped_pipeline_keeps_to_the_plan():
    plan = planned(8.9)
    package = sys.modules[import_plan(plan).__package__]
    sources = {name: nn.Linear(1024, 1024 * size) for name, size in WEIGHT_MIB.items()}
    pipeline, x = SimpleNamespace(**sources), torch.randn(1, 32, 1024)
    with mock_mesh("t3k", (1, 2)) as device:
        before = allocated_bytes(device)
        package.swap_into(pipeline, device)
        for name in (*sources, *sources):
            assert relative_error(getattr(pipeline, name)(x), sources[name](x)) < 0.01
            assert allocated_bytes(device) - before <= plan.meshes[0].dram_bytes < 9 * MIB
        with pytest.raises(ValueError, match="already has a generated `text_encoder`"):
            package.swap_into(pipeline, device)
