"""Several inputs and results, their ownership, named dims, state, and what is shared."""

import pytest
import torch
import ttnn
from torch import nn

from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import allocated_bytes, mock_mesh, warm
from support import generated_class, module_plan, relative_error, verified

SEQUENCE, TENSOR = ({"shape": [1, 4], "parallel": {role: 1}} for role in ("sequence", "tensor"))
TOKENS = [1, 50, 64]


def graph(forward, inputs=None, **fields):
    return {"kind": "graph", "inputs": inputs or {"x": TOKENS}, "forward": forward, **fields}


def linear(features=64, **fields):
    return {"kind": "linear", "out_features": features, **fields}


def test_results_have_their_own_memory_and_free_input_frees_the_inputs_that_they_replace():
    module = graph("same = b\na = a * c\nreturn a, b, same", dict.fromkeys("abc", TOKENS))
    with mock_mesh("t3k", (1, 4)) as device:
        layer = generated_class(module, SEQUENCE)(device)
        before, given = allocated_bytes(device), {name: torch.randn(TOKENS) for name in "abc"}
        inputs = {name: layer.shard_input(tensor, name) for name, tensor in given.items()}
        results = layer(**inputs, free_input=True)
        assert [tensor.is_allocated() for tensor in inputs.values()] == [False, False, True]
        assert relative_error(layer.gather_output(results[2], "same"), given["b"]) < 0.01
        with pytest.raises(ValueError, match="also another input"):
            layer(results[0], results[0], inputs["c"], free_input=True)
        for tensor in (*results, inputs["c"]):
            ttnn.deallocate(tensor)
        assert allocated_bytes(device) == before


def test_one_tensor_can_be_two_arguments_of_a_block():
    block = graph("a = silu(a) + b\nb = a * b\nreturn a, b", ["a", "b"], repeat=2)
    verified(graph("x = tanh(x)\nx, y = block(x, x)\nreturn x + y", layers={"block": block}), SEQUENCE)


def test_state_carries_over_until_it_is_reset_and_a_warm_call_uploads_nothing():
    forward = "y = x + older\nolder = old\nold = x\nreturn y"
    delay = graph(forward, ["x"], state=dict.fromkeys(["old", "older"], TOKENS))
    module, xs = graph("return delay(x)", layers={"delay": delay}), [torch.randn(TOKENS) for _ in range(3)]
    verified(module, SEQUENCE)
    with mock_mesh("t3k", (1, 4)) as device:
        layer = generated_class(module, SEQUENCE)(device)
        layer.warm_up()
        inputs = [layer.shard_input(x) for x in xs]
        with warm():
            results = [layer(x) for x in inputs]
        layer.reset()
        results.append(layer(inputs[1]))
        for result, expected in zip(results, [xs[0], xs[1], xs[2] + xs[0], xs[1]], strict=True):
            assert relative_error(layer.gather_output(result), expected) < 0.01


def test_dims_broadcast_by_name_as_torch_would_with_the_axes_put_in():
    inputs = {"image": [2, 5, 6, 8], "temb": [2, 8], "rows": {"H": 5, "C": 8}, "gain": [8]}
    given = {
        name: torch.randn(list(shape.values()) if isinstance(shape, dict) else shape) for name, shape in inputs.items()
    }
    expected = (given["image"] + given["temb"][:, None, None]) * given["rows"][:, None] - given["gain"]
    with mock_mesh("t3k", (2, 4), rounding=False) as device:
        mesh = {"shape": [2, 4], "parallel": {"batch": 0, "height": 1}}
        layer = generated_class(graph("return (image + temb) * rows - gain", inputs), mesh)(device)
        y = layer(*(layer.shard_input(tensor, name) for name, tensor in given.items()))
        assert relative_error(layer.gather_output(y, "y"), expected) < 1e-5


@pytest.mark.parametrize("shape", [[3, 64], [2, 3, 4, 5, 64]])
def test_a_single_layer_takes_vectors_and_video(shape):
    verified(
        {**linear(40), "input": shape, "keys": {"weight": "w"}}, {"shape": [2, 4], "parallel": {"time": 0, "tensor": 1}}
    )


def test_several_shapes_share_their_weights_even_where_only_a_prompt_differs():
    inputs = {"x": [[1, 2048, 256], [1, 32, 256], [1, 32, 256]], "p": [[1, 7, 256], [1, 7, 256], [1, 40, 256]]}
    module = graph("return b(a(x)) + mean(p, sequence)", inputs, layers={"a": linear(1024), "b": linear(256)})
    assert len(verified(module, TENSOR)[0]) == 3
    for child in module_plan(module, TENSOR).layer.children.values():
        assert len({member for case in child.cases for member in case.parameters}) == 2


def test_a_layer_that_is_called_twice_loads_the_same_weights():
    model = nn.ModuleDict({"stored": nn.Linear(64, 64)})
    x, module = torch.randn(TOKENS), graph("return f(silu(f(x)))", layers={"f": linear()}, keys={"f": "stored"})
    with mock_mesh("t3k", (1, 4)) as device:
        layer = generated_class(module, TENSOR).from_torch(model, device)
        y = layer.gather_output(layer(layer.shard_input(x)))
    assert relative_error(y, model.stored(nn.functional.silu(model.stored(x))).detach()) < 0.01


def test_numbered_layers_load_by_number_in_whatever_order_they_run():
    verified(graph("return a.0(a[1](x) + b.1(x))", layers={name: linear() for name in ("a.0", "a.1", "b.1")}), TENSOR)


def test_a_conversion_is_made_once_and_shared():
    layers = {name: linear(256, split="out") for name in "qkv"}
    _, steps = verified(graph("return q(x) * k(x) + v(x)", layers=layers, input_placement="sharded"), TENSOR)
    assert steps.count("all_gather") == 1


def test_what_every_copy_of_a_block_would_gather_is_gathered_once():
    block = graph(
        "x = x + proj(context)\nreturn x", ["x", "context"], layers={"proj": linear(256, split="out")}, repeat=6
    )
    module = graph("return blocks(x, c)", {"x": [1, 64, 256], "c": [1, 64, 256]}, layers={"blocks": block})
    assert verified({**module, "input_placement": "sharded"}, TENSOR)[1].count("all_gather") == 1


def test_tokens_from_an_image_stay_split_as_its_rows_were():
    layers = {"conv": {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1}, "proj": linear(32)}
    module = graph("h = conv(x)\nreturn to_image(proj(to_tokens(h)), h)", {"x": [1, 30, 32, 32]}, layers=layers)
    assert "all_gather" not in verified(module, {"shape": [1, 4], "parallel": {"height": 1}})[1]


TWO_MODELS = """
version: 1
name: two
meshes: {m: {system: t3k, shape: [1, 4]}}
modules:
  Image:
    {kind: graph, input: [1, 512, 512, 64], forward: return c(c(x)),
     layers: {c: {kind: conv2d, out_channels: 64, kernel_size: 3, padding: 1}}}
  Text: {kind: graph, input: [1, 8192, 256], forward: return f(x), layers: {f: {kind: mlp, hidden_features: 1024}}}
  Large:
    {kind: graph, input: [1, 8192, 4096], copies: 100, forward: "x = f(x)\\nreturn x",
     layers: {f: {kind: mlp, hidden_features: 16384}}}
"""


def test_models_on_one_mesh_each_take_their_own_roles_and_split_weights_only_to_fit():
    (mesh,) = plan_manifest(parse_manifest(TWO_MODELS)).meshes
    assert [module.roles[1] for module in mesh.modules] == ["height", "sequence", "tensor"]
    (mesh,) = plan_manifest(parse_manifest(TWO_MODELS.replace("copies: 100", "copies: 2"))).meshes
    assert mesh.modules[2].roles[1] == "sequence"


def test_a_layer_named_like_a_copy_of_a_repeated_block_does_not_replace_it():
    layers = {
        "double": {"kind": "graph", "repeat": 2, "forward": "x = x * 2\nreturn x"},
        "double.0": {"kind": "activation", "function": "relu"},
    }
    x = torch.randn(TOKENS)
    with mock_mesh("t3k", (1, 4)) as device:
        layer = generated_class(graph("return double.0(double(x))", layers=layers), TENSOR)(device)
        assert relative_error(layer.gather_output(layer(layer.shard_input(x))), (4 * x).relu()) < 0.01
