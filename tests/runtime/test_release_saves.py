"""Weights that commit 807a29f saved still load, and mean what they meant."""

import shutil

import pytest
import torch
import ttnn

from runtime.release_saves import ARCHIVE, MESHES, MODULES, parent_of, weights_of
from shardwright.testing import mock_mesh
from shardwright_templates.package._runtime import members
from support import generated_class, import_plan, plan_of

pytestmark = pytest.mark.filterwarnings("ignore:.*does not record `keys`")


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    shutil.unpack_archive(ARCHIVE, folder, filter="data")
    return folder


def weights_in(layer):
    return {
        prefix + name: torch.stack([ttnn.to_torch(shard) for shard in ttnn.get_device_tensors(parameter.data)]).float()
        for prefix, part in members.walk(layer)
        for name, parameter in members.parameters(part).items()
    }


def assert_loads(layer, folder, plan):
    """It must then hold what it would make of the checkpoint."""
    layer.load(folder)
    expected = weights_in(type(layer).from_state_dict(weights_of(plan), layer.mesh_device))
    torch.testing.assert_close(weights_in(layer), expected, rtol=0.01, atol=1e-4)


@pytest.mark.parametrize("mesh", MODULES)
def test_every_save_loads_as_it_is_and_converted(saves, mesh):
    with mock_mesh("t3k", MESHES[mesh]["shape"]) as device:
        for name, module in MODULES[mesh].items():
            plan = plan_of(module, MESHES[mesh])
            layer_class = import_plan(plan).Layer
            assert_loads(layer_class(device), saves / mesh / name, plan)
            if layer_class(device)._table.entries:
                layer_class.LAYOUT_HASH = "of a plan that has changed"
                assert_loads(layer_class(device), saves / mesh / name, plan)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("conv_in", {"split": "out"}),
        ("depthwise", {"split": "none"}),
        ("group_norm_local", {"form": "composite"}),
        ("rms_norm_ragged", {"input_placement": "replicated"}),
        ("linear_in", {"split": "none"}),
    ],
)
def test_a_weight_that_is_now_stored_otherwise_is_converted(saves, name, change):
    plan = plan_of(MODULES["channels"][name] | change, MESHES["channels"])
    layer_class = import_plan(plan).Layer
    assert layer_class.LAYOUT_HASH not in (saves / "channels" / name / "shardwright.json").read_text()
    with mock_mesh("t3k", (1, 2)) as device:
        assert_loads(layer_class(device), saves / "channels" / name, plan)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("conv_in", {"split": "out", "out_channels": 16}, "another layout"),
        ("layer_norm", {"bias": False}, "another layout"),
        ("linear_out", {"weight_dtype": "bfloat16"}, "another layout"),
        ("attention", {"heads": 1, "head_dim": 60}, "another layout"),
        ("mlp", {"keys": {"gate_up_proj": "net.0.proj"}}, "took `net.0.proj.weight` in another order"),
    ],
)
def test_a_save_of_another_layer_is_refused(saves, name, change, message):
    with mock_mesh("t3k", (1, 2)) as device:
        layer = generated_class(MODULES["channels"][name] | change, MESHES["channels"])(device)
        with pytest.raises(ValueError, match=message):
            layer.load(saves / "channels" / name)
        assert not layer.is_loaded()


@pytest.mark.parametrize("change", [{}, {"keys": {"gate_proj": "unknown_order", "up_proj": "unknown_order"}}])
def test_keys_that_the_save_cannot_vouch_for_give_a_warning(saves, change):
    layer_class = generated_class(MODULES["channels"]["mlp"] | change, MESHES["channels"])
    with mock_mesh("t3k", (1, 2)) as device, pytest.warns(UserWarning, match="does not record `keys`"):
        layer_class(device).load(saves / "channels" / "mlp")


def test_a_parent_converts_the_children_that_have_changed(saves):
    with mock_mesh("t3k", (1, 2)) as device:
        (loaded, _), (expected, state) = (parent_of(device, split="out") for _ in range(2))
        loaded.load(saves / "parent", prefix="model.")
        expected.load_torch_state_dict(state)
        torch.testing.assert_close(weights_in(loaded), weights_in(expected))
