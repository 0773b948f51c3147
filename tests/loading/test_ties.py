"""Layers that read one tensor of the checkpoint."""

import pytest
import torch
import yaml
from click.testing import CliRunner
from safetensors.torch import save_file
from torch import nn

from loading.layers import MESH, built, random_state, result_of
from shardwright.cli import main
from shardwright.errors import ShardwrightError
from support import relative_error

TIED = {
    "kind": "graph",
    "inputs": {"ids": [1, 9]},
    "dtypes": {"ids": "ids"},
    "layers": {
        "embedding": {"kind": "embedding", "num_embeddings": 50, "embedding_dim": 40},
        "head": {"kind": "linear", "out_features": 50, "bias": False},
    },
    "keys": {"head": "embedding"},
    "forward": "return head(tanh(embedding(ids)))",
}
IDS = torch.arange(9)[None] * 5
NAMES = [["embedding.weight"], ["head.weight"], ["embedding.weight", "head.weight"]]
DIFFER = "tie `head.weight` to `embedding.weight`, and their values differ"


def model(is_tied=True):
    layers = nn.ModuleDict({"embedding": nn.Embedding(50, 40), "head": nn.Linear(40, 50, bias=False)})
    if is_tied:
        layers.head.weight = layers.embedding.weight
    return layers


def error(layer, table):
    return relative_error(layer.gather_output(layer(layer.shard_input(IDS))), table[IDS].tanh() @ table.T)


@pytest.mark.parametrize("names", NAMES)
def test_a_tied_tensor_loads_and_updates_by_any_of_its_names(device, tmp_path, names):
    old, new = torch.randn(2, 50, 40)
    save_file({f"model.{name}": old.clone() for name in names}, tmp_path / "model.safetensors")
    assert error(built(TIED).from_checkpoint(tmp_path, device), old) < 1e-5
    layer = built(TIED).from_state_dict(dict.fromkeys(names, old), device)
    assert error(layer, old) < 1e-5
    layer.update_weights(dict.fromkeys(names, new))
    assert error(layer, new) < 1e-5


def test_from_torch_takes_a_tied_model_with_or_without_a_head(device):
    source = model()
    assert error(built(TIED).from_torch(source, device), source.embedding.weight) < 1e-5
    del source["head"]
    assert error(built(TIED).from_torch(source, device), source.embedding.weight) < 1e-5


def test_from_torch_compares_each_tied_layer_with_its_own_module(device):
    conv = {"kind": "conv2d", "out_channels": 8, "kernel_size": 3, "padding": 1}
    layers = {"near": conv, "far": conv | {"padding": 2, "dilation": 2}}
    module = {"kind": "graph", "inputs": {"x": [1, 8, 8, 8]}, "layers": layers, "forward": "return far(near(x))"}
    source = nn.ModuleDict({name: nn.Conv2d(8, 8, 3, padding=1) for name in layers})
    source.far.weight, source.far.bias = source.near.weight, source.near.bias
    with pytest.raises(ValueError, match=r"`far` has `\w+` \[1, 1"):
        built(module | {"keys": {"far": "near"}}).from_torch(source, device)


def test_a_model_that_is_not_tied_is_refused(device, tmp_path):
    layer_class, source = built(TIED), model(is_tied=False)
    layer = layer_class.from_state_dict({"head.weight": source.head.weight}, device)
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    for load in (
        lambda: layer_class.from_torch(source, device),
        lambda: layer_class.from_checkpoint(tmp_path, device),
        lambda: layer.load_torch_state_dict(source.state_dict(), strict=False),
        lambda: layer.update_weights(source.state_dict()),
    ):
        with pytest.raises(ValueError, match=DIFFER):
            load()
    assert error(layer, source.head.weight) < 1e-5


def test_a_tied_layers_name_may_be_that_of_an_unused_weight(device):
    source = model(is_tied=False)
    layer = built(TIED | {"torch": {"unused_weights": ["head"]}}).from_state_dict(source.state_dict(), device)
    assert error(layer, source.embedding.weight) < 1e-5


def test_ties_hold_in_each_copy_of_a_block_with_fused_projections(device):
    attention = {"kind": "attention", "heads": 2, "keys": {"qkv_proj": "c_attn"}}
    block = {"layers": {"a": attention, "b": attention}, "keys": {"b": "a"}, "forward": "x = b(a(x))\nreturn x"}
    layers = {"blocks": {"kind": "graph", "repeat": 2, **block}}
    module = {"kind": "graph", "inputs": {"x": [1, 9, 32]}, "layers": layers, "forward": "return blocks(x)"}
    module["keys"] = {"blocks": "h"}
    layer_class, state = built(module), random_state(module)
    others = {name.replace(".a.", ".b."): tensor for name, tensor in state.items()}
    expected = result_of(layer_class.from_state_dict(state, device))
    for given in (others, state | others):
        assert torch.equal(result_of(layer_class.from_state_dict(given, device)), expected)
    with pytest.raises(ValueError, match=r"tie `h\.1\.b\.c_attn\.weight` to `h\.1\.a\.c_attn\.weight`"):
        layer_class.from_state_dict(state | {"h.1.b.c_attn.weight": torch.randn(96, 32)}, device)


def test_a_layer_that_is_called_twice_takes_every_form_of_its_tensors(device):
    layers = {"conv": {"kind": "conv1d", "out_channels": 8, "kernel_size": 3, "weight_norm": True}}
    module = {"kind": "graph", "inputs": {"x": [1, 20, 8]}, "layers": layers, "forward": "return conv(conv(x))"}
    conv, x = nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 8, 3)), torch.randn(1, 20, 8)
    layer = built(module).from_torch(nn.ModuleDict({"conv": conv}), device)
    assert relative_error(layer.gather_output(layer(layer.shard_input(x))), conv(conv(x.mT)).mT) < 1e-5


def test_check_weights_says_that_it_does_not_compare_tied_values(tmp_path):
    manifest = {"version": 1, "name": "tied", "meshes": {"mesh": {"system": "n300", **MESH}}, "modules": {"Net": TIED}}
    (tmp_path / "tied.yaml").write_text(yaml.safe_dump(manifest))
    save_file(model(is_tied=False).state_dict(), tmp_path / "model.safetensors")
    result = CliRunner().invoke(main, ["check-weights", str(tmp_path / "tied.yaml"), str(tmp_path)])
    assert result.exit_code == 0
    assert "ties head.weight to embedding.weight. Their values are not compared" in result.output


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mlp.gate_proj": "w12", "mlp.up_proj": "w12"}, "Name a fused projection in the `keys` of its own layer"),
        ({"mlp.up_proj": "mlp.down_proj"}, r"cannot be tied, since one is \[\d+, \d+\] and the other"),
    ],
)
def test_what_is_no_tie_is_refused(keys, message):
    layers = {"mlp": {"kind": "mlp", "hidden_features": 48, "gated": True}}
    module = {"kind": "graph", "inputs": {"x": [1, 9, 32]}, "layers": layers, "forward": "return mlp(x)", "keys": keys}
    with pytest.raises(ShardwrightError, match=message):
        built(module)


def test_a_lenient_load_gives_a_tied_tensor_to_all_its_layers_or_to_none(device):
    conv = {"kind": "conv2d", "out_channels": 8, "kernel_size": 1, "bias": False}
    layers = {"a": conv, "norm": {"kind": "batch_norm"}, "b": conv}
    module = {"kind": "graph", "inputs": {"x": [1, 8, 8, 8]}, "layers": layers, "forward": "return b(norm(a(x)))"}
    module["keys"] = {"b": "a"}
    layer = built(module).from_state_dict(random_state(module) | {"norm.running_var": torch.ones(8)}, device)
    before, state = result_of(layer), dict.fromkeys(["a.weight", "b.weight"], torch.randn(8, 8, 1, 1))
    assert sorted(layer.load_torch_state_dict(state, strict=False).unexpected_keys) == list(state)
    assert torch.equal(result_of(layer), before)


def test_a_tie_covers_a_fused_form_that_the_manifest_does_not_name(device, tmp_path):
    layers = {name: {"kind": "attention", "heads": 2, "output": False} for name in "ab"}
    module = {"kind": "graph", "inputs": {"x": [1, 9, 32]}, "layers": layers, "forward": "return b(a(x))"}
    save_file({f"{name}.qkv_proj.weight": torch.randn(96, 32) for name in "ab"}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"tie `b\.qkv_proj\.weight` to `a\.qkv_proj\.weight`"):
        built(module | {"keys": {"b": "a"}}).from_checkpoint(tmp_path, device)


def test_a_parameter_reads_a_layers_tensor_only_at_its_shape(device):
    def module(size):
        layers = {"a": {"kind": "linear", "out_features": 40}}
        graph = {"kind": "graph", "inputs": {"x": [1, 9, 32]}, "layers": layers, "forward": "return a(x) * a.bias"}
        return {**graph, "parameters": {"a.bias": [size]}}

    linear, x = nn.Linear(32, 40), torch.randn(1, 9, 32)
    layer = built(module(40)).from_state_dict(nn.ModuleDict({"a": linear}).state_dict(), device)
    assert relative_error(layer.gather_output(layer(layer.shard_input(x))), linear(x) * linear.bias) < 0.01
    with pytest.raises(ShardwrightError, match=r"`a.bias` is also a layer's tensor, and cannot be both"):
        built(module(1))
