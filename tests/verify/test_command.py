"""`shardwright verify`. Each child process takes seconds to start, so a run checks many things."""

import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from shardwright.testing.golden import assert_up_to_date, assert_verified

MANIFEST = """
version: 1
name: demo
meshes:
  one: {system: n150}
modules:
  Stem: {kind: conv2d, input: [1, 32, 32, 3], out_channels: 64, kernel_size: 7, stride: 2, padding: 3, bias: false}
"""

FAULTY = """
version: 1
name: faulty
meshes:
  two: {system: n300, parallel: {tensor: 1}, l1_reserve: 500000, dram_reserve: 1000000}
modules:
  Crashes: &relu {kind: activation, function: relu, input: [[1, 32, 64], [1, 64, 64]]}
  Raises: *relu
  Greedy: *relu
  Swapped: {kind: conv2d, input: [1, 8, 32, 32], out_channels: 64, kernel_size: 3, split: out}
  Sound: {kind: conv2d, input: [1, 8, 32, 64], out_channels: 64, kernel_size: 3, split: in}
"""

FAULTS = """
import ctypes

def crash_on_the_first_shape(self, x):
    return ctypes.string_at(0) if x.shape[2] == 32 else ttnn.relu(x)

def take_the_reserve(self, x):
    shape = ttnn.Shape([64, 250_000])
    ttnn.allocate_tensor_on_device(shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, x.device(), ttnn.L1_MEMORY_CONFIG)
    return ttnn.relu(x)

def swap(self, state, prepare=Swapped._prepare_torch_state):
    state["weight"] = state["weight"].roll(32, 0)
    prepare(self, state)

Crashes.forward = crash_on_the_first_shape
Raises.forward = lambda self, x: ttnn.reshape(x, (7, 7))
Greedy.forward = take_the_reserve
Swapped._prepare_torch_state = swap
"""


@pytest.fixture
def manifest(cli):
    Path("demo.yaml").write_text(MANIFEST)
    return Path("demo.yaml")


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def test_faults_on_disk_fail_their_own_case_and_the_rest_go_on(cli):
    Path("faulty.yaml").write_text(FAULTY)
    assert cli("generate", "faulty.yaml").exit_code == 0
    append("generated/faulty/two.py", FAULTS)
    before = sorted(Path().rglob("*"))
    run = cli("verify", "faulty.yaml", "--generated", "generated", "--json")
    report = json.loads(run.stdout)
    assert (run.exit_code, report["passed"], report["source"]) == (1, False, "mock")
    crashed, spared, raised, _, greedy, _, swapped, sound = report["cases"]
    assert "in the cold call, the process crashed (Segmentation fault)" in crashed["failure"]
    assert "RuntimeError" in raised["failure"] and "backtrace" not in raised["failure"]
    assert "Out of Memory" in greedy["failure"]
    assert swapped["error"] > 1
    assert spared["checked"] == sound["checked"] == ["fit", "hazards", "values"]
    assert sound["error"] < sound["tolerance"] == 0.01
    assert min(sound[figure] for figure in ("programs", "received_bytes", "peak_l1_bytes")) > 0
    assert 0 < sound["peak_dram_bytes"] < 1000000
    assert "(5/5) Sound on mesh two" in run.stderr
    assert sorted(Path().rglob("*")) == before


def test_a_hang_is_a_failure(cli, manifest, monkeypatch):
    Path("sitecustomize.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setenv("SHARDWRIGHT_VERIFY_TIMEOUT", "1")
    run = cli("verify", manifest)
    assert run.exit_code == 1
    assert "nothing happened for 1 s, so it was stopped as hung" in run.stdout


def test_a_checkpoint_the_table_another_ttnn_and_a_host_that_is_absent(cli, manifest, monkeypatch):
    append(manifest, "host: tt_dit\n")
    # All zeros, so that an error of exactly 0 shows that these weights were used.
    save_file({"conv1.weight": torch.zeros(64, 3, 7, 7), "fc.weight": torch.ones(2, 2)}, "model.safetensors")
    monkeypatch.setattr(metadata, "version", lambda name: "0.90.0")
    run = cli("verify", manifest, "--checkpoint", "model.safetensors")
    assert run.exit_code == 0, run.output
    assert "Stem 1x32x32x3 ok 0.00%" in " ".join(run.stdout.split())
    for phrase in ("`conv1` in model.safetensors", "own `Module` stood in", "mock cluster", "fit, hazards and values"):
        assert phrase in run.stdout
    assert run.output.count("checked with ttnn 0.81.1, and this is 0.90.0") == 1


def test_trained_weights(cli, manifest):
    from huggingface_hub import hf_hub_download

    try:
        checkpoint = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"timm/resnet18.a1_in1k cannot be downloaded: {error}")
    (case,) = assert_verified(manifest, checkpoint=Path(checkpoint)).cases
    assert 0 < case.error < 0.01


ON_A_BARE_MOCK = """
from shardwright.cli import main
from shardwright.mock.runtime_root import point_ttnn_at_mock

point_ttnn_at_mock("n150", (8, 8))
main(["verify", "demo.yaml", "--device"])
"""


def test_device_fails_where_the_device_returns_zeros(manifest):
    run = subprocess.run([sys.executable, "-c", ON_A_BARE_MOCK], capture_output=True, text=True, timeout=300)
    assert run.returncode == 1, run.stderr
    assert "in the cold call, the result is all zeros: its relative error is 100.00%" in run.stdout
    assert "this was a mock" in run.stdout


PART_OF_A_BOX = """
version: 1
name: part
meshes:
  two: {system: p150x4, shape: [1, 2], grid: [8, 8], parallel: {tensor: 1}}
modules:
  Sum: {kind: linear, input: [1, 32, 64], out_features: 64, split: in}
"""

WITH_FOUR_CHIPS = """
from shardwright.cli import main
from shardwright.mock.runtime_root import point_ttnn_at_mock

point_ttnn_at_mock("p150x4", (11, 10))
import ttnn
from shardwright.mock.opening import part_of_system

opened, real = [], ttnn.open_mesh_device
ttnn.open_mesh_device = lambda shape, **options: opened.append(shape.mesh_size()) or real(shape, **options)
with part_of_system((1, 2), "line", 0) as part:
    assert (opened, tuple(part.shape)) == ([4], (1, 2))
main(["verify", "part.yaml", "--device", "--fit-only"])
"""


def test_device_takes_a_submesh_with_the_planned_grid_and_times_it(cli):
    Path("part.yaml").write_text(PART_OF_A_BOX)
    run = subprocess.run([sys.executable, "-c", WITH_FOUR_CHIPS], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"measured +estimated\n.* [\d.]+ ms +[\d.]+ ms\n", run.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mesh", "onee"], "Did you mean `one`?"),
        (["--module", "Decoder"], "Choose from Stem"),
        (["--generated", "nowhere"], "Run `shardwright generate -o nowhere`"),
        (["--checkpoint", "absent.safetensors"], "absent.safetensors"),
        (["--checkpoint", "demo.yaml"], "safetensors"),
        (["--checkpoint", "small.safetensors"], "`conv1.weight` is [64, 3, 3, 3], not [64, 3, 7, 7]"),
        (["--checkpoint", "small.safetensors", "--prefix", "stem"], "`stem.weight` is missing"),
        (["--checkpoint-prefix", "stem"], "needs --checkpoint"),
        (["--fit-only", "--all-values"], "--fit-only computes no values"),
    ],
)
def test_bad_input(cli, manifest, arguments, message):
    save_file({"conv1.weight": torch.zeros(64, 3, 3, 3)}, "small.safetensors")
    run = cli("verify", manifest, *arguments)
    assert (run.exit_code, run.stdout) == (2, "")
    assert message in run.stderr


def test_the_golden_helpers_fail_on_a_change_and_accept_it_when_told(manifest, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SHARDWRIGHT_ACCEPT", "1")
        assert_up_to_date(manifest)
    assert_up_to_date(manifest)
    manifest.write_text(MANIFEST.replace("[1, 32, 32, 3]", "[1, 64, 32, 3]"))
    with pytest.raises(AssertionError, match=r"(?s)SHARDWRIGHT_ACCEPT=1.*\n\+ .*\(1, 64, 32, 3\)"):
        assert_up_to_date(manifest)
    with pytest.raises(AssertionError, match=r"no case for \[1, 64, 32, 3\]. Run `shardwright generate`"):
        assert_verified(manifest, "generated", fit_only=True)
