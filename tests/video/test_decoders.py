"""Imported video decoders against diffusers. benchmarks/videos.py has more configs, and the real sizes."""

import json
import random
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

from shardwright.importers.examples import Example, Sizes
from shardwright.importers.whole import import_modules
from shardwright.testing import mock_mesh
from shardwright.verify.against.check import SourceCheck
from shardwright.verify.against.request import compared_with
from shardwright.verify.packages import import_plan
from shardwright.verify.subject import subject_of
from support import generated_class, plan_of, relative_error
from video_decoders import error_against_diffusers, imported

ONE, PATCHES = {"shape": [1, 1]}, {"shape": [2, 4], "parallel": {"height": 0, "width": 1}}


@pytest.mark.parametrize(
    ("model", "mesh", "fields", "rounding"),
    [
        ("wan21", ONE, {"chunk_frames": 1}, False),
        ("wan22", PATCHES, {"chunk_frames": 2}, True),
        ("qwen_image", PATCHES, {}, False),
        ("mochi", {"shape": [2, 4], "parallel": {"time": 0, "height": 1, "width": 1}}, {"chunk_frames": 2}, False),
    ],
)
def test_against_diffusers(model, mesh, fields, rounding):
    pytest.importorskip("diffusers")
    error = error_against_diffusers(model, random.Random(1), mesh, rounding=rounding, **fields)
    assert error < (0.05 if rounding else 1e-3)


def test_verify_compares_a_decoder_with_its_config(tmp_path):
    pytest.importorskip("diffusers")
    config = {"_class_name": "AutoencoderKLWan", "base_dim": 8, "dim_mult": [1], "num_res_blocks": 1}
    (source := tmp_path / "config.json").write_text(json.dumps(config))
    module, blocks = imported(config, Sizes([(3, 5)], [3]))
    plan = plan_of(module, blocks=blocks)
    (mesh,), decoder = plan.meshes, import_plan(plan).Layer
    subject = compared_with(str(source), subject_of(mesh, mesh.modules[0], "auto"), mesh.modules[0], is_alone=True)
    with mock_mesh("t3k", (1, 1)) as device:
        (result,) = SourceCheck(subject, device, decoder, lambda event: None).run(decoder)
    assert result.passed and result.error > 0, result


def test_the_manifest_in_shapes_is_what_import_writes():
    shipped = yaml.safe_load((Path(__file__).parents[2] / "shapes/wan_vae.yaml").read_text())
    assert (shipped["modules"]["Decoder"], shipped["blocks"]) == imported({"_class_name": "AutoencoderKLWan"})


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"_class_name": "AutoencoderKLWan"}, ["--frames", 80], "Give --frames 77 or 81"),
        ({"_class_name": "AutoencoderKLMochi"}, ["--resolution", "481x848"], "such as 480 or 488"),
        ({"_class_name": "AutoencoderKLMochi", "act_fn": "gelu"}, [], "only SiLU"),
        ({"_class_name": "AutoencoderKLQwenImage", "temperal_downsample": [True]}, [], "needs an entry"),
    ],
)
def test_refusals(cli, config, options, message):
    Path("config.json").write_text(json.dumps(config))
    result = cli("import", "config.json", "--system", "n150", *options)
    assert result.exit_code and message in result.output


def test_a_traced_module_of_3d_convs():
    layers = [
        nn.ReplicationPad3d((1, 1, 1, 1, 2, 0)),
        nn.Conv3d(4, 8, 3),
        nn.SiLU(),
        nn.Conv3d(8, 3, (2, 3, 1), (2, 1, 1)),
    ]
    model, x = nn.Sequential(*layers).eval(), torch.randn(1, 4, 5, 7, 3)
    found = import_modules({"Model": [Example(model, (x,), {})]})
    layer = generated_class(found.modules["Model"], PATCHES, blocks=found.blocks)
    with mock_mesh("t3k", (2, 4), rounding=False) as device:
        assert relative_error(layer.from_torch(model, device).as_torch()(x), model(x)) < 1e-4
