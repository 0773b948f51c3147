"""A trained model. test_families.py and test_serving.py have the twins, with random weights."""

import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

EXAMPLE = Path(__file__).parents[2] / "examples/chat/run.py"


@pytest.mark.slow_kernels
def test_smollm2_answers():
    try:
        folder = snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    done = subprocess.run([sys.executable, EXAMPLE, folder], capture_output=True, text=True, timeout=1800)
    assert "Paris" in done.stdout, done.stdout[-2000:] + done.stderr[-2000:]
