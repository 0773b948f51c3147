"""Ops that compute beside their own collective: when they are planned, what they give, and what takes their place."""

import random

import pytest
import torch

from shardwright.steps.context import SEMAPHORE_L1_BYTES
from shardwright.testing import allocated_bytes, measure, mock_mesh
from support import generated_class, module_plan, plan_of
from transformer_cases import checked, faults, random_layer, random_mesh

FORCED = {"collectives": {"overlap": True}}
TENSOR = {"shape": [1, 4], "parallel": {"tensor": 1}}
RING = {"shape": [1, 8], "fabric": "ring", "parallel": {"tensor": 1}}
SEQUENCE = {"shape": [1, 2], "parallel": {"sequence": 1}}
BOTH = {"shape": [2, 4], "parallel": {"sequence": 0, "tensor": 1}}
LINEAR = {
    "kind": "linear",
    "input": [1, 2048, 3072],
    "out_features": 3072,
    "split": "out",
    "input_placement": "sharded",
}
SMALL = LINEAR | {"input": [2, 50, 500], "out_features": 300}
ATTENTION = {"kind": "attention", "input": [1, 4096, 1024], "heads": 8, "qk_norm": True}
FEW_TOKENS = ATTENTION | {"input": [2, 100, 128], "heads": 4}


def collectives(plan, case=0):
    return [step.collective.op for _, step in plan.cases[case].schedule() if step.collective]


def decision(plan, name="collectives.overlap"):
    return next(its for _, layer in plan.cases[0].walk() for its in layer.decisions if its.name == name)


def test_a_large_product_gathers_its_own_input_and_a_small_one_does_not():
    plan, results = checked(LINEAR, TENSOR, values=False)
    assert not faults(plan, results) and collectives(plan) == ["all_gather_matmul"]
    apart = module_plan(LINEAR | {"collectives": {"overlap": False}}, TENSOR)
    assert collectives(apart) == ["all_gather"] and plan.cases[0].seconds < 0.95 * apart.cases[0].seconds
    assert plan.cases[0].received_bytes == apart.cases[0].received_bytes == results[0].received_bytes
    small = module_plan(SMALL, TENSOR)
    assert collectives(small) == ["all_gather"] and "must save" in decision(small).reason


@pytest.mark.parametrize(
    ("module", "mesh", "ops"),
    [
        (SMALL | {"activation": "tanh"}, TENSOR, ["all_gather_matmul"]),
        (SMALL | {"precision": "fast"}, RING, ["all_gather_matmul"]),
        (SMALL | {"split": "in", "input": [1, 50, 8100], "activation": "relu"}, RING, ["matmul_reduce_scatter"]),
        (FEW_TOKENS, SEQUENCE | {"sync": "host"}, ["ring_attention"]),
        (FEW_TOKENS | {"joint": {"tokens": 40, "output": False}}, SEQUENCE, ["ring_attention"]),
        (
            FEW_TOKENS
            | {"joint": {"tokens": 64, "split": True}, "rope": {"theta": 100}}
            | {"input_placement": "sharded", "output_split": "out"},
            BOTH,
            [*["all_gather_matmul"] * 2, "ring_attention", *["all_gather_matmul"] * 2],
        ),
    ],
)
def test_values(module, mesh, ops):
    plan, results = checked(module, mesh | FORCED, rounding="precision" in module)
    assert not faults(plan, results) and collectives(plan) == ops


@pytest.mark.parametrize("seed", range(6))
def test_random_layers_overlap_wherever_they_can(seed):
    rng = random.Random(seed)
    mesh = random_mesh(rng) | FORCED
    layer = random_layer(rng, mesh) | {"input_placement": "sharded"}
    assert not faults(*checked(layer, mesh, rounding=True))


@pytest.mark.parametrize(
    ("module", "mesh", "why"),
    [
        (LINEAR | {"dtype": "float32"}, TENSOR, "float32"),
        (LINEAR, TENSOR | {"l1_reserve": 1_000_000}, "of L1"),
        (LINEAR | {"out_features": 200_000}, TENSOR, "of L1"),
        (LINEAR, TENSOR | {"grid": [8, 4]}, "rows of cores"),
        (LINEAR, {"system": "galaxy", "shape": [4, 8], "grid": [5, 9], "parallel": {"tensor": 1}}, "cannot share"),
        (LINEAR, {"shape": [2, 4], "parallel": {"tensor": [0, 1]}}, "one whole mesh axis"),
        (LINEAR | {"matmul_blocks": [8, 8, 2]}, TENSOR, "`matmul_blocks`"),
        (LINEAR | {"collectives": {"workers": 2}}, TENSOR, "`collectives.workers`"),
        (LINEAR | {"input": [1, 64, 256]}, RING, "two tiles on a ring"),
        (LINEAR | {"split": "in"}, TENSOR, "needs a ring"),
        (SMALL | {"split": "in"}, RING, "batch of one"),
        (LINEAR | {"split": "in"}, RING | {"sync": "buffer"}, "`sync: buffer`"),
        (LINEAR | {"split": "in"}, RING, "may hang"),
        (LINEAR | {"split": "in", "input": [1, 2048, 8192]}, RING | {"grid": [7, 8]}, "each column of cores"),
        (ATTENTION | {"causal": True}, SEQUENCE, "mask"),
        (ATTENTION | {"qk_norm": False}, SEQUENCE, "streaming kernel"),
        (ATTENTION | {"kv_heads": 2}, SEQUENCE, "KV head"),
        (ATTENTION | {"input": [1, 20, 1024]}, SEQUENCE, "real token"),
        (ATTENTION | {"joint": {"tokens": 40, "split": True}}, SEQUENCE, "padding of a split prompt"),
    ],
)
def test_beyond_its_limits_the_collective_runs_alone(module, mesh, why):
    plan = module_plan(module, mesh | FORCED)
    assert set(collectives(plan)) <= {"all_gather", "all_to_all", "reduce_scatter"}
    assert decision(plan).value is False and why in decision(plan).reason


def test_ring_attention_is_planned_for_long_sequences_and_fits_scarce_l1():
    for reserve in (0, 900_000):
        plan, results = checked(ATTENTION, SEQUENCE | {"l1_reserve": reserve}, values=False)
        assert not faults(plan, results) and collectives(plan) == ["ring_attention"]


def test_a_large_product_on_a_ring_reduces_its_own_sums_and_keeps_little_l1():
    module = LINEAR | {"split": "in", "input": [[1, 2048, 8192], [1, 4096, 8192]]}
    plan, results = checked(module, RING, values=False)
    assert not faults(plan, results) and collectives(plan) == collectives(plan, 1) == ["matmul_reduce_scatter"]
    assert plan.cases[0].received_bytes == results[0].received_bytes
    with mock_mesh("t3k", (1, 8), fabric="ring", values=False) as device:
        state = {part.key: torch.empty(part.shape, device="meta") for part in plan.checkpoint}
        (layer := generated_class(module, RING).from_state_dict(state, device)).warm_up()
        assert allocated_bytes(device, "l1") <= SEMAPHORE_L1_BYTES
        layer.deallocate_weights()


def test_a_plan_gives_up_its_buffers_before_it_is_refused():
    roomy, apart = (plan_of(LINEAR, TENSOR | {"collectives": {"overlap": its}}).meshes[0] for its in (None, False))
    assert roomy.dram_bytes > apart.dram_bytes
    mesh = TENSOR | {"dram_reserve": roomy.mesh.dram_budget - roomy.dram_bytes + 1}
    (tight,) = plan_of(LINEAR, mesh).meshes
    assert collectives(tight.modules[0]) == ["all_gather"] and "do not fit DRAM" in tight.decisions[-1].reason


def test_a_short_shape_shares_the_output_weights_of_a_long_one():
    layers = {"norm": {"kind": "rms_norm", "eps": 1e-6}, "attention": {"kind": "attention", "heads": 24}}
    module = {"kind": "sequential", "input": [[1, 2048, 3072], [1, 32, 3072]], "layers": layers}
    long, short = (case.children["attention"] for case in module_plan(module, TENSOR).cases)
    assert long.parameters == short.parameters
    assert next(its for its in long.parameters if its.name == "o_weight").mesh_axes == (None, 1)


def test_layers_share_their_buffers_until_the_last_is_freed():
    layer_class = generated_class(SMALL | {"bias": False}, TENSOR | FORCED)
    state, x = {"weight": torch.randn(300, 500)}, torch.randn(SMALL["input"])
    with mock_mesh("t3k", (1, 4)) as device:
        first, second = layer_class(device), layer_class(device)
        given = first.shard_input(x)
        empty = allocated_bytes(device)
        for layer in (first, second):
            layer.load_torch_state_dict(state)
        loaded = allocated_bytes(device)
        first(given)
        with_buffers = allocated_bytes(device)
        second(given)
        assert allocated_bytes(device) == with_buffers > loaded
        first.deallocate_weights()
        with measure(device) as found:
            second(given)
        assert (found.programs, found.synchronizations) == (1, 0) and found.seconds > 0
        second.deallocate_weights()
        assert allocated_bytes(device) == empty


@pytest.mark.parametrize(
    ("tokens", "pairs", "turns"), [(1024, "adjacent", 0), (1000, "adjacent", 2), (1024, "halves", 2), (1024, None, 0)]
)
def test_the_norms_of_queries_and_keys_make_the_heads(tokens, pairs, turns):
    module = ATTENTION | {"input": [1, tokens, 96], "heads": 2, "head_dim": 48 if pairs == "adjacent" else 64}
    module |= {"rope": pairs and {"theta": 100, "pairs": pairs}}
    plan, results = checked(module, {})
    kinds = [step.kind for _, step in plan.cases[0].schedule()]
    assert not faults(plan, results) and decision(plan, "fuse").value == "heads"
    assert kinds.count("rotary") == turns
    assert decision(module_plan(module | {"fuse": False}), "fuse").value is False
