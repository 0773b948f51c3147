"""Two roles on one axis."""

import random

import pytest
import ttnn

from shardwright.errors import ShardwrightError
from shardwright.explain.holdings import describe_tensor, holdings
from shardwright.passes.plan import roles_text
from support import module_plan, plan_of, verified

THREE_WAY = {"shape": [2, 4], "parallel": {"time": 0, "height": 1, "width": 1}}
CONV = {"kind": "conv3d", "input": [1, 5, 7, 9, 8], "out_channels": 8, "kernel_size": 3, "padding": 1}
BLOCK = {
    "kind": "graph",
    "inputs": {"x": [1, 5, 7, 5, 8]},
    "layers": {
        "norm": {"kind": "group_norm", "groups": 2},
        "conv": {**CONV, "input": None, "causal": True, "padding_mode": "replicate"},
        "proj": {"kind": "linear", "out_features": 32},
    },
    "forward": "y = slice(depth_to_volume(proj(x + conv(silu(norm(x)))), 2, 2, 2), time, 1)\nreturn y",
}


@pytest.mark.parametrize(
    ("shape", "parallel", "fields"),
    [
        ([2, 4], THREE_WAY["parallel"], {}),
        ([2, 4], {"height": 0, "time": 1, "width": 1}, {"chunk_frames": 2}),
        ([1, 8], {"height": 1, "time": 1}, {"output_placement": "replicated"}),
        ([2, 4], {"height": [0, 1], "width": 1}, {"input_placement": "replicated"}),
        ([2, 4], {"tensor": 0, "height": 1, "width": 1}, {}),
    ],
)
def test_a_block_of_a_video_decoder(shape, parallel, fields, monkeypatch):
    # What ttnn would log as an error then raises. It has no label for a role on both axes beside a second one.
    monkeypatch.setattr(ttnn.CONFIG, "strict_ccl_topology", [0, 1] not in parallel.values())
    fields = {"pins": {"*": {"parallel": parallel}}, **fields}
    verified({**BLOCK, **fields}, {"shape": shape, "parallel": parallel})


@pytest.mark.parametrize("seed", range(3))
def test_images(seed):
    rng = random.Random(seed)
    conv = {"kind": "conv2d", "input": [1, rng.randint(5, 12), rng.randint(5, 12), 8], "out_channels": 8}
    conv |= {
        "kernel_size": 3,
        "padding": 1,
        "stride": 1 + seed % 2,
        "padding_mode": ("zeros", "reflect", "replicate")[seed],
    }
    verified(conv, {"shape": [1, 4], "parallel": {"height": 1, "width": 1}})


def test_each_chip_holds_a_quarter_of_half_the_frames_and_only_borders_travel():
    (case,) = module_plan({**CONV, "input": [1, 8, 64, 64, 32]}, THREE_WAY).cases
    x, its_type = case.inputs[0].spec, case.input_types["x"]
    assert x.local == (1, 4, 32, 32, 32) and case.received_bytes < x.bytes
    held = {its.chip: [share.start for share in its.shares] for its in holdings(x, its_type)}
    assert (held[0, 1], held[0, 2], held[1, 3]) == ([0, 0, 32], [0, 32, 0], [4, 32, 32])
    assert "columns over the inner 2 of axis 1" in describe_tensor(x, its_type).placement


def test_auto_shares_an_axis_where_that_avoids_padding():
    graph = {
        "kind": "graph",
        "inputs": {"x": [1, 6, 6, 6, 16384]},
        "input_layout": "row_major",
        "output_layout": "row_major",
    }
    graph["forward"] = "return depth_to_volume(x, time=2, order=[time, height, width, channels])"
    (mesh,) = plan_of(graph, {"shape": [2, 4]}).meshes
    assert len(mesh.roles) == 4 and mesh.modules[0].cases[0].inputs[0].spec.local[1:4] == (3, 3, 3), roles_text(
        mesh.roles
    )


@pytest.mark.parametrize(
    ("module", "parallel", "message"),
    [
        (CONV, {"height": 0, "width": 0}, "its 2 chips make no grid"),
        ({**CONV, "parallel": {"height": 0, "width": 0}}, "auto", "its 2 chips make no grid"),
        (CONV, {"time": 1, "height": 1, "width": 1}, "one role, or two of"),
        (CONV, {"tensor": 1, "height": 1}, "one role, or two of"),
        ({**BLOCK, "pins": {"conv": {"parallel": {"height": 1}}}}, THREE_WAY["parallel"], "or in none"),
        ({"kind": "upsample", "input": [1, 8, 8, 32], "mode": "bilinear"}, THREE_WAY["parallel"], "two roles share"),
    ],
)
def test_refusals(module, parallel, message):
    with pytest.raises(ShardwrightError, match=message):
        plan_of(module, {"shape": [2, 4], "parallel": parallel})
