"""A module is checked in the DRAM that its other copies and the other modules leave."""

import json

import pytest
import ttnn

from shardwright.manifest import parse_manifest
from shardwright.mock.measure import allocated_bytes
from shardwright.passes.planner import plan_manifest
from shardwright.target.sizes import GIB, MIB
from shardwright.testing import mock_mesh
from shardwright.verify.check import check_module
from support import import_plan

LINEAR = {"kind": "linear", "input": [1, 32, 8192], "out_features": 8192, "bias": False}  # of 128 MiB


def allocate(device, size):
    shape = ttnn.Shape([size // 4096, 1024])
    return ttnn.allocate_tensor_on_device(shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG)


def checked(modules, *, scratch=0, kept=0):
    """`Layer`, changed to take more DRAM than was planned: `scratch` in each call, and `kept` with its weights."""
    document = {
        "version": 1,
        "name": "full",
        "meshes": {"mesh": {"system": "t3k", "shape": [1, 1]}},
        "modules": modules,
    }
    plan = plan_manifest(parse_manifest(json.dumps(document)), modules=["Layer"])

    class Layer(import_plan(plan).Layer):
        held = None

        def forward(self, x):
            if scratch:
                ttnn.deallocate(allocate(x.device(), scratch))
            if kept and self.held is None:
                self.held = allocate(x.device(), kept)
            return super().forward(x)

        def deallocate_weights(self):
            self.held = None
            super().deallocate_weights()

    with mock_mesh("t3k", (1, 1), values=False) as device:
        before = allocated_bytes(device)
        (result,) = check_module(Layer, plan.meshes[0], device)
        assert not result.passed or allocated_bytes(device) == before
    return result


@pytest.mark.parametrize(
    "modules",
    [{"Layer": LINEAR | {"copies": 90}}, {"Layer": LINEAR, "Other": LINEAR | {"copies": 89}}],
    ids=["copies", "a module that is not selected"],
)
def test_a_call_has_only_the_room_that_other_weights_leave(modules):
    alone = checked({"Layer": LINEAR}, scratch=GIB)
    assert alone.passed, alone
    assert "Out of Memory" in checked(modules, scratch=GIB).failure
    crowded = checked(modules)
    assert crowded.passed, crowded
    assert 128 * MIB < crowded.peak_dram_bytes < 132 * MIB


def test_what_one_copy_keeps_beyond_the_plan_counts_for_every_copy():
    assert checked({"Layer": LINEAR | {"copies": 90}}, kept=4 * MIB).passed
    failure = checked({"Layer": LINEAR | {"copies": 90}}, kept=16 * MIB).failure
    assert "the other 89 copies" in failure
    assert "Out of Memory" in failure
