import pytest

from support import module_plan, verified

TENSOR = {"shape": [1, 4], "parallel": {"tensor": 1}}
NORM = {"kind": "layer_norm", "affine": False}


def linear(features, **fields):
    return {"kind": "linear", "out_features": features, **fields}


CASES = {
    "activation": ("return gelu(f(x)) + v", {"f": linear(200, split="out")}),
    "chunks": ("a, b, c = chunk(f(x), 3)\nreturn a - b - c - v", {"f": linear(600, split="out")}),
    "scale and shift": ("return v + (1 + v) * f(x)", {"f": NORM}),
    "multiply and add": ("return x + v * x", {}),
}


def graph(name, batch=1, **fields):
    forward, layers = CASES[name]
    inputs = {"x": [batch, 50, 200], "v": [batch, 200]}
    return {
        "kind": "graph",
        "inputs": inputs,
        "layers": layers,
        "forward": forward,
        "input_placement": "sharded",
        **fields,
    }


def fusions(module):
    return [
        (its.value, its.origin) for its in module_plan(module, TENSOR).cases[0].decisions if its.name.endswith("fuse")
    ]


@pytest.mark.parametrize("name", CASES)
def test_each_saves_programs_is_a_decision_and_can_be_pinned_off(name):
    (fused,), (apart,) = (verified(graph(name, fuse=fuse), TENSOR)[0] for fuse in (True, False))
    assert fused.programs < apart.programs
    assert fusions(graph(name)) == [(name, "planned")]
    assert fusions(graph(name, fuse=False)) == [(False, "pinned")]


@pytest.mark.parametrize("name", CASES)
def test_each_is_right_for_a_batch(name):
    verified(graph(name, batch=3), TENSOR)


def test_a_tensor_that_is_read_twice_is_not_fused_away():
    module = {**graph("activation"), "forward": "h = f(x)\nreturn gelu(h) + v, h"}
    assert fusions(module) == []
    verified(module, TENSOR)
