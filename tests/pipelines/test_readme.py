"""The README's decoder, made small enough to compare its values."""

import json
import re
import shlex
import sys
from pathlib import Path

import torch
import yaml

from support import relative_error

ROOT = Path(__file__).parents[2]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_python_example(cli, mesh_device, monkeypatch):
    from diffusers import AutoencoderKL

    (manifest,) = map(yaml.safe_load, blocks("yaml"))
    assert manifest == yaml.safe_load((ROOT / "shapes" / "sd35_vae.yaml").read_text())
    manifest["modules"]["Decoder"].update(input=[1, 8, 8, 16], block_out_channels=[64])
    Path("small.yaml").write_text(yaml.safe_dump(manifest))
    assert cli("generate", "small.yaml").exit_code == 0

    torch.manual_seed(0)
    vae, latent = AutoencoderKL(latent_channels=16, layers_per_block=2), torch.randn(1, 8, 8, 16)
    names = {"mesh_device": mesh_device, "vae": vae, "latent": latent}
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        exec("\n".join(blocks("python")), names)
        assert relative_error(names["pixels"], vae.decoder(latent.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)) < 0.05
    finally:
        names.clear()
        for name in [name for name in sys.modules if name.partition(".")[0] == "generated"]:
            del sys.modules[name]


def test_from_a_config_to_a_package(cli):
    commands = next(block for block in blocks("sh") if "shardwright import" in block).splitlines()
    import_, generate = (
        next(shlex.split(line, comments=True)[1:] for line in commands if line.startswith(f"shardwright {name}"))
        for name in ("import", "generate")
    )
    config = Path(import_[1])
    config.parent.mkdir(parents=True, exist_ok=True)
    blocks_of_the_model = {"block_out_channels": [64] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    config.write_text(json.dumps({"_class_name": "AutoencoderKL", **blocks_of_the_model}))
    assert [cli(*command).exit_code for command in (import_, generate)] == [0, 0]
    assert list(Path("generated").glob("*/__init__.py"))
