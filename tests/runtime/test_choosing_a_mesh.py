"""`for_mesh` tells meshes apart by all that a device shows, and refuses to guess at the rest."""

import pytest

from shardwright.testing import mock_mesh
from support import import_plan, plan_of

UPSAMPLE = {"kind": "upsample", "input": [1, 8, 8, 32]}  # which needs no collective
PART = {"system": "t3k", "shape": [1, 4]}


def chosen(device, **meshes):
    package = __import__(import_plan(plan_of(UPSAMPLE, meshes=meshes)).__package__)
    return package.for_mesh(device).MESH.name


def test_no_mesh_or_several_are_refused():
    with mock_mesh("t3k", (1, 4)) as device:
        assert chosen(device, two={**PART, "shape": [1, 2]}, four=PART) == "four"
        with pytest.raises(ValueError, match=r"nothing was planned for 1x4.*only for mesh `two`"):
            chosen(device, two={**PART, "shape": [1, 2]})
        with pytest.raises(ValueError, match=r"`a` and `b` were all planned.*by its name"):
            chosen(device, a={**PART, "parallel": {"height": 1}}, b={**PART, "parallel": {"width": 1}})


@pytest.mark.parametrize("fabric", ["line", "ring"])
def test_the_fabric_decides_without_a_ring_collective(fabric):
    meshes = {name: {**PART, "shape": [1, 8], "fabric": name} for name in ("line", "ring")}
    with mock_mesh("t3k", (1, 8), fabric=fabric) as device:
        assert chosen(device, **meshes) == fabric
        assert [chosen(device, **{name: mesh}) for name, mesh in meshes.items()] == ["line", "ring"]


@pytest.mark.parametrize("size", [0, 1000, 32768])
def test_l1_small_size_decides(size):
    meshes = {f"small_{other}": {**PART, "l1_small_size": other} for other in (0, 1000, 32768)}
    with mock_mesh("t3k", (1, 4), l1_small_size=size) as device:
        assert chosen(device, **meshes) == f"small_{size}"


def test_the_system_decides():
    with mock_mesh("t3k", (1, 2)) as device:
        assert chosen(device, board={"system": "n300"}, part={**PART, "shape": [1, 2]}) == "part"
        assert chosen(device, board={"system": "n300"}) == "board"
