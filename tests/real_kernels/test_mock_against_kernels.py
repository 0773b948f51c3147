"""Each op, in each form, gives the same values on the mock and on the simulator, from the same inputs."""

import json
import subprocess
import sys
from collections import defaultdict
from functools import cache
from operator import attrgetter
from pathlib import Path

import pytest

from real_kernels.catalogue import CASES
from real_kernels.forms import forms_in
from shardwright.mock.tools import find_library, find_simulator
from shardwright.simulator.diagnosis import simulator_stop
from shardwright.testing import MissingTool
from shardwright.verify.subject import build_of

SECONDS_PER_CASE = 300

# The relative difference that one op may show. Those that only move values may show none.
ARITHMETIC = 0.015
MOVES = """
    all_gather all_gather_async all_to_all_async_generic clone concat copy fill_implicit_tile_padding mesh_partition
    neighbor_pad_async nlp_create_qkv_heads pad permute repeat reshape slice slice_reshard_async to_layout
    to_memory_config untilize_with_unpadding upsample where nlp_create_qkv_heads_decode nlp_concat_heads_decode topk
    slice_write
"""


def allowed(op, name):
    if approximates_softmax(op, name):
        return 2 * ARITHMETIC
    if op.endswith("strided_reduce_scatter_async") and CASES[name].module.get("dtype") == "bfloat8_b":
        return 3 * ARITHMETIC  # each of the ring's seven hops rounds the sum to block floats, and the mock does so once
    return 0 if op.rpartition(".")[2] in MOVES.split() else ARITHMETIC


def approximates_softmax(op, name):
    if op.endswith("attention"):
        module = CASES[name].module
        return module.get("precision") != "accurate" and module.get("dtype") != "float32"
    if not op.endswith("attention_decode"):
        return False
    layers = CASES[name].plan().meshes[0].modules[0].cases[0].walk()
    return any(
        (its.name, its.value) == ("step_softmax", "approximate") for _, layer in layers for its in layer.decisions
    )


def machine_of(name):
    mesh = CASES[name].plan().meshes[0].mesh
    return build_of(mesh).name, mesh.fabric


def pytest_generate_tests(metafunc):
    if "form" in metafunc.fixturenames:
        cases = defaultdict(list)
        for name in CASES if metafunc.config.getoption("--kernels") else ():
            for form in forms_in(CASES[name].plan()):
                cases[form].append(name)
        metafunc.parametrize(("form", "names"), sorted(cases.items()), ids=[" ".join(form) for form in sorted(cases)])


def shadow(names, folder):
    """Each case's differences by op, or the reason for which the simulator cannot run it."""
    found, file = {}, folder / "differences.json"
    while waiting := [name for name in names if name not in found]:
        file.write_text("{}")
        command = [sys.executable, Path(__file__).with_name("shadow.py"), file, *waiting]
        done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_PER_CASE * len(waiting))
        found |= json.loads(file.read_text())
        if waiting[0] not in found:  # a later case gets a process of its own, as ttsim may have stopped in between
            found[waiting[0]] = simulator_stop(done.stdout) or RuntimeError(done.stderr[-2000:])
    return found


def is_gap(found):
    return isinstance(found, MissingTool) or getattr(found, "is_simulators", False)


def require_agreement(op, by_case):
    """Skips for a gap in the simulator only after the other cases have been judged."""
    gaps = {name: found for name, found in by_case.items() if is_gap(found)}
    for name in by_case.keys() - gaps.keys():
        assert isinstance(by_case[name], dict), f"{name}: {by_case[name]}"
        assert by_case[name][op] <= allowed(op, name), name
    for name, stop in gaps.items():
        pytest.skip(f"{name}: {stop}")


def test_a_gap_in_the_simulator_hides_no_other_case():
    gap = simulator_stop("[1] ERROR: UnimplementedFunctionality: something")
    with pytest.raises(BaseException, match="wrong") as raised:  # a skip must not pass through
        require_agreement("ttnn.add", {"stops": gap, "wrong": {"ttnn.add": 0.5}})
    assert raised.type is AssertionError


@pytest.fixture(scope="module")
def differences_of(simulator, tmp_path_factory):
    @cache
    def on(machine):
        try:
            find_library(find_simulator(), machine[0])
        except MissingTool as error:
            return defaultdict(lambda missing=error: missing)
        return shadow([name for name in CASES if machine_of(name) == machine], tmp_path_factory.mktemp("shadow"))

    return lambda name: on(machine_of(name))[name]


@pytest.mark.slow_kernels
def test_form(form, names, differences_of):
    import ttnn

    op = attrgetter(form[0].removeprefix("ttnn."))(ttnn).python_fully_qualified_name  # `divide` is `div`
    require_agreement(op, {name: differences_of(name) for name in names})


@pytest.mark.slow_kernels
def test_the_copy_that_updates_weights(differences_of):
    require_agreement("ttnn.copy", {"rms_norm": differences_of("rms_norm")})


WRONG_BELIEF = """
import sys, torch
sys.path[:0] = [{folder!r}]
import shadow
from shardwright.mock.ops import norms

right = shadow.differences_in(shadow.CASES["rms_norm"])["ttnn.rms_norm"]
norms._is_centered = lambda call: True
print(right, shadow.differences_in(shadow.CASES["rms_norm"])["ttnn.rms_norm"], file=open("found", "w"))
"""


def test_a_wrong_belief_of_the_mock_shows(simulator, tmp_path):
    simulator("wh")
    code = WRONG_BELIEF.format(folder=str(Path(__file__).parent))
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=SECONDS_PER_CASE)
    right, wrong = map(float, (tmp_path / "found").read_text().split())
    assert 0 < right < ARITHMETIC < wrong
