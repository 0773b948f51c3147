"""Layers of real models, with their checkpoints, on the simulator. tests/verify has their twins on the mock."""

from pathlib import Path

import pytest

from real_kernels.outcomes import require_right_values
from shardwright.verify.command import verify

pytestmark = pytest.mark.slow_kernels


def download(model, file):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, file))
    except Exception as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")


def test_resnet18(simulator):
    simulator("wh_x2")
    checkpoint = download("timm/resnet18.a1_in1k", "model.safetensors")
    report = verify([Path(__file__).parents[2] / "shapes/resnet18.yaml"], checkpoint=checkpoint, simulator=True)
    print(report.as_text())
    require_right_values(report.cases)


def test_a_layer_of_smollm2_on_two_chips(simulator, cli):
    simulator("wh_x2")
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config, checkpoint = download(model, "config.json"), download(model, "model.safetensors")
    imported = cli("import", config, "--system", "n300", "--length", 64, "--parallel", "tensor=1", "-o", "smol.yaml")
    assert imported.exit_code == 0, imported.output
    report = verify(["smol.yaml"], checkpoint=checkpoint, checkpoint_prefix="model.layers.0", simulator=True)
    print(report.as_text())
    require_right_values(report.cases)
