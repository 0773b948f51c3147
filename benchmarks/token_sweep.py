"""Random attention forms, embeddings and functions on random meshes of the mock, against torch without rounding.

python benchmarks/token_sweep.py [--count 150] [--first-seed 0] [--seeds 3 17]
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from token_cases import drawn
from transformer_cases import checked, faults

TOLERANCE = 1e-3  # an angle near 1,000 is rounded by 6e-5 in float32


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, and no others")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first_seed, options.first_seed + options.count)
    errors, underestimated = [], 0
    for seed in seeds:
        module, mesh = drawn(seed)
        plan, results = checked(module, mesh, tolerance=TOLERANCE)
        if found := faults(plan, results):
            print(f"seed {seed}: {'; '.join(found)}", mesh, module, sep="\n  ", flush=True)
        if all(result.passed for result in results):
            errors.append(max(result.error for result in results))
            underestimated += bool(found)
    print(f"{len(seeds) - len(errors)} of {len(seeds)} failed. The largest error is {max(errors, default=0):.1e}.")
    print(f"{underestimated} ran other programs or took more memory than was planned.")
    return int(len(errors) < len(seeds))


if __name__ == "__main__":
    sys.exit(main())
