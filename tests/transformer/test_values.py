"""Generated layers against unpadded torch, with garbage in their inputs' filler."""

import random

import pytest

from transformer_cases import checked, faults, random_layer, random_mesh

ATTENTION = {"kind": "attention", "input": [1, 70, 48], "heads": 6, "kv_heads": 2, "head_dim": 20, "bias": True}
FULL = {**ATTENTION, "qk_norm": {"eps": 0.5}, "rope": {"theta": 100}}
BOTH = {"shape": [2, 4], "parallel": {"sequence": 0, "tensor": 1}}


@pytest.mark.parametrize("seed", range(30))
def test_random_layers_are_exact_without_rounding(seed):
    rng = random.Random(seed)
    mesh = random_mesh(rng)
    assert not faults(*checked(random_layer(rng, mesh), mesh))


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_layers_are_within_3_percent_in_bfloat16(seed):
    rng = random.Random(seed)
    mesh = random_mesh(rng)
    layer = random_layer(rng, mesh) | {"dtype": "bfloat16", "weight_dtype": "bfloat16"}
    plan, results = checked(layer, mesh, rounding=True)
    assert not faults(plan, results)
    assert 0 < results[0].error < 0.03


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("role", ["sequence", "tensor"])
def test_a_role_on_both_axes_with_chips_that_hold_only_filler(role, causal):
    assert not faults(*checked({**FULL, "causal": causal}, {"shape": [2, 4], "parallel": {role: [0, 1]}}))


@pytest.mark.parametrize("extra", [{"causal": True}, {"joint": 9, "rope": {"tables": True}}])
def test_lengths_that_chips_hold_alike_share_one_set_of_weights(extra):
    plan, results = checked({**FULL, **extra, "input": [[1, 60, 48], [1, 64, 48], [2, 200, 48]]}, BOTH)
    assert not faults(plan, results)
    assert sum(member.name == "qkv_weight" for member in plan.layer.members) == 1


@pytest.mark.parametrize("sync", ["barrier", "buffer"])
def test_attention_on_a_ring(sync):
    assert not faults(*checked(FULL, {"shape": [1, 8], "fabric": "ring", "sync": sync, "parallel": {"tensor": 1}}))


def test_a_prompt_may_have_other_features():
    assert not faults(*checked({**FULL, "joint": {"tokens": 32, "features": 40}, "input_placement": "sharded"}, BOTH))


@pytest.mark.parametrize("parallel", [{"height": 0, "tensor": 1}, {"width": 0, "height": 1}])
def test_linear_and_mlp_take_images(parallel):
    layers = {"a": {"kind": "linear", "out_features": 50}, "b": {"kind": "mlp", "hidden_features": 70}}
    module = {"kind": "sequential", "input": [2, 7, 9, 24], "layers": layers}
    assert not faults(*checked(module, {"shape": [2, 4], "parallel": parallel}))


@pytest.mark.parametrize(
    ("causal", "right", "wrong"),
    [
        (False, "(1, 1, 70, 32)", "(1, 1, 71, 32)"),  # one token of filler among the keys
        (True, "(0, 64)", "(0, 0)"),  # the second chip's queries placed at the start
        (True, f"scale={20**-0.5}", f"scale={32**-0.5}"),
        (True, "epsilon=0.3125", "epsilon=0.5"),
    ],
)
def test_the_check_sees_a_leak_from_padding(causal, right, wrong):
    def edit(text):
        assert right in text
        return text.replace(right, wrong)

    _, (result,) = checked({**FULL, "causal": causal}, BOTH, edit=edit)
    assert "differs from torch" in result.failure
