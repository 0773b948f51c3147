"""The forms and names under which projections load."""

import pytest
import torch

from support import module_plan, relative_error
from transformer_cases import checked, faults

MESH = ((1, 4), {"tensor": 1})
ATTENTION = {"kind": "attention", "heads": 3, "bias": True}
ONE_NAME = dict.fromkeys(("q_proj", "k_proj", "v_proj"), "to_qkv")


@pytest.fixture
def theirs():
    module = torch.nn.MultiheadAttention(60, 3, batch_first=True)
    module.in_proj_bias.normal_()
    module.out_proj.bias.normal_()
    return module


def state_of(theirs, fused="qkv_proj"):
    tensors = (theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj.weight, theirs.out_proj.bias)
    return dict(zip((f"{fused}.weight", f"{fused}.bias", "o_proj.weight", "o_proj.bias"), tensors, strict=True))


@pytest.mark.parametrize(("keys", "name"), [({}, "qkv_proj"), ({"qkv_proj": "c_attn"}, "c_attn"), (ONE_NAME, "to_qkv")])
def test_fused_qkv(run, theirs, keys, name):
    x = torch.randn(1, 9, 60)
    assert relative_error(run(ATTENTION | {"keys": keys}, *MESH, state_of(theirs, name), x), theirs(x, x, x)[0]) < 1e-4


@pytest.mark.parametrize("ours", [["qkv_proj"], ONE_NAME])
def test_torchs_own_attention(run, theirs, ours):
    keys = {f"{name}.{leaf}": f"in_proj_{leaf}" for name in ours for leaf in ("weight", "bias")} | {
        "o_proj": "out_proj"
    }
    x = torch.randn(1, 9, 60)
    assert relative_error(run(ATTENTION | {"keys": keys}, *MESH, theirs.state_dict(), x), theirs(x, x, x)[0]) < 1e-4


@pytest.mark.parametrize("keys", [{"qkv_proj": "to_qkv"}, ONE_NAME])
def test_the_plan_lists_the_fused_tensors_that_keys_names(keys):
    module = ATTENTION | {"input": [1, 9, 60], "kv_heads": 1, "keys": keys}
    listed = {tensor.key: (tensor.shape, tensor.optional) for tensor in module_plan(module).checkpoint}
    assert listed == {
        "to_qkv.weight": ((100, 60), False),
        "to_qkv.bias": ((100,), True),
        "o_proj.weight": ((60, 60), False),
        "o_proj.bias": ((60,), True),
    }
    assert not faults(*checked(module, {}))


def test_a_checkpoint_may_hold_both_forms(run, theirs):
    names = {"q_proj": "to_q", "k_proj": "to_k", "v_proj": "to_v"}
    state, x = state_of(theirs, "to_qkv"), torch.randn(1, 9, 60)
    state |= {f"{name}.weight": part for name, part in zip(names.values(), theirs.in_proj_weight.chunk(3), strict=True)}
    y = run(ATTENTION | {"keys": names | {"qkv_proj": "to_qkv"}}, *MESH, state, x)
    assert relative_error(y, theirs(x, x, x)[0]) < 1e-4


@pytest.mark.parametrize(
    ("fields", "dropped", "message"),
    [
        ({"bias": False}, None, "unexpected .*o_proj.bias"),
        ({"bias": ["q_proj", "k_proj", "v_proj", "o_proj"]}, "o_proj.bias", "lacks o_proj.bias"),
        ({}, "o_proj.weight", "lacks o_proj.weight"),
        ({"kv_heads": 1}, None, "rows should be 60 of q_proj, 20 of k_proj, 20 of v_proj"),
    ],
)
def test_a_checkpoint_that_does_not_match_is_refused(run, theirs, fields, dropped, message):
    state = {key: tensor for key, tensor in state_of(theirs).items() if key != dropped}
    with pytest.raises(Exception, match=message):
        run(ATTENTION | fields, *MESH, state, torch.randn(1, 9, 60))
