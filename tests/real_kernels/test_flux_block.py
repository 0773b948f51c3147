"""tests/graphs/test_flux.py has the twins."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow_kernels
@pytest.mark.parametrize("role", ["tensor", "sequence"])
def test_a_hand_written_block_matches_diffusers_on_two_chips(simulator, role):
    simulator("wh_x2")
    script = Path(__file__).parents[1] / "graphs/flux_block.py"
    done = subprocess.run([sys.executable, script, role], capture_output=True, text=True, timeout=1800)
    errors = done.stdout.partition("errors:")[2].split()[:2]
    assert errors, done.stdout[-2000:] + done.stderr[-2000:]
    assert max(map(float, errors)) < 0.03
