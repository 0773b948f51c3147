"""`precision` sets compute configs and dtypes, and yields to fields that are more specific."""

import json

import pytest

from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.target.expressions import Call
from support import module_plan, plan_of, verified

MLP = {"kind": "mlp", "input": [1, 64, 256], "hidden_features": 512, "input_placement": "sharded"}
CONV = {"kind": "conv2d", "input": [1, 8, 32, 64], "out_channels": 32, "kernel_size": 3}
SPLIT = {"system": "t3k", "shape": [1, 4], "parallel": {"tensor": 1}}


def members(plan, module=0):
    return [member for _, layer in plan.meshes[0].modules[module].cases[0].walk() for member in layer.members]


def fidelities(plan, module=0):
    calls = [its.value for its in members(plan, module) if isinstance(getattr(its, "value", None), Call)]
    found = [dict(its.keywords).get("math_fidelity") for its in calls]
    return {its.path.rpartition(".")[2] for its in found if its}


def weight_dtypes(plan):
    return {its.dtype for its in members(plan) if its.name == "weight"}


@pytest.mark.parametrize(
    ("precision", "fidelity", "dtype"),
    [
        (None, "HiFi2", "bfloat16"),
        ("accurate", "HiFi3", "bfloat16"),
        ("balanced", "HiFi2", "bfloat16"),
        ("fast", "LoFi", "bfloat8_b"),
    ],
)
def test_each_sets_fidelity_and_weights(precision, fidelity, dtype):
    plan = plan_of({**MLP, "precision": precision})
    assert (fidelities(plan), weight_dtypes(plan)) == ({fidelity}, {dtype})


def test_the_nearest_setting_wins():
    modules = {"A": CONV, "B": {**CONV, "precision": "balanced"}, "C": {**CONV, "compute": {"fidelity": "lofi"}}}
    document = {"version": 1, "name": "p", "precision": "accurate", "meshes": {"m": {"system": "n150"}}}
    plan = plan_manifest(parse_manifest(json.dumps({**document, "modules": modules})))
    assert [fidelities(plan, index) for index in range(3)] == [{"HiFi3"}, {"HiFi2"}, {"LoFi"}]
    assert weight_dtypes(plan_of({**MLP, "precision": "fast", "weight_dtype": "bfloat16"})) == {"bfloat16"}
    assert fidelities(plan_of({**MLP, "precision": "fast", "dtype": "float32"})) == {"HiFi3"}
    assert fidelities(plan_of({**MLP, "pins": {"down_proj": {"precision": "accurate"}}})) == {"HiFi2", "HiFi3"}


@pytest.mark.parametrize(
    ("fields", "in_the_packer"),
    [
        ({}, False),
        ({"dtype": "bfloat8_b"}, True),
        ({"dtype": "bfloat8_b", "precision": "accurate"}, True),
        ({"dtype": "bfloat8_b", "compute": {"packer_accumulation": False}}, False),
    ],
)
def test_a_conv_keeps_its_partial_sums_out_of_block_floats(fields, in_the_packer):
    calls = [its.value for its in members(plan_of(CONV | fields)) if isinstance(getattr(its, "value", None), Call)]
    assert {dict(its.keywords).get("packer_l1_acc") for its in calls} - {None} == {in_the_packer}


def test_fast_gathers_fewer_bytes_and_stays_right():
    def gathered(precision):
        case = plan_of({**MLP, "precision": precision}, SPLIT).meshes[0].modules[0].cases[0]
        return sum(step.collective.received_bytes for _, step in case.schedule() if step.kind == "all_gather")

    assert gathered("fast") * 2048 == gathered("balanced") * 1088 > 0
    verified({**MLP, "precision": "fast"}, SPLIT)


def test_float32_weights_keep_a_fast_language_model_from_narrowing_anything():
    sizes = {"context": 64, "buckets": [64], "vocabulary": 256, "features": 256, "hidden_features": 256}
    model = {"kind": "language_model", "depth": 1, "heads": 4, "eps": 1e-6, "rope": {"theta": 100}, **sizes}

    def dtypes(**fields):
        cases = plan_of({**model, "precision": "fast", **fields}, SPLIT).meshes[0].modules[0].cases
        return {its.spec.dtype for case in cases for _, step in case.schedule() for its in step.results}

    assert "bfloat8_b" in dtypes()
    assert "bfloat8_b" not in dtypes(weight_dtype="float32")


def test_fast_keeps_the_kernel_for_few_rows():
    """Its gathers are in bfloat8_b, and the usual kernel would make it slower than `balanced`."""
    few = {"kind": "linear", "input": [2, 3, 2048], "out_features": 8200, "input_placement": "sharded", "split": "out"}
    fast, balanced = (module_plan({**few, "precision": its}, SPLIT).cases[0] for its in ("fast", "balanced"))
    assert fast.seconds < balanced.seconds
    assert "short_matmul" in verified({**few, "precision": "fast"}, SPLIT)[1]
