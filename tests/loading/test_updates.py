"""Some of a layer's weights change, and the others stay."""

import pytest
import torch

from loading.layers import ATTENTION, BLOCKS, CONV, DECODER, MESH, MLP, built, random_state, result_of
from shardwright.testing import allocated_bytes, mock_mesh, warm
from shardwright_templates.package._runtime import members
from shardwright_templates.package._runtime.resident import _tensors
from support import relative_error

MID = "mid_block.attentions.0"


def addresses(layer):
    found = []
    for _, part in members.generated_layers(layer):
        found += [parameter.data for parameter in members.parameters(part).values() if not parameter.on_host]
        found += [tensor for resident in part._residents for tensor in _tensors(resident._made)]
    return [(tensor.buffer_unique_id(), tensor.buffer_address()) for tensor in found]


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (ATTENTION, ["q_proj.weight"]),
        (ATTENTION, ["q_proj.weight", "v_proj.weight"]),
        (ATTENTION, ["o_proj.weight"]),
        (ATTENTION, ["v_proj.bias"]),
        (ATTENTION | {"weight_dtype": "bfloat8_b"}, ["k_proj.weight"]),
        (ATTENTION | {"keys": {"qkv_proj": "c_attn"}}, ["c_attn.weight"]),
        (MLP, ["gate_proj.weight"]),
        (BLOCKS, ["1.attn.to_v.weight", "0.0.bias"]),
        (CONV, ["weight"]),
        (CONV | {"split": "in"}, ["bias"]),
        (CONV | {"weight_dtype": "bfloat8_b"}, ["weight", "bias"]),
        (CONV | {"op": "conv3d"}, ["weight"]),
        (CONV | {"op": "elementwise", "groups": 32}, ["weight"]),
        (
            DECODER,
            [
                "conv_out.weight",
                f"{MID}.to_v.weight",
                f"{MID}.to_v.bias",
                f"{MID}.to_out.0.weight",
                f"{MID}.to_out.0.bias",
            ],
        ),
    ],
)
def test_an_update_gives_the_result_of_a_whole_load_at_the_same_addresses(device, module, names):
    layer_class, old, new = built(module), random_state(module), random_state(module)
    layer, changed = layer_class.from_state_dict(old, device), {name: new[name] for name in names}
    before, places = result_of(layer), addresses(layer)
    layer.update_weights(changed)
    assert addresses(layer) == places
    after = result_of(layer)
    assert addresses(layer) == places
    assert relative_error(after, result_of(layer_class.from_state_dict(old | changed, device))) < 1e-5
    assert relative_error(after, before) > 0.01


def test_an_update_of_one_part_rounds_the_others_no_further_on_both_axes():
    module, mesh = ATTENTION | {"weight_dtype": "bfloat8_b"}, {"shape": [2, 2], "parallel": {"tensor": [0, 1]}}
    layer_class, state, changed = built(module, mesh), random_state(module), {"k_proj.weight": torch.randn(20, 60)}
    with mock_mesh("t3k", (2, 2)) as device:
        layer = layer_class.from_state_dict(state, device)
        layer.update_weights(changed)
        assert torch.equal(result_of(layer), result_of(layer_class.from_state_dict(state | changed, device)))


def test_an_updated_conv_stays_warm_and_holds_no_more(device):
    layer = built(CONV).from_state_dict(random_state(CONV), device)
    layer.warm_up()
    x, before = layer.shard_input(torch.zeros(CONV["input"])), allocated_bytes(device)
    layer.update_weights(random_state(CONV))
    assert allocated_bytes(device) == before
    with warm():
        layer(x)


@pytest.mark.parametrize(
    ("module", "changed", "message"),
    [
        (BLOCKS, {"0.0.bias": torch.ones(60), "0.attn.query.weight": torch.ones(60, 60)}, "unexpected 0.attn.query"),
        (BLOCKS, {"0.0.bias": torch.ones(60), "1.attn.to_k.bias": torch.ones(6)}, r"`1.attn.to_k.bias` of shape \[60"),
        (BLOCKS, {"0.0.bias": torch.ones(60, device="meta")}, "0.0.bias for Layer is on torch's `meta`"),
        (
            DECODER,
            {"conv_in.bias": torch.ones(32), f"{MID}.to_q.weight": torch.ones(32, 32)},
            f"with {MID}.to_k.weight",
        ),
    ],
)
def test_an_update_that_is_refused_changes_nothing(device, module, changed, message):
    layer = built(module).from_state_dict(random_state(module), device)
    before = result_of(layer)
    with pytest.raises(ValueError, match=message):
        layer.update_weights(changed)
    assert torch.equal(result_of(layer), before)


def test_an_update_needs_weights(device):
    with pytest.raises(ValueError, match="no weights to update"):
        built(CONV)(device).update_weights(random_state(CONV))


def test_a_lenient_load_keeps_what_it_is_not_given(device):
    layer_class, old, new = built(ATTENTION), random_state(ATTENTION), random_state(ATTENTION)
    layer, changed = (
        layer_class.from_state_dict(old, device),
        {f"{p}_proj.weight": new[f"{p}_proj.weight"] for p in "qo"},
    )
    missing, unexpected = layer.load_torch_state_dict(changed, strict=False)
    assert (set(missing), unexpected) == (old.keys() - changed.keys(), [])
    assert relative_error(result_of(layer), result_of(layer_class.from_state_dict(old | changed, device))) < 1e-5


def test_a_lenient_load_reports_all_that_it_drops(device):
    state = random_state(ATTENTION) | {"rotary_emb.inv_freq": torch.ones(10), "other": torch.ones(1)}
    del state["k_proj.weight"]
    missing, unexpected = built(ATTENTION, MESH)(device).load_torch_state_dict(state, strict=False)
    assert missing == ["k_proj.weight"]
    assert set(unexpected) == {"q_proj.weight", "v_proj.weight", "rotary_emb.inv_freq", "other"}


def test_a_tensor_that_one_call_of_a_layer_cannot_take_goes_to_neither(device):
    layers = {"conv": {"kind": "conv2d", "out_channels": 8, "kernel_size": 1}, "norm": {"kind": "batch_norm"}}
    module = {"kind": "graph", "inputs": {"x": [1, 4, 4, 8]}, "layers": layers, "forward": "return conv(norm(conv(x)))"}
    state = random_state(module) | {"norm.running_var": torch.ones(8)}
    layer = built(module).from_state_dict(state, device)
    before = result_of(layer)
    report = layer.load_torch_state_dict({"conv.weight": -state["conv.weight"]}, strict=False)
    assert report.unexpected_keys == ["conv.weight"]
    assert torch.equal(result_of(layer), before)


def test_a_sparse_tensor_is_refused_before_anything_changes(device):
    layer = built(CONV).from_state_dict(random_state(CONV), device)
    before = result_of(layer)
    with pytest.raises(ValueError, match=r"`weight` for Layer is torch\.sparse_coo"):
        layer.update_weights({"weight": random_state(CONV)["weight"].to_sparse()})
    assert torch.equal(result_of(layer), before)
