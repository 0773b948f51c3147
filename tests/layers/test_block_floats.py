"""In bfloat8_b, 16 neighbours share an exponent. Padding among them must not cost the real values their precision."""

import pytest
import torch
import ttnn

from shardwright.testing import measure, mock_mesh
from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Scope
from support import import_plan, module_plan, plan_of, relative_error

TENSOR = {"shape": [1, 8], "parallel": {"tensor": 1}}
RELU = {"kind": "activation", "function": "relu"}
NARROW = {"dtype": "bfloat8_b"}
CONV = {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1, "split": "out", **NARROW}


@pytest.fixture(scope="module")
def device():
    with mock_mesh("t3k", (1, 8)) as device:
        yield device


def error_of(device, module, mean=0.0, filler=0.0):
    """Against torch, on an input that bfloat8_b holds exactly. The plan must also count the programs that run."""
    plan, state = plan_of(module, TENSOR), {}
    generator, planned = torch.Generator().manual_seed(0), plan.meshes[0].modules[0]
    x = (torch.randn(module["input"], generator=generator) * 2).round() / 2 + mean
    expected = evaluate(planned.spec, x, Scope(state, generator))["x"]
    layer = import_plan(plan).Layer.from_state_dict(state, device)
    given = layer.CASES[0].input.upload(x, device, filler)
    result = layer.gather_output(layer(given))
    with measure(device) as measured:
        layer(given)
    assert measured.programs == planned.cases[0].programs
    return relative_error(result, expected)


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((1, 8, 31), {"kind": "linear", "out_features": 32, **NARROW}),
        ((1, 8, 31), {"kind": "mlp", "hidden_features": 32, **NARROW}),
        ((1, 8, 31), {"kind": "rms_norm", "eps": 1e-5, **NARROW}),
        ((1, 8, 31), {**RELU, **NARROW}),
        ((1, 8, 8, 31), CONV),
        ((1, 8, 8, 31), {"kind": "upsample", "output_layout": "tile", **NARROW}),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
def test_filler_is_cleared_before_a_cast(device, shape, layer):
    module = {"kind": "sequential", "input": shape, "layers": {"a": RELU, "b": layer}}
    assert error_of(device, module, filler=1000.0) == error_of(device, module) < 0.03


def test_filler_is_cleared_in_rows_that_a_conv_will_round():
    layers = {"a": {**RELU, "output_layout": "row_major", "output_placement": "sharded"}, "b": {**CONV, "split": "in"}}
    plan = module_plan({"kind": "sequential", "input": (1, 8, 8, 31), "layers": layers}, TENSOR)
    kinds = [step.kind for _, step in plan.cases[0].schedule()]
    assert "multiply" in kinds[: kinds.index("conv")]


@pytest.mark.parametrize("features", [31, 24], ids=["filler", "tile padding"])
def test_a_sigmoids_padding_does_not_drown_small_results(device, features):
    sigmoid = {"kind": "activation", "function": "sigmoid"}
    module = {"kind": "sequential", "input": (1, 8, features), "layers": {"a": sigmoid, "b": {**RELU, **NARROW}}}
    assert error_of(device, module, mean=-8) < 0.02
    assert error_of(device, {**sigmoid, **NARROW, "input": (1, 8, features)}, mean=-8) < 0.02


def test_a_layer_norm_without_weights_does_not_leave_its_mean_in_the_padding(device):
    module = {"kind": "layer_norm", "affine": False, "input": (1, 8, 250), **NARROW}
    assert error_of(device, module, mean=48) < 0.015


def test_whole_blocks_need_no_clearing():
    layers = {"a": RELU, "b": {"kind": "activation", "function": "sigmoid", **NARROW}}
    plan = module_plan({"kind": "sequential", "input": (1, 8, 256), "layers": layers}, TENSOR)
    assert {step.kind for _, step in plan.cases[0].schedule()} == {"activation", "typecast", "free"}


def test_the_mock_lets_a_tiles_padding_take_the_exponent(device):
    x = torch.full((1, 1, 32, 24), 0.25)
    tiles = ttnn.from_torch(x, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, pad_value=1000.0)
    cast = ttnn.to_torch(ttnn.get_device_tensors(ttnn.typecast(tiles, ttnn.bfloat8_b))[0])
    assert cast[0, 0, 0].tolist() == [0.25] * 16 + [0.0] * 8
