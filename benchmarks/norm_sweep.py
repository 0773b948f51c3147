"""Runs random norms on the mock, and lists those that fail.

python benchmarks/norm_sweep.py --count 300                         # values, programs, bytes and DRAM
python benchmarks/norm_sweep.py --fit --system p150x8               # real sizes and scarce L1, without values
python benchmarks/norm_sweep.py --fit --tight                       # each with just the L1 that its plan claims
"""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path

from shardwright.errors import ShardwrightError
from shardwright.target.hardware import SYSTEMS

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from norm_cases import forms_of, random_case, run, tightened

L1_RESERVES = (0, 0, 400_000, 800_000, 1_110_000, 1_200_000)
SHAPES = ((1, 1), (1, 2), (1, 4), (1, 8), (2, 2), (2, 4), (4, 8))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--system", choices=SYSTEMS, default="t3k")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--tight", action="store_true")
    options = parser.parse_args()

    shapes = [shape for shape in SHAPES if SYSTEMS[options.system].can_open(shape)]
    outcomes: Counter[str] = Counter()
    worst = 0.0
    for seed in range(options.first_seed, options.first_seed + options.count):
        rng = random.Random(seed)
        mesh = {"system": options.system, "shape": rng.choice(shapes), "l1_reserve": rng.choice(L1_RESERVES)}
        case = random_case(rng, mesh, large=options.fit)
        try:
            case = tightened(case) if options.tight else case
            forms = forms_of(case.plan())
        except ShardwrightError:
            outcomes["refused by the planner"] += 1
            continue
        try:
            error = run(case, values=not options.fit)
        except Exception as fault:  # a sweep reports every failure, and goes on
            outcomes["failed"] += 1
            message = " ".join(repr(fault.__cause__ or fault).split("backtrace")[0].split())
            print(f"seed {seed}: {case} {forms}: {message[-400:]}", flush=True)
        else:
            outcomes[f"{case.module['kind']} {forms[0]}"] += 1
            worst = max(worst, 0 if case.module.get("dtype") == "bfloat8_b" else error)
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:5} {outcome}")
    if not options.fit:
        print(f"largest relative error, bfloat8_b aside: {worst:.2%}")
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
