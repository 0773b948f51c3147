"""A small part of benchmarks/conv_sweep.py. Each run is a child process, which mocks its own system."""

import subprocess
import sys
from pathlib import Path

import pytest

SWEEP = Path(__file__).parents[2] / "benchmarks" / "conv_sweep.py"


@pytest.mark.parametrize(
    "options",
    [
        "--system n150 --part named random --count 20 --scale 0.5",
        # With most of L1 taken, small convs need slices too.
        "--system p150 --part random pins streamed unfolded --count 25 --scale 0.15 --l1-reserve 900000 --grid 13 10",
    ],
    ids=["wormhole", "blackhole"],
)
def test_ttnn_runs_every_plan_within_its_figures(options, tmp_path):
    run = subprocess.run([sys.executable, SWEEP, *options.split()], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]
    assert "slices where both run" in run.stdout and ": 0 faults" in run.stdout
