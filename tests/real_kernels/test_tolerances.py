"""Correct code passes on real kernels at a real model's widths. tests/verify/test_judgement.py has the twins."""

from pathlib import Path

import pytest

from real_kernels.outcomes import require_right_values
from shardwright.verify.command import verify


@pytest.mark.slow_kernels
def test_long_sums(simulator):
    simulator("wh")
    report = verify([Path(__file__).with_name("long_sums.yaml")], simulator=True)
    print(report.as_text())
    require_right_values(report.cases)
