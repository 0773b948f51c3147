"""What differs on the large systems: which axes are rings, the power limit, and how a part is opened."""

import re

import pytest

from shardwright.emit.package import render_package
from support import module_plan, plan_of

LINEAR = {"kind": "linear", "input": [1, 256, 1024], "out_features": 1024, "split": "in"}


def code_of(module, mesh):
    return render_package(plan_of(module, mesh), formatted=False)["mesh.py"]


@pytest.mark.parametrize("system", ["galaxy", "bh_galaxy"])
@pytest.mark.parametrize(
    ("shape", "axis", "topology"),
    [
        *(([4, 8], axis, "ring") for axis in (0, 1)),
        *(([4, 4], axis, "line") for axis in (0, 1)),
        ([8, 4], 1, "ring"),
        ([4, 6], 0, "ring"),
        ([2, 8], 1, "ring"),
        ([2, 4], 1, "line"),
        ([4, 1], 0, "line"),
    ],
)
def test_only_an_axis_that_is_surely_whole_is_a_ring(system, shape, axis, topology):
    mesh = {"system": system, "shape": shape, "fabric": "ring", "parallel": {"tensor": axis}}
    (case,) = module_plan(LINEAR, mesh).cases
    assert {step.collective.topology for step in case.steps if step.collective} == {topology}


def test_a_ring_that_is_pinned_on_half_an_axis_becomes_a_line_with_a_warning():
    mesh = {"system": "galaxy", "shape": [2, 4], "fabric": "ring", "parallel": {"tensor": 1}}
    mesh["collectives"] = {"topology": "ring"}
    (warning,) = plan_of(LINEAR, mesh).warnings
    assert "collectives use a line" in warning.message
    assert "Topology.Ring" not in code_of(LINEAR, mesh)


@pytest.mark.parametrize(
    ("mesh", "matmul", "attention"),
    [
        ({"system": "bh_galaxy"}, "11, 10", "12, 10"),
        ({"system": "bh_galaxy", "grid": [10, 8]}, "10, 8", "10, 8"),
        ({"system": "p150", "grid": [13, 10]}, "13, 10", "13, 10"),
    ],
)
def test_matmuls_keep_to_the_power_limit_of_a_blackhole_galaxy(mesh, matmul, attention):
    code = code_of({"kind": "attention", "input": [1, 256, 256], "heads": 2}, mesh)
    for config, grid in (("MinimalMatmulConfig", matmul), ("SDPAProgramConfig", attention)):
        assert set(re.findall(rf"{config}\(.*?CoreCoord\((.*?)\)", code, flags=re.DOTALL)) == {grid}


@pytest.mark.parametrize(
    ("system", "shape", "is_advised"),
    [("p150x8", [1, 4], True), ("p150x8", [2, 4], False), ("p150x8", [1, 1], False), ("t3k", [1, 4], False)],
)
def test_a_part_of_a_blackhole_system_says_how_to_open_it(system, shape, is_advised):
    assert ("create_submesh" in code_of(LINEAR, {"system": system, "shape": shape})) == is_advised
