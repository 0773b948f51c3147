"""The copies of a block share one plan, unless another for the first or the last is worth its code."""

from shardwright.passes import modules
from support import module_plan

MESH = {"shape": [1, 4], "parallel": {"tensor": 1}, "collectives": {"overlap": False}}


def stack(copies):
    layers = {"mlp": {"kind": "mlp", "hidden_features": 4096}}
    block = {
        "kind": "graph",
        "inputs": ["x"],
        "layers": layers,
        "forward": "x = x + mlp(x)\nreturn x",
        "repeat": copies,
    }
    placements = {"input_placement": "sharded", "output_placement": "sharded"}
    return {
        "kind": "graph",
        "inputs": {"x": [1, 1024, 1024]},
        "layers": {"blocks": block},
        "forward": "return blocks(x)",
        **placements,
    }


def plans_and_seconds(copies):
    (case,) = module_plan(stack(copies), MESH).cases
    return len(
        {id(plan) for name, plan in case.walk() if name.startswith("blocks.") and name.count(".") == 1}
    ), case.seconds


def test_a_long_run_has_one_plan_at_almost_the_same_time(monkeypatch):
    count, seconds = plans_and_seconds(200)
    monkeypatch.setattr(modules, "usual_plans", lambda module: ())
    most, least_seconds = plans_and_seconds(200)
    assert count == 1 < most and least_seconds <= seconds <= 1.005 * least_seconds


def test_a_short_run_keeps_the_plans_that_save_much():
    assert plans_and_seconds(5)[0] > 1
