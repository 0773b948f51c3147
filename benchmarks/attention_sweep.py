"""Runs random attention, MLP and linear layers on the mock, and lists those that fail.

python benchmarks/attention_sweep.py --count 300                  # values, unrounded, within 1e-4 of torch
python benchmarks/attention_sweep.py --count 300 --rounding       # values in bfloat16, within each kind's tolerance
python benchmarks/attention_sweep.py --fit --system p150x8        # real sizes and scarce L1, without values
"""

import argparse
import random
import sys
from pathlib import Path

from shardwright.errors import ShardwrightError
from shardwright.target.hardware import SYSTEMS

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from transformer_cases import T3K_PARTS, checked, faults, random_layer, random_mesh

L1_RESERVES = (0, 0, 400_000, 800_000, 1_050_000, 1_200_000)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--system", choices=SYSTEMS, default="t3k")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--rounding", action="store_true")
    options = parser.parse_args()
    system = SYSTEMS[options.system]
    shapes = [shape for shape in (*T3K_PARTS, *system.shapes) if system.can_open(shape)]

    failed = refused = 0
    errors, dram_ratios = [0.0], [1.0]
    for seed in range(options.first_seed, options.first_seed + options.count):
        rng = random.Random(seed)
        mesh = random_mesh(rng, system.name, shapes)
        layer = random_layer(rng, mesh, large=options.fit)
        if options.fit:
            mesh["l1_reserve"] = rng.choice(L1_RESERVES)
        if options.rounding:
            layer |= {"dtype": "bfloat16", "weight_dtype": "bfloat16"}
        try:
            plan, results = checked(layer, mesh, rounding=options.rounding, values=not options.fit)
        except ShardwrightError:
            refused += 1
            continue
        errors += [result.error for result in results if result.error]
        dram_ratios += [plan.peak_dram_bytes(plan.cases[0]) / r.peak_dram_bytes for r in results if r.peak_dram_bytes]
        if found := faults(plan, results):
            failed += 1
            print(f"seed {seed}: {'; '.join(found)}\n  {layer}\n  {mesh}", flush=True)
    print(f"{options.count} layers on a mock {system.name}: {failed} failed, and the planner refused {refused}.")
    print(f"Planned peak DRAM is at most {max(dram_ratios):.3f} times the measured.")
    if not options.fit:
        print(f"The largest relative error is {max(errors):.2g}.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
