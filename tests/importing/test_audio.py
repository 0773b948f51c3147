"""Vocoders, and the forms in which audio models keep their convs and activations."""

import pytest
import torch
import torch.nn.functional as F
import yaml
from diffusers.models.autoencoders.autoencoder_oobleck import Snake1d
from diffusers.models.autoencoders.vocoder_ltx2 import AntiAliasAct1d, LTX2Vocoder, UpSample1d
from torch import nn
from torch.nn.utils import parametrizations

from image_layers.torch_twins import Block, trained
from importing.checks import example_of, manifest_text, worst_error
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest


def layers_in(text):
    document = yaml.safe_load(text)
    graphs = [*document.get("blocks", {}).values(), *document["modules"].values()]
    return [layer for graph in graphs for layer in graph.get("layers", {}).values()]


def test_ltxs_vocoder_matches_diffusers():
    torch.manual_seed(0)
    sizes = {"upsample_kernel_sizes": [7], "upsample_factors": [3], "resnet_kernel_sizes": [3, 7]}
    vocoder = LTX2Vocoder(in_channels=16, hidden_channels=16, resnet_dilations=[[1], [3]], **sizes)
    example = example_of(vocoder, [torch.randn(1, 2, 13, 8)])
    text = manifest_text(example, mesh="{system: t3k, shape: [1, 2]}")
    text += "    pins: {'*': {parallel: {sequence: 1}}}\n"  # the planner would not split so short a sound
    assert worst_error(example, shape=(1, 2), text=text) < 1e-3
    (case,) = plan_manifest(parse_manifest(text)).meshes[0].modules[0].cases
    assert "halo" in [step.kind for _, step in case.schedule()]


def test_a_vocoder_is_imported_from_its_config(cli):
    sizes = {"upsample_kernel_sizes": [4], "upsample_factors": [2], "resnet_kernel_sizes": [3]}
    vocoder = LTX2Vocoder(in_channels=16, hidden_channels=16, resnet_dilations=[[3]], **sizes)
    vocoder.save_config("vocoder")
    result = cli("import", "vocoder", "--system", "t3k:1x1", "--length", 13)
    assert result.exit_code == 0, result.output
    assert worst_error(example_of(vocoder, [torch.randn(1, 2, 13, 8)]), text=result.stdout) < 1e-3


def test_a_mel_basis_and_a_filter_that_no_checkpoint_has():
    module = Block(lambda self, x: self.up(self.basis @ x), up=UpSample1d(3, window_type="hann", persistent=False))
    module.register_buffer("basis", torch.randn(3, 5))
    assert worst_error(example_of(module, [torch.randn(2, 5, 9)])) < 1e-3


def test_weight_norm_snakes_filters_and_trimmed_results_become_fields_of_layers():
    torch.manual_seed(0)
    with pytest.warns(FutureWarning):
        first = nn.utils.weight_norm(nn.Conv1d(4, 8, 3))
    module = Block(
        lambda self, x: self.filtered(self.up(self.snake(self.first(x)))[..., 1:-2]),
        first=first,
        snake=Snake1d(8),
        up=parametrizations.weight_norm(nn.ConvTranspose1d(8, 4, 4, 2, bias=False)),
        filtered=AntiAliasAct1d("snakebeta", channels=4),
    )
    example = example_of(trained(module), [torch.randn(2, 4, 11)])
    text = manifest_text(example)
    assert "slice(" not in text
    assert "pad(" not in text
    kinds = sorted(layer["kind"] for layer in layers_in(text) if layer["kind"].startswith(("conv", "snake")))
    assert kinds == ["conv1d"] * 2 + ["conv_transpose1d"] * 2 + ["snake"] * 2
    assert worst_error(example, text=text) < 1e-3


def test_padding_that_a_transposed_conv_reads_past_stays_a_function():
    module = Block(lambda self, x: self.up(F.pad(x, (1, 1), "replicate"))[..., 2:-2], up=nn.ConvTranspose1d(4, 4, 5, 2))
    example = example_of(module, [torch.randn(1, 4, 11)])
    text = manifest_text(example)
    assert "pad(" in text
    assert worst_error(example, text=text) < 1e-3
