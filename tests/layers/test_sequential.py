from itertools import pairwise

import pytest
import torch
from torch import nn

from shardwright.emit import render_package
from shardwright.errors import ShardwrightError
from shardwright.testing import mock_mesh
from support import import_plan, module_plan, plan_of, relative_error, verified

ROWS = {"shape": [1, 4], "parallel": {"height": 1}}
SILU = {"kind": "activation", "function": "silu"}


def conv(out_channels=32, **fields):
    return {"kind": "conv2d", "out_channels": out_channels, "kernel_size": 3, "padding": 1, **fields}


def sequential(layers, shape=(1, 30, 32, 32), **fields):
    return {"kind": "sequential", "input": shape, "layers": layers, **fields}


def test_it_loads_torchs_own_sequential_with_numbered_layers_and_copies():
    torch.manual_seed(0)
    blocks = nn.Sequential(*(nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.Tanh()) for _ in range(5)))
    expected = x = torch.randn(1, 32, 30, 32)
    for block in blocks:
        expected = expected + block(expected)
    module = sequential({"0": conv(), "1": {"kind": "activation", "function": "tanh"}}, residual=True, repeat=5)
    plan = plan_of(module, ROWS)
    with mock_mesh("t3k", (1, 4)) as device:
        layer = import_plan(plan).Layer.from_torch(blocks, device)
        y = layer.gather_output(layer(layer.shard_input(x.permute(0, 2, 3, 1))))
    assert relative_error(y, expected.permute(0, 2, 3, 1)) < 0.01
    code = render_package(plan)["mesh.py"]
    assert code.count(", Module):") == 3 and "for block in self.layers[1:]:" in code


@pytest.mark.parametrize("parallel", [{"height": 0, "width": 1}, {"tensor": 0, "height": 1}, {"tensor": [0, 1]}])
def test_strides_norms_upsampling_and_nested_skips(parallel):
    layers = {
        "down": conv(64, stride=2),
        "forward": conv(64),
        "norm": {"kind": "group_norm", "groups": 8},
        "act": SILU,
        "inner": conv(64, padding_mode="replicate"),
        "up": {"kind": "upsample"},
        "out": conv(3, kernel_size=1, padding=0),
    }
    module = sequential(layers, (2, 27, 42, 8), residual=[["forward", "inner"], ["norm", "act"]])
    verified(module, {"shape": [2, 4], "parallel": parallel, "sync": "buffer"})


def test_tensors_stay_split_through_strides_that_the_even_shares_would_not_survive():
    layers = {f"down{index}": conv(stride=2) for index in range(3)}
    _, steps = verified(sequential(layers, (1, 100, 32, 32)), ROWS)
    assert steps.count("halo") == 3 and "all_gather" not in steps


def test_a_column_and_row_pair_needs_one_reduction_and_no_gather():
    layers = {"wide": conv(256, split="out"), "act": SILU, "narrow": conv(128, split="in")}
    _, steps = verified(sequential(layers), {"shape": [1, 4], "parallel": {"tensor": 1}})
    assert steps.count("reduce_scatter") == 1 and "all_gather" not in steps and "activation" not in steps


@pytest.mark.parametrize("width", [32, 45])
def test_no_change_of_layout_is_undone_by_the_next(width):
    layers = {"a": conv(), "tanh": {**SILU, "function": "tanh"}, "b": conv(), "up": {"kind": "upsample"}, "c": conv()}
    _, steps = verified(sequential(layers, (1, 30, width, 32)), ROWS)
    programs = [step for step in steps if step not in ("free", "view")]
    assert ("relayout", "relayout") not in pairwise(programs)
    assert programs.count("relayout") == 1 or width % 32  # only a ragged image cannot leave a conv as rows


def test_keys_rename_within_every_copy():
    module = sequential({"conv": conv()}, repeat=2, keys={"conv": "body.0"})
    keys = [tensor.key for tensor in module_plan(module).checkpoint]
    assert keys == ["0.body.0.weight", "0.body.0.bias", "1.body.0.weight", "1.body.0.bias"]
    verified(module, ROWS)


def test_the_first_layer_may_give_the_input():
    module = {"kind": "sequential", "layers": {"first": conv(input=[1, 8, 32, 16], dtype="float32"), "second": conv()}}
    verified(module, ROWS)


def test_each_tensor_is_freed_after_its_last_use():
    peaks = [
        module_plan(sequential({"conv": conv()}, (1, 256, 256, 32), repeat=count)).cases[0].peaks.dram_bytes
        for count in (2, 20)
    ]
    assert peaks[0] == peaks[1]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"residual": True}, "turn 1x30x32x32 into 1x30x32x64"),
        ({"residual": [["b", "a"]]}, "`b` comes after `a`"),
        ({"residual": [["a", "c"]]}, "has no layer `c`"),
        ({"layers": {"a": conv(), "b": conv(input=[1, 2, 2, 32])}}, "`Layer.b`.*does not list 1x30x32x32"),
    ],
)
def test_mistakes_are_refused_with_their_cause(fields, complaint):
    with pytest.raises(ShardwrightError, match=complaint):
        plan_of({**sequential({"a": conv(), "b": conv(64)}), **fields})


def test_an_old_checkpoints_rotary_frequencies_are_passed_over():
    attention = {"kind": "attention", "heads": 2, "rope": {"theta": 10000}}
    plan = plan_of(sequential({"self_attn": attention}, (1, 32, 64)))
    state = {tensor.key: torch.zeros(tensor.shape) for tensor in plan.meshes[0].modules[0].checkpoint}
    with mock_mesh("t3k", (1, 1)) as device:
        layer = import_plan(plan).Layer(device)
        assert layer.load_torch_state_dict({**state, "self_attn.rotary_emb.inv_freq": torch.ones(16)}) == ([], [])
