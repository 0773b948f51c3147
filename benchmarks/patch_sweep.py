"""Random patch-parallel convs, and chains of image layers, with all that `verify` checks.

python benchmarks/patch_sweep.py [--system t3k] [--count 200] [--first-seed 0]
"""

import argparse
import json
import random
import sys
from typing import Any

from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.passes.planner import plan_manifest
from shardwright.target.hardware import SYSTEMS

Fields = dict[str, Any]


def random_mesh(rng: random.Random, system: str) -> Fields:
    shapes = [(1, 2), (1, 4), (1, 8), (2, 2), (2, 4), (2, 4), (4, 8)]
    first, second = rng.choice(["height", "width", "tensor", "batch", "time"]), rng.choice(["height", "width"])
    return {
        "system": system,
        "shape": rng.choice([shape for shape in shapes if SYSTEMS[system].can_open(shape)]),
        "parallel": {first: [0, 1]} if first == second else {first: 0, second: 1},
        "sync": rng.choice(["barrier", "buffer", "host"]),
    }


def random_conv(rng: random.Random) -> Fields:
    groups = rng.choice([1, 1, 1, 2, 4])
    size = (rng.randint(13, 40), rng.randint(13, 64))
    placements = {side: rng.choice(["replicated", "sharded"]) for side in ("input_placement", "output_placement")}
    return {
        "kind": "conv2d",
        "input": [rng.choice([1, 1, 2, 3]), *size, groups * rng.choice([1, 3, 16, 40])],
        "out_channels": groups * rng.choice([1, 3, 8, 48]),
        "groups": groups,
        "kernel_size": [rng.choice([1, 2, 3, 3, 5]) for _ in range(2)],
        "stride": [rng.choice([1, 1, 2, 3]) for _ in range(2)],
        "dilation": [rng.choice([1, 1, 2, 3]) for _ in range(2)],
        "padding": [rng.choice([0, 1, 1, 2, 4]) for _ in range(4)],
        "padding_mode": rng.choice(["zeros", "replicate"]),
        "bias": rng.random() < 0.8,
        "split": rng.choice(["auto", "in", "out"]),
        "activation": rng.choice([None, None, "silu", "sigmoid"]),
        **{side: placement for side, placement in placements.items() if rng.random() < 0.4},
    }


def random_chain(rng: random.Random) -> Fields:
    def conv() -> Fields:
        kernel = rng.choice([1, 3, 3, 5])
        settings = {"out_channels": rng.choice([8, 24, 32, 64]), "kernel_size": kernel, "padding": kernel // 2}
        settings |= {"stride": rng.choice([1, 1, 2]), "groups": rng.choice([1, 1, 4])}
        modes = {"padding_mode": rng.choice(["zeros", "replicate"]), "split": rng.choice(["auto", "in", "out", "none"])}
        return {"kind": "conv2d", **settings, **modes}

    def layer() -> Fields:
        dim = rng.choice(["time", "height", "width"])
        choice: Fields = rng.choice(
            [
                *(conv() for _ in range(5)),
                {"kind": "upsample", "scale_factor": [rng.randint(1, 2), rng.randint(1, 3)]},
                {"kind": "activation", "function": rng.choice(["silu", "sigmoid", "gelu"])},
                {"kind": "group_norm", "groups": rng.choice([1, 4, 8])},
                {"kind": "rms_norm", "eps": 1e-5},
                {"kind": "layer_norm"},
                {"kind": "linear", "out_features": rng.choice([8, 40, 128])},
                {"kind": "halo", "dim": dim, "left": rng.randint(0, 2), "right": rng.randint(0, 2)},
                {"kind": "reshard", "dim": dim, "length": rng.randint(2, 12)},
            ]
        )
        odd = {"dtype": "float32", "output_placement": "replicated", "input_placement": "sharded"}
        odd |= {"output_layout": "row_major"}
        return {**choice, **{field: value for field, value in odd.items() if rng.random() < 0.08}}

    shapes = [[rng.randint(1, 3), rng.randint(2, 24), rng.randint(2, 40), 16] for _ in range(rng.choice([1, 1, 2]))]
    return {"kind": "sequential", "input": shapes, "layers": {f"l{n}": layer() for n in range(rng.randint(2, 5))}}


def failures(module: Fields, mesh: Fields) -> list[str]:
    quieten_ttnn()
    from shardwright.verify.check import check_module
    from shardwright.verify.devices import open_mesh
    from shardwright.verify.packages import import_plan

    document = json.dumps({"version": 1, "name": "sweep", "meshes": {"mesh": mesh}, "modules": {"Layer": module}})
    try:
        plan = plan_manifest(parse_manifest(document))
    except ShardwrightError as error:
        return [f"refused: {error} in {document}"]
    with open_mesh(plan.meshes[0].mesh) as device:
        results = check_module(import_plan(plan).Layer, plan.meshes[0], device)
    return [f"{result} in {document}" for result in results if not result.passed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--system", choices=[name for name in SYSTEMS if SYSTEMS[name].chips > 1], default="t3k")
    parser.add_argument("--count", type=int, default=200, help="half of them convs, and half chains")
    parser.add_argument("--first-seed", type=int, default=0)
    options, failed = parser.parse_args(), 0
    for seed in range(options.first_seed, options.first_seed + options.count):
        rng = random.Random(seed)
        found = failures((random_chain if seed % 2 else random_conv)(rng), random_mesh(rng, options.system))
        for failure in found:
            print(f"seed {seed}: {failure}", flush=True)
        failed += bool(found)
    print(f"{options.system}: {failed} of {options.count} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
