"""Random norms, and one check of a generated norm against torch and against what ttnn was asked to do."""

import random
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F

from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.testing import allocated_bytes, measure, mock_mesh, warm
from support import import_plan, plan_of, relative_error

quieten_ttnn()

import ttnn  # noqa: E402

ACTIVATIONS = {None: lambda x: x, "silu": F.silu, "relu": F.relu, "gelu": F.gelu, "sigmoid": torch.sigmoid}
TOLERANCES = {"bfloat16": 0.01, "float32": 0.01, "bfloat8_b": 0.04}


@dataclass
class Case:
    module: dict
    mesh: dict = field(default_factory=dict)
    mean: float = 0.5
    spread: float = 1.0

    def plan(self):
        return plan_of(self.module, self.mesh)


def weights_of(module, features):
    if not module.get("affine", True):
        return {}
    state = {"weight": 1 + torch.randn(features) / 2 - float(module.get("unit_offset", 0))}
    if module["kind"] != "rms_norm" and module.get("bias", True):
        state["bias"] = torch.randn(features)
    return state


def reference(module, x, state):
    """In float64, since torch's float32 group norm is itself upset by a large mean."""
    x, state = x.double(), {name: tensor.double() for name, tensor in state.items()}
    eps = module.get("eps", 1e-5)
    if module["kind"] == "rms_norm":
        return F.rms_norm(x, x.shape[-1:], state["weight"] + float(module.get("unit_offset", 0)), eps)
    if module["kind"] == "layer_norm":
        return F.layer_norm(x, x.shape[-1:], state.get("weight"), state.get("bias"), eps)
    y = torch.group_norm(x.movedim(-1, 1).contiguous(), module["groups"], state.get("weight"), state.get("bias"), eps)
    return ACTIVATIONS[module.get("activation")](y.movedim(1, -1))


def with_dirty_filler(spread, x, device):
    """Uploads `x` as another layer might yield it."""
    filler = 2.0 if spread.dtype == ttnn.bfloat8_b else 300.0  # there, neighbours share an exponent
    return spread.upload(x, device, filler)


def forms_of(plan):
    cases = plan.meshes[0].modules[0].cases
    return [decision.value for case in cases for decision in case.decisions if decision.name == "form"]


def check(case, device, *, values=True, tolerance=None):
    """Runs every case of the module three times. Gives the largest error."""
    plan = case.plan()
    module = plan.meshes[0].modules[0]
    before = allocated_bytes(device)
    layer = import_plan(plan).Layer(device)
    state = weights_of(case.module, layer.CASES[0].input.shape[-1])
    layer.load_torch_state_dict(state)
    layer.warm_up()
    errors = [0.0]
    try:
        for planned, layer_plan in zip(layer.CASES, module.cases, strict=True):
            if values:
                x = (torch.randn(planned.input.shape) * case.spread + case.mean).bfloat16().float()
                given = with_dirty_filler(planned.input, x, device)
            else:
                given = planned.input.allocate(device)
            with warm(allow_sync=case.module.get("sync") == "host"):
                ttnn.deallocate(layer(given))
                with measure(device) as measured:
                    y = layer(given)
            if values:
                errors.append(relative_error(layer.gather_output(y), reference(case.module, x, state)))
            ttnn.deallocate(given)
            ttnn.deallocate(y)
            predicted, used = ((each.programs, each.received_bytes) for each in (layer_plan, measured))
            assert predicted == used, (predicted, used)
            predicted, used = module.peak_dram_bytes(layer_plan), measured.peak_dram - before
            assert used <= predicted <= 1.1 * used + 2**17, (predicted, used)
    finally:
        layer.deallocate_weights()
    assert allocated_bytes(device) == before, "the layer leaked DRAM"
    assert max(errors) < (tolerance or TOLERANCES[case.module.get("dtype", "bfloat16")]), errors
    return max(errors)


def opened(case, **options):
    mesh = {"system": "t3k", "shape": (1, 1), **case.mesh}
    return mock_mesh(mesh["system"], mesh["shape"], l1_reserve=mesh.get("l1_reserve", 0), **options)


def run(case, *, values=True, rounding=True):
    """`check`, on a mesh of its own. Unrounded values leave no room for a small leak of filler."""
    with opened(case, values=values, rounding=rounding) as device:
        return check(case, device, values=values, tolerance=None if rounding else 1e-4)


def tightened(case):
    """With an `l1_reserve` that leaves just the L1 that the case's plan says it needs."""
    plan = case.plan().meshes[0]
    spare = plan.mesh.l1_budget - max(layer.peaks.l1_bytes for layer in plan.modules[0].cases)
    return replace(case, mesh={**case.mesh, "l1_reserve": (plan.mesh.l1_reserve + spare) // 64 * 64})


def random_case(rng: random.Random, mesh: dict, *, large: bool = False) -> Case:
    """A `large` case is for checking fit only."""
    kind = rng.choice(["rms_norm", "rms_norm", "layer_norm", "group_norm", "group_norm"])
    module = {"kind": kind, "eps": rng.choice([1e-6, 1e-5, 1e-2])}
    module |= _random_group_norm(rng, large) if kind == "group_norm" else _random_row_norm(rng, kind, large)
    for name, choices in {
        "dtype": ["float32", "bfloat8_b"],
        "weight_dtype": ["float32", "bfloat8_b"],
        "sync": ["buffer", "host"],
        "compute": [{"fp32_accumulation": False}],
        "collectives": [{"chunks": 10}],
        "form": ["composite"],
    }.items():
        if rng.random() < 0.1:
            module[name] = rng.choice(choices)
    is_coarse = module.get("dtype") == "bfloat8_b"
    if not is_coarse and rng.random() < 0.2 and "mode" not in module:
        module["input_layout"] = "row_major"
    roles = ["batch", "tensor", *(["height", "width"] if len(module["input"]) == 4 else ["sequence", *["tensor"] * 4])]
    parallel = {}
    for axis in (axis for axis in (0, 1) if mesh["shape"][axis] > 1):
        parallel.setdefault(rng.choice(roles), []).append(axis)
    mean, spread = (0.5, 1.0) if is_coarse else rng.choice([(0.5, 1.0), (30.0, 1.0), (0.0, 0.003)])
    return Case(module, {**mesh, "parallel": parallel}, mean, spread)


def _random_group_norm(rng, large):
    is_regular = rng.random() < 0.6  # as ttnn's kernels need
    groups = rng.choice([8, 16, 32, 32] if is_regular else [1, 2, 3, 12, 32])
    size = rng.choice([4, 8, 10, 16, 40] if is_regular else [1, 4, 5, 8])
    sides = [8, 16, 32, *[64, 88, 256, 512] * large] if is_regular else [3, 13, 32, *[90, 333] * large]
    shape = [rng.choice([1, 1, 1, 2, 5]), rng.choice(sides), rng.choice(sides), groups * size]
    return {"input": shape, "groups": groups, "affine": rng.random() < 0.8, "activation": rng.choice(list(ACTIVATIONS))}


def _random_row_norm(rng, kind, large):
    widths = [2432, 3584, 4096, 5376, 8192, 8200, 14336, 32768, 70001] if large else [17, 96, 100, 256, 577, 1024, 2432]
    width = rng.choice([rng.choice(widths), 256 * rng.randint(1, 140 if large else 4)])
    shape = [rng.choice([1, 1, 2, 3]), rng.choice([1, 32, 50, 128, *[333, 4096] * large]), width]
    if kind == "layer_norm":
        shape = [2, 3, *shape[1:]] if rng.random() < 0.2 else shape
        return {"input": shape, "affine": rng.random() < 0.8, "bias": rng.random() < 0.8}
    module = {"input": shape, "unit_offset": rng.random() < 0.3}
    if shape[1] <= 50 and rng.random() < 0.7:
        module["mode"] = rng.choice(["decode", "both" if shape[1] <= 32 else "decode"])
        module["output_memory"] = rng.choice(["sharded", "interleaved"])
    return module
