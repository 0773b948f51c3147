"""Wormhole has a hardware fault in HiFi4 with fp32 accumulation."""

import re

import pytest

from shardwright.emit.package import render_package
from support import plan_of

IMAGE, TOKENS = [1, 8, 32, 64], [1, 32, 64]
LAYERS = {
    "conv": {"kind": "conv2d", "input": IMAGE, "out_channels": 32, "kernel_size": 3, "precision": "accurate"},
    "group norm": {"kind": "group_norm", "input": IMAGE, "groups": 32},
    "composite": {"kind": "layer_norm", "input": TOKENS, "form": "composite"},
    "rms norm": {"kind": "rms_norm", "input": TOKENS, "eps": 1e-6},
    "linear": {"kind": "linear", "input": TOKENS, "out_features": 32, "dtype": "float32"},
    "attention": {"kind": "attention", "input": TOKENS, "heads": 2, "weight_dtype": "float32"},
}


def settings(plan):
    code = render_package(plan, formatted=False)["mesh.py"]
    return set(re.findall(r"MathFidelity\.(\w+),.*?fp32_dest_acc_en=(\w+)", code, flags=re.DOTALL))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("system", "fidelity"), [("n150", "HiFi3"), ("p150", "HiFi4")])
def test_exact_layers_have_the_highest_fidelity_that_the_chip_gets_right(layer, system, fidelity):
    plan = plan_of(LAYERS[layer], {"system": system})
    assert settings(plan) == {(fidelity, "True")}
    assert not plan.warnings


@pytest.mark.parametrize("layer", LAYERS)
def test_a_pin_is_kept_with_a_warning(layer):
    pinned = {**LAYERS[layer], "compute": {"fidelity": "hifi4"}}
    plan = plan_of(pinned)
    assert settings(plan) == {("HiFi4", "True")}
    (warning,) = plan.warnings
    assert "hardware fault" in warning.message
    assert not plan_of(pinned, {"system": "p150"}).warnings


def test_hifi4_is_sound_without_fp32_accumulation():
    plan = plan_of({**LAYERS["conv"], "compute": {"fp32_accumulation": False}})
    assert settings(plan) == {("HiFi4", "False")}
    assert not plan.warnings
