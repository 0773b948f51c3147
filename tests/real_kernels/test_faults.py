"""The planner avoids each known fault of the kernels. tests/mock shows that the mock refuses the faulty calls."""

from functools import cache
from pathlib import Path

import pytest

from real_kernels.outcomes import require_right_values
from shardwright.manifest import load_manifest
from shardwright.testing.golden import assert_verified
from shardwright.verify.command import verify

MANIFESTS = [Path(__file__).with_name(name) for name in ("faults.yaml", "faults_on_meshes.yaml")]
CASES = [
    pytest.param(path, mesh, module, id=f"{module} on {mesh}")
    for path in MANIFESTS
    for mesh, modules in load_manifest(path).modules.items()
    for module in modules
]


@cache
def simulated(path):
    return verify([path], simulator=True)


@pytest.mark.slow_kernels
@pytest.mark.parametrize(("path", "mesh", "module"), CASES)
def test_on_the_simulator(simulator, path, mesh, module):
    simulator("wh" if mesh == "one" else "wh_x8")
    require_right_values([case for case in simulated(path).cases if (case.mesh, case.module) == (mesh, module)])


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.stem)
def test_on_the_mock(path):
    assert all(case.checked == ("fit", "hazards", "values") for case in assert_verified(path).cases)
