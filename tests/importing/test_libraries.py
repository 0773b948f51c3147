"""Small random models against their libraries. benchmarks/imported_models.py runs each on every mesh."""

import json

import pytest
import torch
import yaml

from importing import models
from importing.checks import example_of, manifest_text, worst_error
from shardwright.manifest import load_manifest

EXACT, ROUNDED = (False, 1e-3), (True, 0.05)


@pytest.mark.parametrize(
    ("build", "shape", "level"),
    [
        (models.sd3_medium, (1, 4), ROUNDED),
        (models.sd15, (1, 1), EXACT),
        (models.sdxl, (1, 1), EXACT),
        (models.vae_encoder, (1, 4), EXACT),
        (models.clip, (1, 1), EXACT),
        (lambda: models.clip(eos_token_id=99, output_hidden_states=True), (1, 1), EXACT),
        (models.t5, (1, 4), EXACT),
        (models.bert, (2, 4), ROUNDED),
        (models.roberta, (1, 1), EXACT),
        (models.vit, (1, 1), EXACT),
        (models.resnet, (1, 1), EXACT),
    ],
    ids=[
        "sd3_medium",
        "sd15",
        "sdxl",
        "vae_encoder",
        "clip",
        "clip_hidden_states",
        "t5",
        "bert",
        "roberta",
        "vit",
        "resnet",
    ],
)
def test_a_model_matches_its_library(build, shape, level):
    assert worst_error(example_of(*build()), shape=shape, rounding=level[0]) < level[1]


@pytest.mark.parametrize(("build", "size"), [(models.sd3, (12, 4)), (models.flux, (3, 5))], ids=["sd3", "flux"])
def test_one_manifest_serves_several_resolutions_and_prompt_lengths(build, size):
    first = example_of(*build())
    second = example_of(*build(size=size, tokens=11))._replace(module=first.module)
    assert worst_error(first, second) < 1e-3


def test_flux_has_a_block_for_each_class_under_its_own_names():
    manifest = yaml.safe_load(manifest_text(example_of(*models.flux())))
    layers = manifest["modules"]["Model"]["layers"]
    assert list(manifest["blocks"]) == ["flux_transformer_block", "flux_single_transformer_block"]
    assert layers["transformer_blocks"] == {"kind": "flux_transformer_block", "repeat": 2}
    assert layers["single_transformer_blocks"] == {"kind": "flux_single_transformer_block", "repeat": 3}


def test_a_model_on_the_meta_device_gives_the_same_manifest():
    """Its buffers of positions and token types have no values there."""
    model, _, kwargs = models.bert()
    with torch.device("meta"):
        empty = type(model)(model.config)
    real, meta = (example_of(its, [kwargs["input_ids"]]) for its in (model, empty))
    assert worst_error(real, text=manifest_text(meta)) < 1e-3


def test_the_command_takes_a_function(cli):
    source = f"{models.__file__}:resnet"
    assert cli("import", source, "--system", "n150", "--weight-dtype", "float32", "-o", "net.yaml").exit_code == 0
    assert load_manifest("net.yaml").name == "net"
    assert "--resolution" in cli("import", source, "--system", "n150", "--resolution", "64").stderr


def test_whole_is_implied_for_other_configs(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", **models.ENCODER}))
    result = cli("import", tmp_path, "--system", "n150", "--length", "16,32", "--batch", 2)
    assert yaml.safe_load(result.stdout)["modules"]["Model"]["inputs"]["input_ids"] == [[2, 16], [2, 32]]


def test_an_autoencoder_and_a_pipeline_give_their_decoder_unless_asked_for_the_whole(cli, tmp_path):
    models.vae_encoder()[0].__self__.save_config(tmp_path / "vae")
    models.sd15()[0].save_config(tmp_path / "unet")
    index = {"_class_name": "LDMPipeline", "unet": ["diffusers", "UNet"], "vae": ["diffusers", "VAE"], "other": [None]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))

    def modules(*arguments):
        result = cli("import", *arguments, "--system", "n150", "--resolution", 16)
        assert result.exit_code == 0, result.stderr
        return list(yaml.safe_load(result.stdout)["modules"])

    assert modules(tmp_path) == modules(tmp_path / "vae") == ["Decoder"]
    assert modules(tmp_path / "vae", "--whole") == ["Encoder", "Decoder"]
    assert modules(tmp_path, "--whole") == ["Encoder", "Unet", "Decoder"]
