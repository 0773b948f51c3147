"""The README's examples. Its decoder is made small enough to compare its values."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
import yaml

from shardwright.cli import main
from support import relative_error

ROOT = Path(__file__).parents[2]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.fixture
def names(cli, mesh_device, monkeypatch):
    """The globals of an example."""
    monkeypatch.syspath_prepend(Path.cwd())
    yield (found := {"mesh_device": mesh_device})
    found.clear()
    for name in [name for name in sys.modules if name.partition(".")[0] in ("examples", "generated")]:
        del sys.modules[name]


def test_the_decoder(cli, names):
    from diffusers import AutoencoderKL

    (manifest,) = map(yaml.safe_load, blocks("yaml"))
    assert manifest == yaml.safe_load((ROOT / "shapes" / "sd35_vae.yaml").read_text())
    manifest["modules"]["Decoder"].update(input=[1, 8, 8, 16], block_out_channels=[64])
    Path("small.yaml").write_text(yaml.safe_dump(manifest))
    assert cli("generate", "small.yaml").exit_code == 0

    torch.manual_seed(0)
    vae, latent = AutoencoderKL(latent_channels=16, layers_per_block=2), torch.randn(1, 8, 8, 16)
    names.update(vae=vae, latent=latent)
    exec(blocks("python")[1], names)
    assert relative_error(names["pixels"], vae.decoder(latent.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)) < 0.05


def test_from_a_model_to_a_package(cli, names):
    """The `verify` line is only parsed: tests/torch_models/test_against.py runs that command."""
    Path("examples").symlink_to(ROOT / "examples")
    lines = (shlex.split(line, comments=True) for line in blocks("sh")[0].splitlines())
    import_, verify, generate = (words[1:] for words in lines if words[0] == "shardwright")
    assert [cli(*command).exit_code for command in (import_, generate)] == [0, 0]
    assert main.commands["verify"].make_context("verify", verify[1:]).params["against"] == import_[1]
    exec(blocks("python")[0], names)
    assert relative_error(names["logits"], names["source"](names["pixels"]).logits) < 0.05
