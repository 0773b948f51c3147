"""A program can call a module's parts one by one, and gets the module's result or `Unplanned`."""

import warnings

import pytest
import torch
import ttnn

from shardwright.testing import allocated_bytes, mock_mesh, warm
from support import import_plan, plan_of, relative_error

MLP = {"kind": "mlp", "input": [1, 40, 128], "hidden_features": 256, "gated": True, "input_placement": "sharded"}
CONV = {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1}
CHAIN = {"kind": "sequential", "input": [1, 15, 32, 32], "layers": {"conv": CONV}, "repeat": 2}
DECODER = {"kind": "vae_decoder", "input": [1, 8, 8, 4], "block_out_channels": [32, 32], "norm_num_groups": 4}


@pytest.fixture
def device():
    with mock_mesh("t3k", (1, 2)) as opened:
        yield opened


def loaded(module, role, device):
    plan = plan_of(module, {"shape": [1, 2], "parallel": {role: 1}})
    torch.manual_seed(0)
    state = {its.key: torch.randn(its.shape) / 12 for its in plan.meshes[0].modules[0].checkpoint}
    generated = import_plan(plan)
    return generated.Layer.from_state_dict(state, device), state, generated.runtime


def test_a_decoder_runs_block_by_block(device):
    decoder, *_ = loaded(DECODER, "height", device)
    x = decoder.shard_input(torch.randn(DECODER["input"]))
    expected = decoder.gather_output(decoder(x))
    for part in (decoder.conv_in, decoder.mid_block, *decoder.up_blocks, decoder.conv_norm_out, decoder.conv_out):
        x = part(x, free_input=True)
        assert part.gather_output(x).shape == part.CASES[0].output.shape
    assert decoder.conv_out.gather_output(x).equal(expected)


def test_a_part_of_a_part_warms_up_and_refuses_another_tensor(device):
    layer, state, runtime = loaded(CHAIN, "height", device)
    (*_, (_, blocks)) = layer.named_children()
    conv, image = blocks[1].conv, torch.randn(CHAIN["input"])
    conv.warm_up()
    x = conv.shard_input(image)
    with warm():
        y = conv(x)
    expected = torch.conv2d(image.permute(0, 3, 1, 2), state["1.conv.weight"], state["1.conv.bias"], padding=1)
    assert relative_error(conv.gather_output(y), expected.permute(0, 2, 3, 1)) < 0.01
    taller = runtime.Spread((1, 16, 32, 32), tuple(x.shape), (None, 1), layout=x.layout)
    with pytest.raises(runtime.Unplanned, match=r"a shard of \[1, 16, 32, 32\]"):
        conv(taller.mark(x))


def test_an_input_that_the_module_would_convert_is_converted(device):
    mlp, state, _ = loaded(MLP, "tensor", device)
    tokens, before = torch.randn(MLP["input"]), allocated_bytes(device, "dram")
    assert mlp.up_proj.CASES[0].input.split != mlp.CASES[0].input.split
    with pytest.warns(UserWarning, match="through the host"):
        y = mlp.up_proj(mlp.shard_input(tokens), free_input=True)
    expected = torch.nn.functional.linear(tokens, state["up_proj.weight"], state["up_proj.bias"])
    assert relative_error(mlp.up_proj.gather_output(y), expected) < 0.01
    ttnn.deallocate(y)
    assert allocated_bytes(device, "dram") == before
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mlp(mlp.shard_input(tokens))


def test_a_part_of_a_graph_says_that_it_has_no_cases(device):
    graph = {"kind": "graph", "inputs": {"x": CHAIN["input"]}, "layers": {"conv": CONV}, "forward": "return conv(x)"}
    layer, _, runtime = loaded(graph, "height", device)
    with pytest.raises(runtime.Unplanned, match="only within its module"):
        layer.conv.warm_up()


def test_partial_sums_are_uploaded_as_shares_of_the_whole(device):
    *_, runtime = loaded(MLP, "tensor", device)
    spread, whole = runtime.Spread((1, 32, 32), (1, 1, 32, 32), (None, "sum")), torch.randn(1, 32, 32).bfloat16()
    assert spread.download(spread.upload(whole, device), (1, 2)).equal(whole)
