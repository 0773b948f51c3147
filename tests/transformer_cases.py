"""Random transformer layers on random meshes, and the check that each must pass."""

import math

from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.testing import mock_mesh
from support import import_plan, plan_of

T3K_PARTS = ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (2, 4), (2, 4))
ACTIVATIONS = ("silu", "relu", "gelu", "gelu_tanh", "sigmoid", "tanh")


def checked(module, mesh, *, rounding=False, values=True, tolerance=None, state_dict=None, edit=None):
    """All that `verify` does, in this process. Gives the plan and a result for each input shape."""
    quieten_ttnn()
    from shardwright.verify.check import check_module

    plan = plan_of(module, mesh)
    planned = plan.meshes[0]
    chips = planned.mesh
    options = {"fabric": chips.fabric, "l1_reserve": chips.l1_reserve, "rounding": rounding, "values": values}
    with mock_mesh(chips.system.name, chips.shape, **options) as device:
        layer = import_plan(plan, edit).Layer
        tolerance = tolerance or (None if rounding else 1e-4)
        return planned.modules[0], check_module(layer, planned, device, state_dict=state_dict, tolerance=tolerance)


def faults(plan, results):
    """Failed checks, and figures of the plan that are below what the mock counted."""
    found = [result.failure for result in results if result.failure]
    for case, result in () if found else zip(plan.cases, results, strict=True):
        if case.programs != result.programs:
            found.append(f"{case.programs} programs were planned, and {result.programs} ran")
        if case.peaks.l1_bytes < result.peak_l1_bytes:
            found.append(f"{case.peaks.l1_bytes} bytes of L1 were planned, and {result.peak_l1_bytes} used")
        if plan.peak_dram_bytes(case) < result.peak_dram_bytes:
            found.append(f"{plan.peak_dram_bytes(case)} bytes of DRAM were planned, and {result.peak_dram_bytes} used")
    return found


def random_mesh(rng, system="t3k", shapes=T3K_PARTS):
    shape, parallel = rng.choice(shapes), {}
    for axis in (axis for axis in (0, 1) if shape[axis] > 1):
        role = rng.choice(["tensor", "tensor", "sequence", "sequence", "batch"])
        parallel[role] = [0, 1] if role in parallel else axis
    sync = rng.choice(["barrier", "barrier", "buffer", "host"])
    return {"system": system, "shape": list(shape), "sync": sync} | ({"parallel": parallel} if parallel else {})


def random_layer(rng, mesh, *, large=False):
    """`large` gives real models' sizes, which are for checking fit."""
    kind = rng.choice([_attention, _attention, _attention, _attention, _mlp, _linear])
    tokens = rng.choice([333, 1024, 4096, 4429, 9000] if large else [1, 7, 32, 33, 64, 77, 130, 256, 300])
    features = rng.choice([1152, 2432, 3584, 5000] if large else [24, 64, 100, 256])
    layer = {"input": [rng.choice([1, 1, 2, 3]), tokens, features]}
    layer |= kind(rng, mesh, large)
    for field, values in {
        "input_placement": ["sharded", "replicated"],
        "output_placement": ["sharded", "replicated"],
        "dtype": ["float32", "bfloat8_b"],
        "weight_dtype": ["float32", "bfloat8_b"],
        "compute": [{"fp32_accumulation": False}],
    }.items():
        if rng.random() < 0.25:
            layer[field] = rng.choice(values)
    return layer


def _linear(rng, mesh, large):
    return {
        "kind": "linear",
        "out_features": rng.choice([3, 4096, 11000] if large else [1, 3, 64, 200, 512]),
        "bias": rng.random() < 0.7,
        "activation": rng.choice([None, *ACTIVATIONS]),
        "split": rng.choice(["auto", "in", "out", "none"]),
    }


def _mlp(rng, mesh, large):
    return {
        "kind": "mlp",
        "hidden_features": rng.choice([4304, 18944] if large else [20, 128, 300]),
        "gated": rng.random() < 0.6,
        "bias": rng.choice([True, False, ["up_proj"]]),
        "activation": rng.choice(ACTIVATIONS),
    }


def _attention(rng, mesh, large):
    kv_heads, group = rng.choice([1, 2, 3, 4, 5, *[8, 19] * large]), rng.choice([1, 1, 2, 3, 7])
    size = rng.choice([64, 72, 80, 96, 128, 256, 512] if large else [8, 20, 32, 48, 64, 80, 96])
    layer = {
        "kind": "attention",
        "heads": kv_heads * group,
        "kv_heads": kv_heads,
        "head_dim": size,
        "bias": rng.choice([False, True, ["q_proj", "v_proj"]]),
        "qk_norm": rng.choice([False, True, {"eps": 0.1, "unit_offset": True}]),
        "scale": rng.choice([None, None, 0.1]),
    }
    if rng.random() < 0.3:
        layer["joint"] = {"tokens": rng.choice([5, 32, 77]), "output": rng.random() < 0.8, "rope": rng.random() < 0.7}
    else:
        layer["causal"] = rng.random() < 0.6
    if rng.random() < 0.7:
        scaling = {"rope_type": rng.choice(["linear", "llama3"]), "factor": 4, "original_max_position_embeddings": 64}
        sources = [{"theta": 1e4}, {"theta": 500, "scaling": scaling}, {"theta": 100, "dims": 6}, {"tables": True}]
        layer["rope"] = rng.choice(sources) | {"pairs": rng.choice(["halves", "halves", "adjacent"])}
    if rng.random() < 0.15:
        chips = math.prod(mesh["shape"])
        layer["padded_heads"] = (-(-layer["heads"] // chips) + rng.randrange(3)) * chips
    if rng.random() < 0.15:
        layer |= {"q_chunk": rng.choice([32, 96]), "k_chunk": rng.choice([32, 160])}
    return layer
