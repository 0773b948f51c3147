"""A batch norm that is folded into a conv still loads, updates and compares under its own names."""

import pytest
import torch
from torch import nn

from image_layers.torch_twins import CHANNELS, Block, error_of, loaded, trained
from support import generated_class, module_plan

CONV = {"kind": "conv2d", "out_channels": 6, "kernel_size": 3, "bias": False}
NORM = {"kind": "batch_norm", "eps": 0.5}
RELU = {"kind": "activation", "function": "relu"}


def graph(forward="return relu(bn(conv(x)))", conv=CONV, norm=NORM, **fields):
    layers = {"conv": conv, "bn": norm}
    return {"kind": "graph", "inputs": {"x": [1, 7, 7, 4]}, "layers": layers, "forward": forward, **fields}


def block(eps=0.5):
    layers = {"conv": nn.Conv2d(4, 6, 3, bias=False), "bn": nn.BatchNorm2d(6, eps)}
    return trained(Block(lambda self, x: self.bn(self.conv(x)).relu(), **layers))


def layers_of(module):
    return list(module_plan(module, CHANNELS).cases[0].children)


def test_it_updates_with_both_layers_tensors_only(device):
    layer, other = loaded(graph(), CHANNELS, module := block(), device), block()
    assert layers_of(graph()) == ["conv"]
    assert error_of(layer, module) < 1e-5
    for name in ("conv.weight", "bn.running_mean", "bn.bias"):
        with pytest.raises(Exception, match=f"{name} multiplied with .*bn.weight.* together"):
            layer.update_weights({name: other.state_dict()[name]})
    assert error_of(layer, module) < 1e-5
    layer.update_weights(other.state_dict())
    assert error_of(layer, other) < 1e-5


def test_another_eps_or_a_missing_tensor_is_refused_by_the_norms_name(device):
    layer_class = generated_class(graph(), CHANNELS)
    with pytest.raises(Exception, match=r"`bn` has `eps` 0\.25"):
        layer_class.from_torch(block(eps=0.25), device)
    state = {name: tensor for name, tensor in block().state_dict().items() if name != "bn.running_var"}
    with pytest.raises(Exception, match=r"lacks bn\.running_var"):
        layer_class.from_state_dict(state, device)


def test_the_keys_of_both_layers_and_of_the_graph_apply(device):
    norm = {**NORM, "keys": {"weight": "gamma", "bias": {"name": "beta", "squeezed": True}}}
    fields = graph(conv={**CONV, "keys": {"weight": "kernel"}}, norm=norm, keys={"bn": "stem.norm"})
    state = (module := block()).state_dict()
    renamed = {"conv.kernel": state["conv.weight"], "stem.norm.gamma": state["bn.weight"]}
    renamed |= {"stem.norm.beta": state["bn.bias"].reshape(1, 6, 1, 1)}
    renamed |= {f"stem.norm.{name}": state[f"bn.{name}"] for name in ("running_mean", "running_var")}
    assert error_of(generated_class(fields, CHANNELS).from_state_dict(renamed, device), module) < 1e-5


@pytest.mark.parametrize("kind", ["sequential", "graph"])
def test_numbered_layers_keep_their_numbers(device, kind):
    transposed = {"kind": "conv_transpose2d", "out_channels": 4, "kernel_size": 2, "stride": 2, "split": "in"}
    layers = [CONV, NORM, RELU, transposed, {**NORM, "affine": False}]
    module = nn.Sequential(nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6, 0.5), nn.ReLU())
    module.extend([nn.ConvTranspose2d(6, 4, 2, 2), nn.BatchNorm2d(4, 0.5, affine=False)])
    fields = {"kind": kind, "input": [1, 7, 7, 4], "layers": {str(index): its for index, its in enumerate(layers)}}
    if kind == "graph":
        module, named = (
            Block(lambda self, x: self.net(x), net=module),
            {f"net.{n}": its for n, its in enumerate(layers)},
        )
        fields = {**graph("return net.4(net.3(net.2(net.1(net.0(x)))))"), "layers": named}
    assert len(layers_of(fields)) == 2
    assert error_of(loaded(fields, CHANNELS, trained(module), device), module) < 1e-5


@pytest.mark.parametrize(
    "fields",
    [
        graph("y = conv(x)\nreturn y + bn(y)"),
        graph("return bn(relu(conv(x)))"),
        graph(norm={**NORM, "fuse": False}),
        graph(norm={**NORM, "dtype": "float32"}),
        graph(pins={"bn": {"output_placement": "replicated"}}),
    ],
)
def test_what_keeps_it_a_layer(fields):
    assert layers_of(fields) == ["conv", "bn"]


def test_unfolded_it_updates_by_itself(device):
    layer = loaded(graph(fuse=False), CHANNELS, module := block(), device)
    module.bn.running_mean = torch.randn(6)
    layer.update_weights(module.bn.state_dict(prefix="bn."))
    assert error_of(layer, module) < 1e-5
