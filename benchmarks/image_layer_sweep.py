"""Random 1-D convs and their transposes, or random image layers, with all that `verify` checks.

On the mock, it also holds each to its planned programs, L1 and DRAM.

python benchmarks/image_layer_sweep.py [--layers conv1d] [--count 250] [--first-seed 0] [--system t3k] [--simulator]

With `--simulator`, use `--system n150` or `n300`. It runs the same draws on real kernels.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.passes.planner import plan_manifest
from shardwright.steps.records import LayerPlan
from shardwright.target.hardware import SYSTEMS
from shardwright.verify.results import CaseResult

Fields = dict[str, Any]
Draw = Callable[[random.Random], Fields]

MODES = ["zeros", "replicate", "reflect", "circular"]


def random_mesh(rng: random.Random, module: Fields, system: str) -> Fields:
    shapes = [(1, 1), (1, 2), (1, 3), (1, 4), (1, 8), (2, 2), (2, 4), (2, 4)]
    shape = rng.choice([its for its in shapes if SYSTEMS[system].can_open(its)] if system != "n300" else [(1, 2)])
    rank = len(module["input"] if "input" in module else module["inputs"]["x"])
    roles = ["sequence"] * 4 if rank == 3 else ["height", "width"] * 2
    parallel: dict[str, list[int]] = {}
    for axis in (axis for axis in (0, 1) if shape[axis] > 1):
        parallel.setdefault(rng.choice([*roles, "tensor", "tensor", "batch"]), []).append(axis)
    return {
        "system": system,
        "shape": list(shape),
        "parallel": parallel,
        "sync": rng.choice(["barrier", "buffer", "host"]),
    }


def _sometimes(rng: random.Random, share: float, **choices: list[Any]) -> Fields:
    return {field: rng.choice(values) for field, values in choices.items() if rng.random() < share}


def _forms(rng: random.Random) -> Fields:
    placements, layouts = ["replicated", "sharded"], ["tile", "row_major"]
    return {
        **_sometimes(rng, 0.3, dtype=["float32"]),
        **_sometimes(rng, 0.2, input_placement=placements, output_placement=placements, input_layout=layouts),
    }


def _channels(rng: random.Random) -> tuple[int, Fields]:
    """Those of the input, and the fields of a conv that takes them."""
    groups = rng.choice([1, 1, 1, 2, 4, 24])
    inputs, outputs = (rng.choice([1, 1, 2] if groups == 24 else [1, 3, 16, 40]) for _ in range(2))
    fields = {"out_channels": groups * outputs, "groups": groups, "bias": rng.random() < 0.8}
    return groups * inputs, fields | _sometimes(rng, 0.4, split=["in", "out"], activation=["silu", "sigmoid"])


def _image(rng: random.Random, channels: int = 0) -> list[int]:
    return [rng.choice([1, 1, 2, 3]), rng.randint(7, 30), rng.randint(7, 40), channels or rng.choice([3, 16, 32, 40])]


def _pair(rng: random.Random, choices: list[int]) -> list[int]:
    return [rng.choice(choices), rng.choice(choices)]


def conv1d(rng: random.Random) -> Fields:
    channels, conv = _channels(rng)
    kernel, dilation = rng.choice([1, 2, 3, 3, 4, 7, 11, 16]), rng.choice([1, 1, 1, 2, 3, 5])
    span, stride = (kernel - 1) * dilation + 1, rng.choice([1, 1, 1, 2, 3, 5])
    length = span + rng.choice([rng.randint(1, 30), rng.randint(30, 300), rng.randint(300, 3000)])
    conv |= {"kind": "conv1d", "input": [rng.choice([1, 1, 2, 3]), length, channels], "kernel_size": kernel}
    conv |= {"stride": stride, "dilation": dilation, "padding_mode": rng.choice(["zeros", *MODES])}
    conv["padding"] = rng.choice(
        [0, span // 2, [span - 1, 0], _pair(rng, list(range(span))), "same" if stride == 1 else 1]
    )
    return conv | _sometimes(rng, 0.2, weight_norm=[True], weight_dtype=["float32"]) | _forms(rng)


def conv_transpose1d(rng: random.Random) -> Fields:
    channels, conv = _channels(rng)
    stride, dilation = rng.choice([1, 2, 2, 3, 5, 6, 8]), rng.choice([1, 1, 1, 2, 3])
    kernel, length = (
        rng.choice([1, 3, 4, 15, stride, 2 * stride]),
        rng.choice([rng.randint(9, 40), rng.randint(40, 900)]),
    )
    conv |= {"kind": "conv_transpose1d", "input": [rng.choice([1, 1, 2, 3]), length, channels], "kernel_size": kernel}
    conv |= {"stride": stride, "dilation": dilation, "output_padding": rng.randrange(max(stride, dilation))}
    conv["padding"] = rng.choice([0, max(kernel - stride, 0) // 2, _pair(rng, [0, 1, 2, 4])])
    conv |= _sometimes(rng, 0.2, padding_mode=["replicate"], crop=[[0, 1]])
    return conv | _sometimes(rng, 0.2, weight_norm=[True], weight_dtype=["float32"]) | _forms(rng)


def conv_transpose2d(rng: random.Random) -> Fields:
    (channels, conv), stride = _channels(rng), _pair(rng, [1, 2, 2, 2, 3])
    conv |= {"kind": "conv_transpose2d", "input": _image(rng, channels), "kernel_size": _pair(rng, [1, 2, 3, 4])}
    conv |= {"stride": stride, "dilation": _pair(rng, [1, 1, 1, 2]), "output_padding": list(map(rng.randrange, stride))}
    return conv | {"padding": _pair(rng, [0, 1, 1, 3]) + _pair(rng, [0, 1, 1, 3])} | _forms(rng)


def padded_conv(rng: random.Random) -> Fields:
    channels, conv = _channels(rng)
    conv |= {"kind": "conv2d", "input": _image(rng, channels), "kernel_size": _pair(rng, [1, 2, 3, 3, 7])}
    conv |= {"stride": _pair(rng, [1, 1, 2]), "padding": _pair(rng, [0, 1, 1, 3, 6]) + _pair(rng, [0, 1, 1, 3, 6])}
    return conv | {"padding_mode": rng.choice(MODES[2:])} | _forms(rng)


def pool(rng: random.Random, kind: str = "") -> Fields:
    kernel = _pair(rng, [1, 2, 2, 3, 3, 5, 7])
    fields = {"kind": kind or rng.choice(["max_pool2d", "avg_pool2d"]), "input": _image(rng), "kernel_size": kernel}
    fields |= {
        "padding": [rng.randint(0, size // 2) for size in kernel for _ in range(2)],
        "ceil_mode": rng.random() < 0.5,
    }
    fields |= _sometimes(rng, 0.7, stride=[_pair(rng, [1, 2, 2, 3])])
    if fields["kind"] == "avg_pool2d":
        fields["count_include_pad"] = rng.random() < 0.5
    elif max(kernel) < 5:
        fields["dilation"] = _pair(rng, [1, 1, 2, 3])
    return fields | _forms(rng)


def adaptive_pool(rng: random.Random, kind: str = "") -> Fields:
    shape = _image(rng)
    size = [rng.choice([1, *(size for size in range(1, length) if length % size == 0)]) for length in shape[1:3]]
    kind = kind or rng.choice(["adaptive_max_pool2d", "adaptive_avg_pool2d"])
    return {"kind": kind, "input": shape, "output_size": size} | _forms(rng)


def bilinear(rng: random.Random) -> Fields:
    fields = {"kind": "upsample", "input": _image(rng), "mode": "bilinear", "scale_factor": _pair(rng, [1, 2, 2, 3, 4])}
    return fields | {"align_corners": rng.random() < 0.5} | _forms(rng)


def batch_norm(rng: random.Random) -> Fields:
    fields = {"kind": "batch_norm", "input": _image(rng), "eps": rng.choice([1e-5, 0.5]), "affine": rng.random() < 0.7}
    return fields | _sometimes(rng, 0.3, activation=["relu"]) | _forms(rng)


def snake(rng: random.Random) -> Fields:
    fields = {"kind": "snake", "input": [rng.choice([1, 2]), rng.randint(5, 200), rng.choice([3, 32, 40])]}
    return fields | {"beta": rng.random() < 0.5, "logscale": rng.random() < 0.5} | _forms(rng)


def network(rng: random.Random) -> Fields:
    """Layers meet the shards and the padding that those before them have left."""

    def pad() -> str:
        amounts = ", ".join(map(str, _pair(rng, [0, 1, 2])))
        return f"x = pad(x, {rng.choice(['height', 'width'])}, {amounts}, mode={mode})"

    mode, stride = rng.choice(MODES), rng.choice([1, 2])
    layers = {
        "net.0": {"kind": "conv2d", "out_channels": rng.choice([8, 40]), "kernel_size": 3, "bias": rng.random() < 0.5},
        "net.1": {"kind": "batch_norm", "eps": 0.5},
        "net.2": {"kind": rng.choice(["max_pool2d", "avg_pool2d"]), "kernel_size": 3, "stride": stride, "padding": 1},
        "net.3": {"kind": "conv_transpose2d", "out_channels": 12, "kernel_size": 4, "stride": 2, "padding": 1},
        "net.4": {"kind": "batch_norm", "affine": False},
    }
    upsample = f"x = upsample(x, 2, mode={rng.choice(['bilinear', 'bilinear_aligned'])})"
    parts = [[pad(), pad(), "x = net.1(net.0(x))"], ["x = net.2(x)"], ["x = net.4(net.3(x))"], [pad()], [upsample]]
    forward = "\n".join(line for part in rng.sample(parts, len(parts)) for line in part)
    return {"kind": "graph", "inputs": {"x": _image(rng)}, "layers": layers, "forward": f"{forward}\nreturn x"}


DRAWS: dict[str, tuple[Draw, ...]] = {
    "conv1d": (conv1d, conv_transpose1d),
    "images": (pool, conv_transpose2d, padded_conv, bilinear, pool, adaptive_pool, batch_norm, snake, network),
}


def drawn(layers: str, seed: int, system: str) -> tuple[Fields, Fields]:
    rng = random.Random(f"{layers} {seed}")
    module = DRAWS[layers][seed % len(DRAWS[layers])](rng)
    return module, random_mesh(rng, module, system)


def check(module: Fields, mesh: Fields, on_simulator: bool = False) -> tuple[list[str], float]:
    """What failed, and the largest error."""
    quieten_ttnn()
    from shardwright.testing import mock_mesh, simulated_mesh
    from shardwright.verify.check import check_module
    from shardwright.verify.packages import import_plan

    document = json.dumps({"version": 1, "name": "sweep", "meshes": {"mesh": mesh}, "modules": {"Layer": module}})
    try:
        plan = plan_manifest(parse_manifest(document))
    except ShardwrightError as error:
        return [f"refused: {error} in {document}"], 0.0
    with (simulated_mesh if on_simulator else mock_mesh)(mesh["system"], mesh["shape"]) as device:
        results = check_module(import_plan(plan).Layer, plan.meshes[0], device)
    failures = [f"{result} in {document}" for result in results if not result.passed]
    (planned,) = plan.meshes[0].modules
    for result, case in zip(results, planned.cases, strict=True):
        if result.passed and not on_simulator:
            failures += (
                f"{excess} in {document}" for excess in _beyond_plan(result, case, planned.peak_dram_bytes(case))
            )
    return failures, max(result.error or 0.0 for result in results)


def _beyond_plan(result: CaseResult, case: LayerPlan, dram_bytes: int) -> Iterator[str]:
    for what, used, planned in (
        ("programs", result.programs, case.programs),
        ("bytes of L1", result.peak_l1_bytes, case.peaks.l1_bytes),
        ("bytes of DRAM", result.peak_dram_bytes, dram_bytes),
    ):
        if used and used > planned:
            yield f"{used:,} {what}, where {planned:,} are planned,"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", choices=DRAWS, default="conv1d")
    parser.add_argument("--system", choices=SYSTEMS, default="t3k")
    parser.add_argument("--count", type=int, default=250)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--simulator", action="store_true")
    options, failed, errors = parser.parse_args(), 0, dict[str, float]()
    for seed in range(options.first_seed, options.first_seed + options.count):
        module, mesh = drawn(options.layers, seed, options.system)
        failures, error = check(module, mesh, options.simulator)
        for failure in failures:
            print(f"seed {seed}: {failure}", flush=True)
        failed += bool(failures)
        errors[module["kind"]] = max(errors.get(module["kind"], 0.0), error)
    print(f"{options.system}: {failed} of {options.count} failed")
    print("largest errors:", ", ".join(f"{kind} {error:.2%}" for kind, error in errors.items()))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
