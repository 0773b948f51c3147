"""Each layer loads torch's own module and gives its result, or refuses a module that differs."""

import pytest
import torch
import torch.nn.functional as F
from diffusers.models.autoencoders.vocoder_ltx2 import DownSample1d, SnakeBeta, UpSample1d
from torch import nn
from torch.nn.utils import parametrizations

from image_layers.torch_twins import CHANNELS, ROWS, STEPS, Block, error_of, loaded, trained
from support import module_plan

IMAGE, AUDIO = [2, 9, 6, 4], [2, 21, 4]
POOL = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
CONV = {"out_channels": 6, "kernel_size": 4, "stride": 2, "padding": 1, "groups": 2}


def old_weight_norm(module):
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(module)


# The kind, the fields that torch's constructor shares with it, its others, the constructor, and another module's.
TWINS = {
    "max": ("max_pool2d", {**POOL, "dilation": 2}, {}, nn.MaxPool2d, {"ceil_mode": False}),
    "mean": ("avg_pool2d", POOL, {}, nn.AvgPool2d, {"count_include_pad": False}),
    "mean of real pixels": ("avg_pool2d", {**POOL, "count_include_pad": False}, {}, nn.AvgPool2d, {"stride": 1}),
    "global": ("adaptive_avg_pool2d", {"output_size": 1}, {}, nn.AdaptiveAvgPool2d, {"output_size": 3}),
    "adaptive": ("adaptive_max_pool2d", {"output_size": (3, 1)}, {}, nn.AdaptiveMaxPool2d, {"output_size": 1}),
    "bilinear": ("upsample", {"scale_factor": 3, "mode": "bilinear"}, {}, nn.Upsample, {"align_corners": True}),
    "batch norm": ("batch_norm", {"eps": 0.5, "affine": False}, {}, lambda **its: nn.BatchNorm2d(4, **its), {"eps": 1}),
    "reflect": (
        "conv2d",
        {**CONV, "padding": 3, "padding_mode": "reflect"},
        {},
        lambda **its: nn.Conv2d(4, **its),
        {"padding_mode": "circular"},
    ),
    "transposed": (
        "conv_transpose2d",
        {**CONV, "output_padding": (1, 0)},
        {},
        lambda **its: nn.ConvTranspose2d(4, **its),
        {"output_padding": 0},
    ),
    "1-D": (
        "conv1d",
        {**CONV, "stride": 1, "dilation": 3, "padding": "same", "padding_mode": "circular"},
        {"weight_norm": True},
        lambda **its: old_weight_norm(nn.Conv1d(4, **its)),
        {"dilation": 1},
    ),
    "1-D transposed": (
        "conv_transpose1d",
        {**CONV, "bias": False},
        {"weight_norm": True},
        lambda **its: parametrizations.weight_norm(nn.ConvTranspose1d(4, **its)),
        {"stride": 3},
    ),
    "snake": ("snake", {"logscale": True}, {"beta": True}, lambda **its: SnakeBeta(4, **its), {"logscale": False}),
}


@pytest.mark.parametrize(("kind", "shared", "ours", "make", "changes"), TWINS.values(), ids=TWINS)
def test_it_matches_torch_and_refuses_another_module(device, kind, shared, ours, make, changes):
    is_audio = kind.endswith(("1d", "snake"))
    fields = {"kind": kind, "input": AUDIO if is_audio else IMAGE, **shared, **ours}
    module = trained(make(**shared))
    layer = loaded(fields, STEPS if is_audio else ROWS, module, device)
    assert error_of(layer, module) < 1e-5
    with pytest.raises(Exception, match=f"another module.*`{next(iter(changes))}`"):
        type(layer).from_torch(make(**shared | changes), device)


def test_weight_norm_that_the_manifest_lacks_is_named(device):
    module = parametrizations.weight_norm(nn.Conv1d(4, **CONV))
    with pytest.raises(Exception, match="set `weight_norm: true`"):
        loaded({"kind": "conv1d", "input": AUDIO, **CONV}, STEPS, module, device)


def test_one_filter_serves_every_channel(device):
    fields = {"kind": "conv1d", "input": AUDIO, "out_channels": 4, "groups": 4, "kernel_size": 12, "stride": 2}
    fields |= {"padding": [5, 6], "padding_mode": "replicate", "bias": False, "shared_kernel": True}
    module = DownSample1d()
    assert error_of(loaded({**fields, "keys": {"weight": "filter"}}, CHANNELS, module, device), module) < 1e-5


def test_a_transposed_conv_continues_its_input(device):
    fields = {
        "kind": "conv_transpose1d",
        "input": AUDIO,
        "out_channels": 4,
        "groups": 4,
        "kernel_size": 12,
        "stride": 2,
    }
    fields |= {"padding": 5, "padding_mode": "replicate", "bias": False, "shared_kernel": True}
    layer = loaded({**fields, "keys": {"weight": "filter"}}, STEPS, module := UpSample1d(), device)
    assert error_of(layer, lambda x: module(x) / 2) < 1e-5


def test_a_leaky_relus_slope_is_compared(device):
    graph = {"kind": "graph", "inputs": {"x": AUDIO}, "forward": "return leaky_relu(x, 0.1)"}
    module = Block(lambda self, x: self.act(x), act=nn.LeakyReLU(0.1))
    assert error_of(loaded(graph, STEPS, module, device), module) < 1e-5
    module.act = nn.LeakyReLU(0.2)
    with pytest.raises(Exception, match=r"`activation` leaky_relu\(0.2\), and the manifest leaky_relu\(0.1\)"):
        loaded(graph, STEPS, module, device)


def test_a_max_pool_never_yields_its_padding(device):
    layer = loaded({"kind": "max_pool2d", "input": IMAGE, **POOL}, ROWS, module := nn.MaxPool2d(**POOL), device)
    x = -1e6 * (1 + torch.rand(IMAGE))
    assert torch.equal(layer.gather_output(layer(layer.shard_input(x))), module(x.movedim(3, 1)).movedim(1, 3))


@pytest.mark.parametrize(("mode", "before", "after"), [("reflect", 19, 9), ("circular", 21, 0), ("replicate", 1, 0)])
def test_pad(device, mode, before, after):
    """The last has room in the shards' own padding, and so needs only a halo."""
    graph = {"kind": "graph", "inputs": {"x": [1, 21, 3, 4]}, "forward": f"return pad(x, h, {before}, {after}, {mode})"}
    module = Block(lambda _, x: F.pad(x, (0, 0, before, after), mode))
    assert error_of(loaded(graph, ROWS, module, device), module) == 0
    assert ("halo" in [step.kind for _, step in module_plan(graph, ROWS).cases[0].schedule()]) == (before == 1)


def test_a_conv_takes_in_the_padding_before_it(device):
    graph = {
        "kind": "graph",
        "inputs": {"x": [1, 16, 8, 4]},
        "layers": {"conv": {"kind": "conv2d", "out_channels": 4, "kernel_size": 3}},
        "forward": "return conv(pad(pad(x, height, 1, 1, reflect), width, 2, 0, reflect))",
    }
    module = Block(lambda self, x: self.conv(F.pad(x, (2, 0, 1, 1), "reflect")), conv=nn.Conv2d(4, 4, 3))
    assert error_of(loaded(graph, ROWS, module, device), module) < 1e-5
    gathers = [step for _, step in module_plan(graph, ROWS).cases[0].schedule() if step.kind == "all_gather"]
    assert {step.results[0].spec.local[1] for step in gathers} == {2}  # a row from each chip


def test_a_padding_module_counts_as_the_convs_own(device):
    conv = {"kind": "conv2d", "out_channels": 4, "kernel_size": 3, "padding": 1, "padding_mode": "reflect"}
    chain = {"kind": "sequential", "input": IMAGE, "layers": {"1": conv}}
    module = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(4, 4, 3))
    assert error_of(loaded(chain, ROWS, module, device), module) < 1e-5
    module[0] = nn.CircularPad2d(1)
    with pytest.raises(Exception, match="`padding_mode` circular"):
        loaded(chain, ROWS, module, device)
