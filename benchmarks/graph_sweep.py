"""Random graphs on random meshes of the mock, against torch without rounding.

python benchmarks/graph_sweep.py [--count 300] [--first-seed 0] [--seeds 3 17]
"""

import argparse
import random
import sys
from pathlib import Path

from shardwright.testing import mock_mesh
from shardwright.verify.check import check_module
from shardwright.verify.packages import import_plan
from shardwright.verify.results import CaseResult

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from random_graphs import random_graph, random_mesh
from support import plan_of

TOLERANCE = 1e-4


def drawn(seed: int) -> tuple[dict, dict]:
    rng = random.Random(seed)
    module = random_graph(rng)
    return module, random_mesh(rng, module)


def checked(module: dict, mesh: dict) -> tuple[CaseResult, int]:
    """With the programs that were planned."""
    plan = plan_of(module, mesh)
    with mock_mesh("t3k", mesh["shape"], rounding=False) as device:
        (result,) = check_module(import_plan(plan).Layer, plan.meshes[0], device, tolerance=TOLERANCE)
    return result, plan.meshes[0].modules[0].cases[0].programs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, and no others")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first_seed, options.first_seed + options.count)
    errors, miscounted = [], 0
    for seed in seeds:
        module, mesh = drawn(seed)
        result, programs = checked(module, mesh)
        if result.passed:
            errors.append(result.error)
            miscounted += result.programs != programs
        else:
            print(
                f"seed {seed}: {result.failure}", mesh, module["inputs"], module["layers"], module["forward"], sep="\n"
            )
    print(f"{len(seeds) - len(errors)} of {len(seeds)} failed. The largest error is {max(errors, default=0):.1e}.")
    print(f"{miscounted} ran another number of programs than was planned.")
    return int(len(errors) < len(seeds))


if __name__ == "__main__":
    sys.exit(main())
