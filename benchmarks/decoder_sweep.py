"""Runs decoders on the mock, and holds each plan against what ttnn did.

    python benchmarks/decoder_sweep.py sizes            SD3.5's decoder at many sizes, on all nine systems
    python benchmarks/decoder_sweep.py random [--count 20] [--seed 0]     so many for each of four systems

It fails if ttnn refuses a plan, or if predicted peak DRAM is below the measured peak or over 10% above it.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.passes.plan import roles_text
from shardwright.passes.planner import plan_manifest
from shardwright.target.hardware import SYSTEMS

Trial = tuple[dict[str, Any], dict[str, Any]]  # a mesh and a decoder

RANDOM_SYSTEMS = ("t3k", "p150x8", "galaxy", "bh_galaxy")
MOST_EXCESS = 1.10


def sd35(*sizes: tuple[int, int]) -> dict[str, Any]:
    latents = [[1, height // 8, width // 8, 16] for height, width in sizes]
    return {"input": latents, "block_out_channels": [128, 256, 512, 512], "layers_per_block": 2}


def sizes(system: str) -> Iterator[Trial]:
    yield {}, sd35((1024, 1024))
    if system == "t3k":
        for shape in ([1, 4], [2, 4]):
            yield {"shape": shape}, sd35(*((side, side) for side in (512, 1024, 1280, 2048)), (720, 1280), (1000, 744))
    if system in ("galaxy", "bh_galaxy"):
        yield {}, sd35((4096, 4096))


def random_trial(system: str, seed: int, index: int, most_side: int = 160) -> Trial:
    rng = random.Random(f"{system} {seed} {index}")
    shapes = [(rows, columns) for rows in (1, 2, 4) for columns in (1, 2, 4, 8)]
    mesh: dict[str, Any] = {
        "shape": rng.choice([shape for shape in shapes if SYSTEMS[system].can_open(shape) and shape != (4, 1)]),
        "l1_reserve": rng.choice([0, 16384, 16384, 200_000]),
        "sync": rng.choice(["barrier", "barrier", "buffer", "host"]),
    }
    if rng.random() < 0.7:
        first, second = (rng.choice(["height", "width", "tensor", "batch"]) for _ in range(2))
        mesh["parallel"] = {first: [0, 1]} if first == second else {first: 0, second: 1}
    groups, latent = rng.choice([4, 8, 16, 32, 32]), rng.choice([3, 4, 16, 32])
    widths = sorted(groups * rng.choice([1, 2, 3, 4, 6, 8, 12, 16]) for _ in range(rng.randint(1, 4)))

    def side() -> int:
        return rng.choice([rng.randint(3, most_side), 32 * rng.randint(1, max(most_side // 32, 1))])

    return mesh, {
        "input": [[rng.choice([1, 1, 1, 2, 3]), side(), side(), latent] for _ in range(rng.choice([1, 1, 2]))],
        "block_out_channels": widths,
        "layers_per_block": rng.randint(1, 2),
        "norm_num_groups": groups,
        "out_channels": rng.choice([1, 3, 3, 4]),
        "post_quant_conv": rng.random() < 0.3,
        "mid_block_add_attention": rng.random() < 0.8,
        "dtype": rng.choice(["bfloat16"] * 6 + ["float32", "bfloat8_b"]),
        "weight_dtype": rng.choice(["bfloat16"] * 6 + ["float32", "bfloat8_b"]),
    }


def faults(system: str, mesh: dict[str, Any], decoder: dict[str, Any]) -> list[str]:
    """Prints a line for each input shape."""
    quieten_ttnn()
    from shardwright.verify.check import check_module
    from shardwright.verify.devices import open_mesh
    from shardwright.verify.packages import import_plan

    modules = {"Decoder": {"kind": "vae_decoder", **decoder}}
    document = {"version": 1, "name": "sweep", "meshes": {"mesh": {"system": system, **mesh}}, "modules": modules}
    try:
        plan = plan_manifest(parse_manifest(json.dumps(document)))
    except ShardwrightError as error:
        print(f"{system}: refused when planning: {error}", flush=True)
        return []
    (planned,) = plan.meshes
    (module,) = planned.modules
    with open_mesh(planned.mesh, values=False) as device:
        results = check_module(import_plan(plan).Decoder, planned, device)
    found = []
    for case, result in zip(module.cases, results, strict=True):
        # Measuring empties the program cache, and so frees what the other shapes' programs held.
        emptied = module.layer.program_memory.difference(*(layer.program_memory for _, layer in case.walk()))
        predicted = module.peak_dram_bytes(case) - sum(held.dram_bytes for held in emptied)
        ratio = predicted / (result.peak_dram_bytes or 1)
        fault = result.failure or (None if 1 <= ratio <= MOST_EXCESS else f"DRAM is predicted at {ratio:.4f} times")
        outcome = f"FAULT: {fault}" if fault else f"{result.programs} programs, DRAM predicted at {ratio:.3f} times"
        print(system, planned.mesh.shape, roles_text(planned.roles), result.input_text, outcome, flush=True)
        found += [f"{fault} in {json.dumps(document)}"] if fault else []
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep", choices=["sizes", "random"])
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--system", choices=list(SYSTEMS), help="only this one, in this process")
    options = parser.parse_args()
    if not (system := options.system):  # one process mocks one system
        systems = SYSTEMS if options.sweep == "sizes" else RANDOM_SYSTEMS
        return max([abs(subprocess.call([sys.executable, *sys.argv, "--system", name])) for name in systems])
    randoms = (random_trial(system, options.seed, index) for index in range(options.count))
    found = [
        fault for trial in (sizes(system) if options.sweep == "sizes" else randoms) for fault in faults(system, *trial)
    ]
    print(*found, f"{system}: {len(found)} faults", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
