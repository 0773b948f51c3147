"""Random 3-D convolutions, with their values, their programs and their memory against the plan's.

python benchmarks/conv3d_sweep.py [--count 250]                  # on the mock, on parts of a T3K
python benchmarks/conv3d_sweep.py --large --system p150x8        # real sizes, without values
python benchmarks/conv3d_sweep.py --simulator --system n300      # on real kernels
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardwright.errors import ShardwrightError
from shardwright.steps.records import LayerPlan
from shardwright.target.hardware import SYSTEMS
from shardwright.verify.budget import simulation_seconds
from shardwright.verify.command import verify
from shardwright.verify.results import CaseResult

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from conv3d_cases import random_conv3d, random_mesh
from support import module_plan

SHAPES = ((1, 1), (1, 2), (1, 3), (1, 4), (1, 8), (2, 2), (2, 4), (2, 4))
MOST_SIMULATED_SECONDS, MOST_SIMULATED_PROGRAMS = 8, 12
CASES_PER_PROCESS = 50

Case = tuple[dict[str, Any], dict[str, Any], LayerPlan]


def drawn(seed: int, options: argparse.Namespace) -> Case:
    """For the simulator, it draws until a case is quick."""
    rng, system = random.Random(seed), SYSTEMS[options.system]
    shapes = system.shapes[:1] if options.simulator else [shape for shape in SHAPES if system.can_open(shape)]
    while True:
        conv, mesh = random_conv3d(rng, large=options.large), random_mesh(rng, options.system, shapes)
        plan = module_plan(conv, mesh).cases[0]
        seconds = simulation_seconds(plan, mesh["shape"][0] * mesh["shape"][1])
        if not options.simulator or (seconds <= MOST_SIMULATED_SECONDS and plan.programs <= MOST_SIMULATED_PROGRAMS):
            return conv, mesh, plan


def results(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[CaseResult]:
    with tempfile.TemporaryDirectory() as folder:
        for index, (conv, mesh, _) in enumerate(cases):
            manifest = {"version": 1, "name": f"case_{index}", "meshes": {"mesh": mesh}, "modules": {"Layer": conv}}
            Path(folder, f"case_{index}.yaml").write_text(json.dumps(manifest))
        report = verify([folder], simulator=options.simulator, fit_only=options.large)
    return (report.results[f"case_{index}"][0] for index in range(len(cases)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=250)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, and no others")
    parser.add_argument("--system", choices=SYSTEMS, default="t3k")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--simulator", action="store_true")
    options = parser.parse_args()

    cases: dict[int, Case] = {}
    refused = failed = 0
    for seed in options.seeds or range(options.first_seed, options.first_seed + options.count):
        try:
            cases[seed] = drawn(seed, options)
        except ShardwrightError as error:
            refused += 1
            print(f"seed {seed} is refused by the planner: {error}", flush=True)
    seeds, errors = list(cases), [0.0]
    for start in range(0, len(seeds), CASES_PER_PROCESS):
        batch = seeds[start : start + CASES_PER_PROCESS]
        for seed, result in zip(batch, results([cases[seed] for seed in batch], options), strict=True):
            conv, mesh, plan = cases[seed]
            fault = result.failure
            if (result.peak_l1_bytes or 0) > plan.peaks.l1_bytes and plan.peaks.l1_bytes > 256 * 1024:
                fault = fault or f"it takes {result.peak_l1_bytes} bytes of L1, and the plan says {plan.peaks.l1_bytes}"
            if fault:
                failed += 1
                print(f"seed {seed}: {conv}\n  {mesh}\n  {fault}", flush=True)
            elif result.error and conv.get("dtype") != "bfloat8_b" and "compute" not in conv:
                errors.append(result.error)
    print(f"{len(cases) - failed} passed, {failed} failed, and the planner refused {refused}")
    print(f"largest relative error, at the default precision: {max(errors):.2%}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
