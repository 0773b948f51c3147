"""Planning for all the copies of a module, what is advised when they do not fit, and surprising costs."""

import json
import re

import pytest
import torch

from shardwright.errors import ShardwrightError
from shardwright.explain import build_report
from shardwright.explain.text import render_text
from shardwright.manifest import parse_manifest
from shardwright.mock.measure import allocated_bytes
from shardwright.passes.planner import plan_manifest
from shardwright.target.sizes import GIB, size_text
from shardwright.testing import mock_mesh
from support import import_plan, plan_of

# 1.3 GiB of weights in bfloat16, as in a layer of a model of 70 billion.
MLP = {"kind": "mlp", "input": [1, 8192, 8192], "hidden_features": 28672, "gated": True, "bias": False}
CONV = {"kind": "conv2d", "out_channels": 64, "kernel_size": 3, "padding": 1}
EIGHT = {"shape": [1, 8]}


def refusal(module, mesh):
    with pytest.raises(ShardwrightError) as caught:
        plan_of(module, mesh)
    return str(caught.value)


def warnings(module, mesh):
    return "\n".join(warning.message for warning in plan_of(module, mesh).warnings)


def test_many_copies_choose_a_layout_that_splits_the_weights():
    assert plan_of(MLP, EIGHT).meshes[0].roles == (None, "sequence")
    plan = plan_of(MLP | {"copies": 40}, EIGHT)
    assert plan.meshes[0].roles == (None, "tensor")
    assert 40 * 1.3 / 8 < plan.meshes[0].dram_bytes / GIB < 8
    assert "Layer: 40 copies keep 6.6 GiB" in render_text(build_report(plan))


def test_the_layout_suits_the_module_that_runs_most_often():
    long = {"kind": "linear", "input": [1, 16384, 256], "out_features": 256}
    wide = {"kind": "linear", "input": [1, 32, 2048], "out_features": 8192}

    def roles(long_copies, wide_copies):
        modules = {"Long": long | {"copies": long_copies}, "Wide": wide | {"copies": wide_copies}}
        document = {"version": 1, "name": "two", "meshes": {"mesh": {"system": "n300"}}, "modules": modules}
        return plan_manifest(parse_manifest(json.dumps(document))).meshes[0].roles[1]

    assert (roles(50, 1), roles(1, 50)) == ("sequence", "tensor")


@pytest.mark.parametrize(
    ("module", "mesh"),
    [
        (MLP | {"input": [1, 64, 256], "hidden_features": 512}, {"parallel": {"tensor": 1}, "sync": "buffer"}),
        (CONV | {"input": [1, 64, 64, 64]}, {"parallel": {"height": 1}}),
    ],
    ids=["mlp", "conv"],
)
def test_a_further_copy_takes_what_the_plan_says(module, mesh):
    mesh = {"shape": [1, 2], **mesh}
    one, two = plan_of(module, mesh), plan_of(module | {"copies": 2}, mesh)
    layer_class, layers, allocated = import_plan(two).Layer, [], []
    state = {tensor.key: torch.zeros(tensor.shape) for tensor in two.meshes[0].modules[0].checkpoint}
    with mock_mesh("t3k", (1, 2), values=False) as device:
        for _ in range(2):
            layers.append(layer_class.from_state_dict(state, device))
            layers[-1].warm_up()
            allocated.append(allocated_bytes(device))
    assert allocated[1] - allocated[0] == two.meshes[0].dram_bytes - one.meshes[0].dram_bytes > 0


def test_only_a_module_has_copies():
    block = {"kind": "sequential", "input": [1, 32, 32], "layers": {"mlp": MLP | {"input": None, "copies": 2}}}
    assert "`mlp` has `copies`" in refusal(block, {})


def test_a_refusal_gives_the_nearest_layout_and_the_copies_that_fit():
    message = refusal(MLP | {"copies": 80}, EIGHT)
    assert "The nearest is `parallel: {tensor: 1}`" in message
    most = int(re.search(r"room for (\d+) of the 80 copies", message)[1])
    assert plan_of(MLP | {"copies": most}, EIGHT)
    assert "short" in refusal(MLP | {"copies": most + 1}, EIGHT)


@pytest.mark.parametrize(
    ("fields", "mesh", "advice"),
    [
        ({"copies": 80}, {}, {"weight_dtype": "bfloat8_b"}),
        ({"copies": 40, "weight_dtype": "float32"}, {}, {"weight_dtype": "bfloat16"}),
        ({"copies": 40}, {"sync": "buffer"}, {"sync": "barrier"}),
        ({"copies": 40, "sync": "buffer"}, {"parallel": {"sequence": 1}}, {"sync": "barrier", "parallel": "auto"}),
        ({"copies": 80}, {"parallel": {"sequence": 1}}, {"parallel": "auto", "weight_dtype": "bfloat8_b"}),
    ],
)
def test_the_smallest_change_that_fits_is_advised(fields, mesh, advice):
    changes = " and ".join(f"`{field}: {value}`" for field, value in advice.items())
    assert f"It fits this mesh with {changes}, as `parallel: {{tensor: 1}}`." in refusal(MLP | fields, EIGHT | mesh)
    module = MLP | fields | {field: value for field, value in advice.items() if field != "parallel"}
    assert plan_of(module, EIGHT | mesh | {"parallel": "auto"})


def test_a_change_reaches_the_inner_layers_that_set_the_field():
    inner = MLP | {"input": None, "weight_dtype": "bfloat16"}
    block = {"kind": "sequential", "input": MLP["input"], "copies": 80, "layers": {"mlp": inner}}
    assert "this mesh with `weight_dtype: bfloat8_b`" in refusal(block, EIGHT)


def test_a_larger_system_is_advised_with_a_change_only_if_it_needs_one():
    assert refusal(MLP | {"copies": 40}, {}).endswith("a whole `system: t3k`, as `parallel: {tensor: [0, 1]}`.")
    assert "`system: bh_galaxy` with `weight_dtype: bfloat8_b`" in refusal(MLP | {"copies": 1000}, {})
    assert "No system" in refusal(MLP | {"copies": 4096}, {})


def test_large_persistent_buffers_are_warned_of():
    module, mesh = MLP | {"copies": 4}, EIGHT | {"parallel": {"tensor": 1}}
    plain, buffered = (plan_of(module, mesh | {"sync": sync}) for sync in ("barrier", "buffer"))
    cost = 4 * (buffered.meshes[0].modules[0].layer.resident_bytes - plain.meshes[0].modules[0].layer.resident_bytes)
    assert f"`sync: buffer` keeps {size_text(cost)}" in buffered.warnings[0].message
    assert not plain.warnings
    assert not warnings(module | {"input": [1, 32, 8192]}, mesh | {"sync": "buffer"})


def test_weights_that_are_prepared_for_many_shapes_are_warned_of():
    conv = CONV | {"out_channels": 512, "copies": 20}
    assert "its 8 input shapes keep" in warnings(conv | {"input": [[1, 8 * n, 32, 512] for n in range(1, 9)]}, {})
    assert not warnings(conv | {"input": [1, 64, 32, 512]}, {})


def test_large_weights_that_auto_replicates_are_warned_of_until_copies_is_given():
    assert "takes 1.3 GiB on each chip. Say with `copies`" in warnings(MLP, EIGHT)
    assert not warnings(MLP | {"copies": 1}, EIGHT)
    assert not warnings(MLP, EIGHT | {"parallel": {"sequence": 1}})
