"""`as_torch`, on a small model that is called as a UNet is."""

import gc
import json
import weakref
from types import SimpleNamespace

import pytest
import torch
import ttnn
from safetensors.torch import save_file
from torch import nn

from shardwright.errors import ShardwrightError
from shardwright.testing import mock_mesh
from support import generated_class, plan_of, relative_error

MESH = {"shape": [1, 2]}
CALL = {
    "arguments": ["sample", "timestep", "added", "strength"],
    "inputs": {"text": "added.text"},
    "channels_first": ["sample", "y", "h"],
    "defaults": {"strength": 1.0},
    "fixed": {"sizes": [8, 8]},
    "unused": ["note"],
    "unused_weights": ["mask_token"],
    "returns": {"sample": "y", "hidden_states": {"-2": "h"}},
}
MODULE = {
    "kind": "graph",
    "inputs": {"sample": [[2, 8, 8, 8], [2, 4, 8, 8]], "timestep": [2, 1], "text": [2, 32]},
    "layers": {
        "conv": {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1},
        "add_embedding.linear_1": {"kind": "linear", "out_features": 32},
        "time": {"kind": "linear", "out_features": 32},
    },
    "forward": "h = conv(sample)\ny = h + add_embedding.linear_1(text) + time(timestep)\nreturn y, h",
    "torch": CALL,
}


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = SimpleNamespace(in_channels=8)
        self.conv, self.time = nn.Conv2d(8, 32, 3, padding=1), nn.Linear(1, 32)
        self.mask_token = nn.Parameter(torch.zeros(32))
        self.add_embedding = nn.ModuleDict({"linear_1": nn.Linear(32, 32)})

    def forward(self, sample, timestep, added):
        time = self.time(torch.as_tensor(timestep).float().expand(2)[:, None])
        return self.conv(sample) + (self.add_embedding.linear_1(added["text"]) + time)[..., None, None]


@pytest.fixture(scope="module")
def device():
    with mock_mesh("t3k", (1, 2)) as opened:
        yield opened


@pytest.fixture(scope="module")
def its(device):
    torch.manual_seed(0)
    source, layer_class = Denoiser(), generated_class(MODULE, MESH)
    layer = layer_class.from_torch(source, device)
    sample, added = torch.randn(2, 8, 8, 8), {"text": torch.randn(2, 32)}
    return SimpleNamespace(source=source, layer=layer, model=layer.as_torch(), sample=sample, added=added)


@pytest.mark.parametrize("timestep", [3, 0.5, torch.tensor(3), torch.tensor([2.0]), torch.tensor([1, 4])], ids=str)
def test_it_takes_the_sources_arguments(its, timestep):
    result = its.model(
        its.sample, timestep, added=its.added, sizes=(8, 8), note="any", mask=None, options={}, output_attentions=False
    )
    assert relative_error(result.sample, its.source(its.sample, timestep, its.added)) < 0.01
    assert result.sample is result["sample"] is result[0] and list(result) == ["sample"]


def test_the_structure_of_the_results_follows_the_call(its):
    sample = torch.randn(2, 8, 4, 8)
    y, states = its.model(
        sample, 1, its.added, sizes=torch.tensor([8, 8]), return_dict=False, output_hidden_states=True
    )
    assert relative_error(y, its.source(sample, 1, its.added)) < 0.01
    assert relative_error(states[-2], its.source.conv(sample)) < 0.01
    with pytest.raises(ValueError, match=r"only \[-2\] of this tuple was planned, and not \[-3\]"):
        states[-3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strength": 0.5}, r"with `strength=1.0`, and got 0.5"),
        ({"strength": None}, r"with `strength=1.0`, and got None"),
        ({"sizes": [8, 4]}, r"with `sizes=\(8, 8\)`, and got \[8, 4\]"),
        ({"sizes": ...}, r"with `sizes=\(8, 8\)`, and got none"),
        ({"mask": torch.ones(2, 8)}, r"without `mask`, and got a tensor of \[2, 8\]"),
        ({"options": {"scale": 0.7}}, r"without `options.scale`"),
        ({"added": {"text": torch.ones(2, 32), "image": torch.ones(2, 8)}}, r"without `added.image`"),
        ({"output_attentions": True}, r"without `output_attentions`"),
        ({"added": None}, r"planned with `added.text`, and got none"),
        (
            {"sample": torch.ones(2, 8, 8, 4)},
            r"`sample` of \[2, 8, 8, 8\]; or `sample` of \[2, 8, 4, 8\]. It got \[2, 8, 8, 4\]",
        ),
        ({"timestep": torch.ones(3)}, r"`timestep` of \[2, 1\]\. It got .* with \[3\]"),
    ],
)
def test_what_was_not_planned_is_refused(its, changes, message):
    given = {"sample": its.sample, "timestep": 1, "added": its.added, "sizes": [8, 8], **changes}
    with pytest.raises(ValueError, match=message):
        its.model(**{name: value for name, value in given.items() if value is not ...})


def test_it_shows_the_sources_settings_and_keeps_no_weight(its, device):
    source = Denoiser().to(torch.bfloat16)
    weights = [weakref.ref(tensor) for tensor in source.parameters()]
    model = type(its.layer).from_torch(source, device).as_torch()
    del source
    gc.collect()
    assert not any(weight() is not None for weight in weights)
    assert (model.config.in_channels, model.add_embedding.linear_1.in_features) == (8, 32)
    assert (model.dtype, model.device.type) == (torch.bfloat16, "cpu")
    with model.to(torch.float16).cache_context("cond"):
        assert model(its.sample, 1, its.added, sizes=[8, 8]).sample.dtype == torch.float16
    with pytest.raises(ValueError, match="`conv` is inside a generated model"):
        model.conv(its.sample)


def test_it_works_without_the_source(its, device, tmp_path):
    save_file(its.source.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"in_channels": 8}))
    model = type(its.layer).from_checkpoint(tmp_path, device).as_torch()
    assert (model.config.in_channels, model.add_embedding.linear_1.in_features) == (8, 32)

    its.layer.save(tmp_path / "cache")
    loaded = type(its.layer)(device)
    loaded.load(tmp_path / "cache")
    result = loaded.as_torch()(its.sample, 1, its.added, sizes=[8, 8]).sample
    assert relative_error(result, its.source(its.sample, 1, its.added)) < 0.01
    with pytest.raises(AttributeError, match=r"no `config`.*as_torch\(like="):
        _ = loaded.as_torch().config
    assert loaded.as_torch(like=tmp_path).config.in_channels == 8


def test_tensors_may_stay_on_the_mesh(its):
    text = its.layer.shard_input(its.added["text"], "text")
    y = its.layer.as_torch(keep_on_mesh=True)(its.sample, 1, {"text": text}, sizes=[8, 8]).sample
    assert isinstance(y, ttnn.Tensor) and text.is_allocated()
    result = its.layer.gather_output(y, "y").permute(0, 3, 1, 2)
    assert relative_error(result, its.source(its.sample, 1, its.added)) < 0.01


def test_a_plain_layer_is_called_as_torchs(device):
    image = torch.randn(1, 32, 32, 32)
    for source, fields in (
        (nn.Conv2d(32, 32, 1), {"kind": "conv2d", "out_channels": 32, "kernel_size": 1}),
        (nn.Linear(32, 32), {"kind": "linear", "out_features": 32}),
    ):
        layer = generated_class({**fields, "input": [1, 32, 32, 32]}, MESH).from_torch(source, device)
        assert relative_error(layer.as_torch()(image), source(image)) < 0.01


def test_any_order_of_dims_and_a_default_for_an_input(device):
    module = {
        "kind": "graph",
        "inputs": {"x": [1, 4, 32], "gain": [1, 32]},
        "forward": "y = x * gain\nreturn y",
        "torch": {"dims": {"x": [2, 1], "y": [1, None, 2]}, "defaults": {"gain": 2}, "returns": ["y", None]},
    }
    x = torch.randn(32, 4)
    y, nothing = generated_class(module, MESH)(device).as_torch()(x)
    assert nothing is None and relative_error(y, 2 * x.T[:, None]) < 0.01


def test_a_vae_decoder_stands_for_the_autoencoder(device):
    diffusers = pytest.importorskip("diffusers")
    vae = diffusers.AutoencoderKL(block_out_channels=(32,), norm_num_groups=8)
    fields = {"kind": "vae_decoder", "input": [1, 8, 8, 4], "block_out_channels": [32], "norm_num_groups": 8}
    latent = torch.randn(1, 4, 8, 8)
    model = generated_class({**fields, "post_quant_conv": True}, MESH).from_torch(vae, device).as_torch()
    result, expected = model.decode(latent, generator=torch.Generator()), vae.decode(latent)
    assert type(result) is type(expected) and relative_error(result.sample, expected.sample) < 0.03
    assert model.config.scaling_factor == vae.config.scaling_factor
    with pytest.raises(ValueError, match="cannot `encode`"):
        model.encode(latent)

    inner = generated_class(fields, MESH).from_torch(vae.decoder, device)
    assert relative_error(inner.as_torch()(latent), vae.decoder(latent)) < 0.03
    with pytest.raises(ValueError, match="has a `post_quant_conv`"):
        inner.as_torch(like=vae).decode(latent)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": {"txt": "added.text"}}, "no input `txt`. Did you mean `text`"),
        ({"inputs": {"text": "os.system('x')"}}, "names no argument"),
        ({"returns": {"sample": "z"}}, "no result `z`"),
        ({"returns": {"sample": "y", "0": "h"}}, "all names of fields, or all positions"),
        ({"dims": {"text": [0]}}, "Only one of size 1 may be left out"),
        ({"dims": {"y": [0, 1, 2, 3]}}, "`y` is named twice"),
        ({"fixed": {"timestep": 1}}, "feeds the input `timestep`"),
    ],
)
def test_a_faulty_description_is_refused_at_its_place(changes, message):
    with pytest.raises(ShardwrightError, match=rf"manifest.yaml:\d+:\d+: .*{message}"):
        plan_of({**MODULE, "torch": CALL | changes})
