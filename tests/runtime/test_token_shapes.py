"""Layers take tokens in tt_dit's shapes, and answer in the same."""

import pytest
import torch
import ttnn

from runtime.samples import TENSOR
from shardwright.testing import measure
from support import generated_class, import_plan, plan_of

SEQUENCE = {"shape": [1, 4], "parallel": {"sequence": 1}}
FORMS = {"B, S, D": lambda b, s, d: (b, s, d), "1, B, S, D": lambda b, s, d: (1, b, s, d)}
MLP = {"kind": "mlp", "hidden_features": 64}


def loaded(module, mesh, device):
    plan = plan_of(module, mesh)
    torch.manual_seed(0)
    state = {tensor.key: torch.randn(tensor.shape) / 8 for tensor in plan.meshes[0].modules[0].checkpoint}
    return import_plan(plan).Layer.from_state_dict(state, device)


def shape_in(form, spread):
    batch, _, tokens, features = spread.local
    return FORMS[form](batch, tokens, features)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("module", "mesh"),
    [
        ({**MLP, "input": [[2, 40, 128], [1, 70, 128]]}, TENSOR),
        ({"kind": "activation", "function": "relu", "input": [3, 9, 32], "input_layout": "row_major"}, SEQUENCE),
        ({"kind": "rms_norm", "input": [1, 32, 512], "eps": 1e-5, "mode": "decode"}, TENSOR),
    ],
)
def test_the_result_has_the_inputs_form_and_costs_no_more(mesh_device, module, mesh, form):
    layer = loaded(module, mesh, mesh_device)
    layer.warm_up()
    for case in layer.CASES:
        whole = torch.randn(case.input.shape)
        x = layer.shard_input(whole)
        with measure(mesh_device) as planned:
            expected = layer(x)
        given = ttnn.reshape(x, shape_in(form, case.input))
        with measure(mesh_device) as other:
            y = layer(given)
        assert tuple(y.shape) == shape_in(form, case.output) and other.programs == planned.programs
        assert torch.equal(layer.gather_output(y), layer.gather_output(expected))
        ttnn.deallocate(layer(given, free_input=True))
        assert given.buffer_unique_id() is None or not given.is_allocated()


def test_each_result_follows_its_own_input(mesh_device):
    module = {"kind": "attention", "input": [2, 32, 128], "heads": 4, "joint": {"tokens": 32}}
    layer = loaded(module, TENSOR, mesh_device)
    (case,) = layer.CASES
    x, prompt = (
        ttnn.reshape(spread.allocate(mesh_device), shape_in(form, spread))
        for form, spread in zip(FORMS, case.inputs.values(), strict=True)
    )
    shapes = [tuple(result.shape) for result in layer(x, prompt=prompt)]
    assert shapes == list(map(shape_in, FORMS, case.outputs.values()))


@pytest.mark.parametrize("form", FORMS)
def test_labels_hold_in_every_form(mesh_device, form):
    relu = {"kind": "activation", "function": "relu"}
    first, same, longer = (
        generated_class({**relu, "input": [2, n, 32]}, SEQUENCE)(mesh_device) for n in (126, 126, 128)
    )
    spread = first.CASES[0].input
    assert spread.local == longer.CASES[0].input.local
    y = first(ttnn.reshape(spread.allocate(mesh_device), shape_in(form, spread)))
    assert tuple(same(y).shape) == tuple(y.shape)
    with pytest.raises(ValueError, match=r"planned for \[2, 128, 32\]"):
        longer(y)
    assert tuple(longer(longer.CASES[0].input.mark(y)).shape) == tuple(y.shape)


def test_images_take_no_other_shape(mesh_device):
    layer = generated_class({"kind": "activation", "function": "relu", "input": [2, 1, 32, 32]}, TENSOR)(mesh_device)
    spread = layer.CASES[0].input
    with pytest.raises(ValueError, match="was planned for"):
        layer(ttnn.reshape(spread.allocate(mesh_device), shape_in("1, B, S, D", spread)))
