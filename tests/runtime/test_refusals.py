"""What was not planned raises an error that names what was."""

import re
from dataclasses import replace
from itertools import product

import pytest
import torch
import ttnn

from runtime.samples import CONV, SHAPE, STACK, TENSOR, conv_layer, conv_state, output_of, stack_state
from shardwright.testing import mock_mesh
from shardwright_templates.package._runtime import IncompatibleKeys
from support import generated_class


@pytest.fixture(scope="module")
def device():
    with mock_mesh("t3k", (1, 4)) as device:
        yield device


@pytest.mark.parametrize(
    ("mesh", "planned", "field"),
    [
        ({"shape": [1, 2]}, "1x2 wormhole_b0 with 8x8 cores", "`shape`"),
        ({"system": "p150x4", "grid": [8, 8]}, "1x4 blackhole with 8x8 cores", "`system`"),
        ({"grid": [8, 7]}, "1x4 wormhole_b0 with 8x7 cores", "`grid`"),
        ({"shape": [1, 8], "fabric": "ring"}, "on a ring fabric", "`shape` and `fabric`"),
    ],
)
def test_another_mesh(device, mesh, planned, field):
    layer_class = generated_class({**CONV, "split": "in"}, {**TENSOR, **mesh})
    with pytest.raises(ValueError, match=f"Layer was planned for .*{planned}.* is 1x4 wormhole_b0 .*set {field} of"):
        layer_class(device)


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"local": (1, 10, 32, 128)}, r"\[1, 10, 32, 128\] bfloat16"),
        ({"dtype": ttnn.float32}, "float32 in tile layout"),
        ({"layout": ttnn.ROW_MAJOR_LAYOUT}, "bfloat16 in row_major layout"),
    ],
)
def test_another_input(device, change, found):
    layer = conv_layer(device, split="out", input_placement="replicated")
    x = replace(layer.CASES[0].input, **change).allocate(device)
    planned = r"Layer on mesh `mesh` was planned for \[1, 9, 32, 128\].* bfloat16 in tile layout"
    with pytest.raises(ValueError, match=f"{planned}. It got .*{found}"):
        layer(x)


def test_what_is_no_input(device):
    layer = conv_layer(device)
    with pytest.raises(ValueError, match=r"planned for x of \[1, 9, 32, 128\], and not for .*\[1, 128, 9, 32\]"):
        layer.shard_input(torch.zeros(1, 128, 9, 32))
    for on_host in (torch.zeros(SHAPE), ttnn.from_torch(torch.zeros(SHAPE))):
        with pytest.raises(ValueError, match="takes tensors on the mesh"):
            layer(on_host)
    x = layer.shard_input(torch.zeros(SHAPE))
    with pytest.raises(ValueError, match="takes a torch tensor"):
        layer.shard_input(x)
    view = ttnn.reshape(x, (9, 1, 32, x.shape[3]))
    ttnn.deallocate(x)
    for method, freed in product((layer, layer.gather_output), (x, view)):
        with pytest.raises(ValueError, match="has been deallocated"):
            method(freed)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [((1, 128, 9, 32), "permute(0, 2, 3, 1)"), ((9, 32, 128), "reshape(1, 9, 32, 128)"), ((2, 9, 32, 128), "`input`")],
)
def test_an_input_in_another_order_is_told_from_another_size(device, shape, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        generated_class(CONV, TENSOR)(device).shard_input(torch.zeros(shape))


def test_arguments_of_the_wrong_sort(device):
    layer_class = generated_class(CONV, TENSOR)
    with pytest.raises(TypeError, match="must be an open mesh"):
        layer_class(None)
    with pytest.raises(TypeError, match="See `from_state_dict`"):
        layer_class.from_torch(conv_state(), device)
    with pytest.raises(TypeError, match="See `from_torch`"):
        layer_class.from_state_dict(torch.nn.Identity(), device)


@pytest.mark.parametrize(
    ("missing", "unexpected", "advice"),
    [
        (["post_quant_conv.weight", "post_quant_conv.bias"], [], "whole autoencoder"),
        ([], ["post_quant_conv.weight", "post_quant_conv.bias"], "`post_quant_conv: true`"),
        ([], ["attn.q_proj.bias", "attn.k_proj.bias"], "`bias: true`"),
        (["bias"], [], "`bias: false`"),
        ([], ["q_norm.weight", "k_norm.weight"], "`qk_norm: true`"),
        ([], ["gate_proj.weight"], "`gated: true`"),
        (["weight"], ["model.embed.table", "model.norm.weight"], "such as `model.norm`"),
        (["q_proj.weight", "o_proj.weight"], ["to_q.weight", "to_out.0.weight"], "{q_proj: to_q, o_proj: to_out.0}"),
        (["weight", "bias"], [], "other names"),
    ],
)
def test_keys_that_one_field_explains(missing, unexpected, advice):
    with pytest.raises(ValueError, match=advice):
        IncompatibleKeys(missing, unexpected).raise_if_any("Layer")


def test_a_call_without_weights(device):
    with pytest.raises(RuntimeError, match="no weights: call `load_torch_state_dict`"):
        output_of(generated_class(CONV, TENSOR)(device))


def test_a_bad_state_dict_is_named_as_the_checkpoint_has_it_and_changes_nothing(device):
    layer = generated_class(STACK, TENSOR).from_state_dict(stack_state(), device)
    before, state = output_of(layer), stack_state(seed=1)
    with pytest.raises(ValueError, match=r"`1\.norm\.bias` of shape \[128\], and this one is \[64\]"):
        layer.load_torch_state_dict({**state, "1.norm.bias": torch.zeros(64)})
    state["1.save.beta"] = state.pop("1.save.bias")
    with pytest.raises(ValueError, match=r"lacks 1\.save\.bias and has the unexpected 1\.save\.beta\..*`keys`"):
        layer.load_torch_state_dict(state)
    assert torch.equal(output_of(layer), before)
    assert layer.load_torch_state_dict(state, strict=False) == (["1.save.bias"], ["1.save.beta"])
    assert not torch.equal(output_of(layer), before)
