"""benchmarks/calibrate.py judges the fit on held-out shapes. These keep the stored constants true to the data."""

from dataclasses import replace

import pytest

import calibrate
from published_times import WHOLE_MODELS, read_rows
from shardwright.target.costs.rates import FITTED

ROWS = [row for row in read_rows() if row.op not in WHOLE_MODELS]


def judged(fit):
    return calibrate.report(dict(zip(ROWS, calibrate.ratios(ROWS, fit), strict=True)))


def test_the_stored_constants_meet_the_published_times():
    assert judged(FITTED)


@pytest.mark.parametrize("name", ["group_cycles", "gather_share", "operand_cycles"])
def test_a_wrong_constant_shows(name):
    assert not judged(calibrate.scaled(FITTED, name, list(FITTED), 3))


def test_the_stored_constants_are_those_of_a_fit():
    """Fails if one was moved by hand, or if a model changed and `calibrate.py --write` was not run."""
    stored = calibrate.loss(ROWS, FITTED)
    for name in vars(calibrate.START):
        for factor in (0.9, 1.1):
            assert calibrate.loss(ROWS, calibrate.scaled(FITTED, name, list(FITTED), factor)) > 0.995 * stored, name


def test_a_fit_learns_from_its_own_rows_only():
    norms = [row for row in ROWS if row.op == "group_norm" and row.given["memory"] == "dram"][:4]
    slower = [replace(row, seconds=2 * row.seconds) for row in norms]
    assert calibrate.ratios(norms, calibrate.fitted(slower)) == pytest.approx([2] * len(norms), rel=0.25)


def test_no_estimate_beats_its_roofline():
    assert all(cost.seconds >= cost.roofline for cost in (row.estimate() for row in ROWS))
