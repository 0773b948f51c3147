"""benchmarks/calibrate.py judges the fit on held-out shapes. These keep the stored constants true to the data."""

import csv
import json
from dataclasses import replace

import pytest

import calibrate
from published_times import WHOLE_MODELS, read_table
from shardwright.target.costs.rates import FITTED

TABLE = read_table()
ROWS = [row for row in TABLE.rows if row.op not in WHOLE_MODELS]


def judged(fit):
    return calibrate.report(dict(zip(ROWS, calibrate.ratios(ROWS, fit), strict=True)))


def test_the_stored_constants_meet_the_published_times():
    assert not TABLE.faults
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


PRODUCT = {"op": "matmul", "arch": "wormhole_b0", "chips": 1, "parameters": dict.fromkeys("mkn", 4096)}
GATHER = {"op": "all_gather", "chips": 8, "parameters": {"whole_bytes": 2**24}}


def table_of(folder, *changes):
    """As a spreadsheet writes it, with a byte order mark, and with only the columns that are used."""
    lines = [{**PRODUCT, "microseconds": 2009, **its} for its in changes]
    with (path := folder / "mine.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for line in lines for name in line}))
        writer.writeheader()
        writer.writerows({**line, "parameters": json.dumps(line["parameters"])} for line in lines)
    return str(path)


def test_a_users_own_times_are_judged_by_their_ops_models(tmp_path, capsys):
    heads = {"heads": 8, "queries": 4096, "keys": 4096, "head_dim": 128, "causal": False}
    attention = ({"op": "sdpa", "chips": chips, "parameters": heads} for chips in (1, 8))
    other = {"op": "transpose", "parameters": {"bytes_moved": 2**28}}
    path = table_of(tmp_path, {}, {"op": "linear"}, *attention, other)
    times = [row.estimate().seconds for row in read_table(tmp_path / "mine.csv").rows]
    assert times[0] == times[1] and times[2] == times[3]
    calibrate.main(["--judge", path])
    assert "transpose, as one pass" in capsys.readouterr().out
    assert calibrate.main(["--judge", table_of(tmp_path, {})]) == 0
    assert calibrate.main(["--judge", table_of(tmp_path, {"microseconds": 5})]) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arch": "wormhole"}, "`arch`"),
        ({"microseconds": 0}, "`microseconds`"),
        ({"microseconds": "nan"}, "`microseconds`"),
        ({"fidelity": "HiFi9"}, "`fidelity`"),
        ({"parameters": {"m": 32, "k": 32}}, "`n`"),
        ({"parameters": {"m": "32", "k": 32, "n": 32}}, "`m`"),
        ({"parameters": {**PRODUCT["parameters"], "batch": 8}}, "would ignore `batch`"),
        ({"op": "mat_mul"}, "one pass"),
        (GATHER | {"chips": 1}, "at least 2"),
        (GATHER | {"parameters": {"whole_bytes": 2**24, "topology": "Ring"}}, "`topology`"),
        ({"op": "group_norm", "parameters": {"input": [1, 8, 8, 16], "memory": "l1"}}, "no time"),
    ],
)
def test_a_bad_row_is_named_and_the_others_are_judged(change, message, tmp_path, capsys):
    assert calibrate.main(["--judge", table_of(tmp_path, {}, change)]) == 2
    printed = capsys.readouterr()
    assert "mine.csv:3: " in printed.err and message in printed.err
    assert printed.out.startswith("1 times of ops")


def test_judging_never_rewrites_the_constants(tmp_path):
    for arguments in (["--write", "--judge", table_of(tmp_path, {})], ["--judge", str(tmp_path / "absent.csv")]):
        with pytest.raises(SystemExit):
            calibrate.main(arguments)
