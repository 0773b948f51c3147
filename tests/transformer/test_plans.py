"""What is planned for transformer layers: collectives, L1, pins and refusals."""

import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from shardwright.errors import ShardwrightError
from support import module_plan
from transformer_cases import checked, faults, random_layer, random_mesh

SHAPES = Path(__file__).parents[2] / "shapes"
TENSOR = {"shape": [1, 8], "parallel": {"tensor": 1}}
APART = TENSOR | {"collectives": {"overlap": False}}
ATTENTION = {"kind": "attention", "input": [1, 4096, 1024], "heads": 8}


def decisions(module, mesh=None):
    return {decision.name: decision for decision in module_plan(module, mesh).cases[0].decisions}


@pytest.mark.parametrize("features", [3584, 2800])  # whole tiles on each chip, and not
def test_a_block_has_one_gather_and_one_reduction_each_for_attention_and_mlp(features):
    block = yaml.safe_load((SHAPES / "qwen25_7b_block.yaml").read_text())["modules"]["DecoderLayer"]
    plan, results = checked(block | {"input": [1, 2048, features]}, APART, values=False)
    assert not faults(plan, results)
    exchanges = [(path.split(".")[0], step.collective) for path, step in plan.cases[0].schedule() if step.collective]
    statistics = [collective.received_bytes for path, collective in exchanges if path.endswith("layernorm")]
    assert [(path, collective.op) for path, collective in exchanges if not path.endswith("layernorm")] == [
        (path, op) for path in ("self_attn", "mlp") for op in ("all_gather", "reduce_scatter")
    ]
    assert len(statistics) == 2 and max(statistics) <= 7 * 2048 * 32 * 4


@pytest.mark.parametrize("seed", range(12))
def test_real_sizes_run_in_scarce_l1(seed):
    rng = random.Random(seed)
    mesh = random_mesh(rng) | {"l1_reserve": rng.choice([0, 500_000, 900_000])}
    layer = {name: value for name, value in random_layer(rng, mesh, large=True).items() if not name.endswith("_chunk")}
    assert not faults(*checked(layer, mesh, values=False))


def test_causal_attention_fits_on_blackhole_where_cores_forward_keys():
    module = ATTENTION | {"causal": True, "head_dim": 80, "padded_heads": 12}
    mesh = {"system": "p150", "l1_reserve": 1_050_000}
    check = f"faults(*checked({module}, {mesh}, values=False))"
    script = f"from transformer_cases import checked, faults; found = {check}; assert not found, found"
    child = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr


def test_a_long_causal_sequence_needs_no_mask_in_memory():
    module = ATTENTION | {"input": [1, 131072, 1024], "causal": True}
    plan, (result,) = checked(module, {"shape": [1, 8], "parallel": {"sequence": 1}}, values=False)
    assert not faults(plan, [result])
    assert result.peak_dram_bytes < 3 * 131072 * 1024 * 2  # all keys and values, and less than as much again


def test_chunks_shrink_with_the_free_l1():
    roomy, tight = (decisions(ATTENTION, {"l1_reserve": reserve}) for reserve in (0, 1_100_000))
    assert tight["q_chunk"].value * tight["k_chunk"].value < roomy["q_chunk"].value * roomy["k_chunk"].value


def test_pins_are_kept():
    pins = {"padded_heads": 16, "q_chunk": 96, "k_chunk": 64, "matmul_blocks": [3, 5, 2]}
    found = decisions(ATTENTION | pins, TENSOR)
    assert [(found[name].value, found[name].origin) for name in pins] == [(x, "pinned") for x in (16, 96, 64, "3x5x2")]
    assert not faults(*checked(ATTENTION | pins, TENSOR, values=False))


@pytest.mark.parametrize(
    ("fields", "split", "exchanges"),
    [
        ({"out_features": 4096}, "out", []),
        ({"out_features": 3}, "none", []),
        ({"out_features": 256, "input_placement": "sharded"}, "in", ["reduce_scatter"]),
        ({"out_features": 16384, "input_placement": "sharded"}, "out", ["all_gather_matmul"]),
    ],
)
def test_linear_chooses_its_split(fields, split, exchanges):
    module = {"kind": "linear", "input": [1, 512, 4096], **fields}
    assert decisions(module, TENSOR)["split"].value == split
    assert [step.collective.op for step in module_plan(module, TENSOR).cases[0].steps if step.collective] == exchanges


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"heads": 7}, "7 heads do not divide 1024 features. Give `head_dim`"),
        ({"kv_heads": 3}, "3 `kv_heads` do not divide 8 `heads`"),
        ({"padded_heads": 12}, "Use a multiple of 8 from 8 on"),
        ({"heads": 16, "padded_heads": 8}, "Use a multiple of 8 from 16 on"),
        ({"q_chunk": 100}, "`q_chunk` must be a multiple of 32, such as 96"),
        ({"k_chunk": 4096}, "Pin a smaller `k_chunk`"),
        ({"head_dim": 4096}, "attention over heads of 4096"),
        ({"matmul_blocks": [16, 16, 16]}, "Pin smaller ones"),
        ({"head_dim": 33, "rope": {"theta": 100}}, "cannot turn 33 values"),
        ({"rope": {"theta": 100, "dims": 256}}, "cannot turn 256 values of a head of 128"),
        ({"rope": {}}, "either `theta`, or `tables: true`"),
        ({"joint": 77, "causal": True}, "joint attention cannot be causal"),
        ({"input": [1, 1024]}, r"takes \[B, S, D\]"),
    ],
)
def test_what_cannot_be_planned_is_refused_with_advice(fields, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(ATTENTION | fields, TENSOR)


def test_one_modules_result_is_the_next_ones_sharded_input():
    attention, mlp = (
        module_plan({"input": [1, 333, 2432], "input_placement": "sharded", **fields}, TENSOR).cases[0]
        for fields in ({"kind": "attention", "heads": 38}, {"kind": "mlp", "hidden_features": 9728})
    )
    assert attention.outputs[0].spec.local == mlp.inputs[0].spec.local == (1, 1, 333, 320)
    assert {decision.origin for _, layer in mlp.walk() for decision in layer.decisions} == {"planned"}


def test_auto_chooses_roles_for_a_joint_attention():
    module = ATTENTION | {"input": [2, 1000, 1024], "joint": 77, "rope": {"tables": True}}
    plan, results = checked(module, {"shape": [2, 4]}, values=False)
    assert not faults(plan, results)
    assert plan.cases[0].seconds < module_plan(module).cases[0].seconds


@pytest.mark.parametrize(("rows", "fields"), [(1, {}), (40, {"split": "in"}), (3, {"activation": "gelu"})])
def test_every_core_reads_the_weight_of_a_product_of_few_rows(rows, fields):
    module, mesh = (
        {"kind": "linear", "input": [2, rows, 2048], "out_features": 3000, **fields},
        TENSOR | {"shape": [1, 2]},
    )
    plan, results = checked(module, mesh)
    assert not faults(plan, results) and decisions(module, mesh)["matmul_blocks"].value == "none"
    pinned = module_plan(module | {"matmul_blocks": [1, 8, 8]}, mesh)
    assert plan.cases[0].seconds < pinned.cases[0].seconds
    assert decisions(module | {"input": [2, 129, 2048]}, mesh)["matmul_blocks"].value != "none"
