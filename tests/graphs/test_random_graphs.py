"""benchmarks/graph_sweep.py runs more of these."""

import itertools
import random

import pytest

from graph_sweep import TOLERANCE, checked, drawn
from random_graphs import FUNCTIONS, _linear, _norm, random_graph
from shardwright.errors import ShardwrightError
from shardwright.verify.reference import functions
from support import module_plan


@pytest.mark.parametrize("seed", range(24))
def test_a_random_graph_matches_torch_without_rounding(seed):
    result, _ = checked(*drawn(seed))
    assert result.passed and result.error < TOLERANCE, result


def test_a_wrong_function_shows(monkeypatch):
    module = {"kind": "graph", "inputs": {"x": [1, 7, 8]}, "forward": "return pad(x, sequence, 1, 2)"}
    monkeypatch.setitem(
        functions._FUNCTIONS, "pad", lambda x, dim, before, after, mode: functions._pad(x, dim, after, before, mode)
    )
    assert "differs from torch" in checked(module, {"shape": [1, 2], "parallel": {"sequence": 1}})[0].failure


def seconds(module, mesh):
    try:
        return module_plan(module, mesh).cases[0].seconds
    except ShardwrightError:
        return float("inf")


def chain_of_linears(rng):
    """With a branch, so that a conversion can be shared."""
    widths = [rng.choice([64, 256, 1024, 3072]) for _ in range(3)]
    layers = {name: {"kind": "linear", "out_features": width} for name, width in zip("abc", widths, strict=True)}
    layers["norm"] = {"kind": rng.choice(["rms_norm", "layer_norm"]), "eps": 1e-6}
    layers["b"]["out_features"] = widths[0] if (branches := rng.random() < 0.5) else widths[1]
    forward = "h = norm(x)\nreturn c(a(h) * b(h))" if branches else "return c(norm(b(silu(a(x)))))"
    shape = [rng.choice([1, 2]), rng.choice([32, 333, 4096]), rng.choice([256, 1000, 4096])]
    return {"kind": "graph", "inputs": {"x": shape}, "layers": layers, "forward": forward}


@pytest.mark.parametrize("seed", range(10))
def test_auto_equals_the_best_of_all_splits(seed):
    rng = random.Random(seed)
    module = (
        chain_of_linears(rng) if seed < 6 else random_graph(rng, 4, (*FUNCTIONS[:5], _norm, _linear, _linear, _linear))
    )
    mesh = rng.choice(
        [{"shape": [1, 8], "parallel": {"tensor": 1}}, {"shape": [2, 4], "parallel": {"batch": 0, "tensor": 1}}]
    )
    names = [name for name, layer in module["layers"].items() if layer["kind"] == "linear"]
    pinned = [
        seconds({**module, "pins": {name: {"split": split} for name, split in zip(names, splits, strict=True)}}, mesh)
        for splits in itertools.product(["none", "out", "in"], repeat=len(names))
    ]
    assert seconds(module, mesh) == pytest.approx(min(pinned), rel=1e-9)
    assert len(names) < 3 or max(pinned) > 1.01 * min(pinned)


@pytest.mark.parametrize("seed", range(3))
def test_auto_is_no_slower_than_any_roles_for_any_layer(seed):
    module, roles = chain_of_linears(random.Random(seed)), [{"sequence": 1}, {"tensor": 1}, {}]
    pinned = [
        seconds(
            {**module, "pins": {name: {"parallel": its} for name, its in zip("abc", choice, strict=True)}},
            {"shape": [1, 4], "parallel": first},
        )
        for first, *choice in itertools.product(roles, repeat=4)
    ]
    assert seconds(module, {"shape": [1, 4]}) <= min(pinned) * (1 + 1e-9)


def test_a_sequential_no_longer_chooses_each_split_without_the_next():
    widths = {"a": 3072, "b": 3072, "c": 256}
    layers = {"norm": {"kind": "rms_norm", "eps": 1e-6}} | {
        name: {"kind": "linear", "out_features": its} for name, its in widths.items()
    }
    module, mesh = (
        {"kind": "sequential", "input": [1, 4096, 256], "layers": layers},
        {"shape": [1, 8], "parallel": {"tensor": 1}},
    )
    pinned = [
        seconds({**module, "pins": {name: {"split": split} for name, split in zip(widths, splits, strict=True)}}, mesh)
        for splits in itertools.product(["none", "out", "in"], repeat=3)
    ]
    assert seconds(module, mesh) == pytest.approx(min(pinned))
    reasons = {decision.name: decision.reason for decision in module_plan(module, mesh).cases[0].decisions}
    assert "`out` adds" in reasons["a.split"]
