"""A small part of benchmarks/norm_sweep.py."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from norm_cases import random_case, run, tightened

SWEEP = Path(__file__).parents[2] / "benchmarks" / "norm_sweep.py"
SHAPES = [(1, 1), (1, 2), (1, 4), (1, 8), (2, 4)]


@pytest.mark.parametrize("seed", range(16))
def test_random_norms_match_torch_in_the_l1_that_they_claim(seed):
    rng = random.Random(seed)
    run(tightened(random_case(rng, {"shape": rng.choice(SHAPES)})))


def test_large_norms_fit_on_blackhole():
    command = [sys.executable, SWEEP, "--system", "p150x4", "--fit", "--tight", "--count", "10"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    assert all(f"{kind}_norm" in result.stdout for kind in ("rms", "layer", "group"))
