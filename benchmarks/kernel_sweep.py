"""Random modules on real kernels: small ones on the simulator, or with --compile wide ones on odd meshes.

python benchmarks/kernel_sweep.py MACHINE [--compile | --graphs] [--count 100] [--first-seed 0] [--seeds 3 17]
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shardwright.verify.command import verify

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from real_kernels.random_modules import (
    MACHINES,
    ODD_MESHES,
    Drawn,
    small_embedding,
    small_graph,
    small_language_model,
    small_module,
    small_overlap,
    wide_module,
)

CASES_PER_PROCESS = 12


def outcomes(
    machine: str, seeds: Sequence[int], draw: Callable[[str, int], Drawn], only_compile: bool
) -> Iterator[dict[str, Any]]:
    drawn = {f"seed_{seed}": draw(machine, seed) for seed in seeds}
    with tempfile.TemporaryDirectory() as folder:
        for name, case in drawn.items():
            manifest = {"version": 1, "name": name, "meshes": {"mesh": case.mesh}, "modules": {"Layer": case.module}}
            Path(folder, f"{name}.yaml").write_text(json.dumps(manifest))
        level: dict[str, Any] = {"compile_kernels": True, "fit_only": True} if only_compile else {"simulator": True}
        report = verify([folder], **level)
    for name, case in drawn.items():
        for result in report.results[name]:
            yield {"machine": machine, "seed": name, **asdict(result), "fields": case.module, "on": case.mesh}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", choices=[*MACHINES, *ODD_MESHES])
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--graphs", action="store_true", help="random graphs, and not the other kinds")
    parser.add_argument("--embeddings", action="store_true", help="random embeddings, and not the other kinds")
    parser.add_argument("--language", action="store_true", help="random language models, and not the other kinds")
    parser.add_argument(
        "--overlap", action="store_true", help="layers whose ops overlap their collectives, on two or eight"
    )
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, and no others")
    parser.add_argument("--log", type=Path, help="append a line of JSON for each case")
    options = parser.parse_args()
    if options.machine in ODD_MESHES and not options.compile:
        parser.error(f"{options.machine} is for --compile")
    seeds = options.seeds or range(options.first_seed, options.first_seed + options.count)
    draw = wide_module if options.compile else small_graph if options.graphs else small_module
    draw = small_embedding if options.embeddings else draw
    draw = small_language_model if options.language else draw
    draw = small_overlap if options.overlap else draw

    errors, cases, failed, lacking = defaultdict(list), 0, 0, 0
    for start in range(0, len(seeds), CASES_PER_PROCESS):
        for outcome in outcomes(options.machine, seeds[start : start + CASES_PER_PROCESS], draw, options.compile):
            cases += 1
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(outcome), file=log)
            if outcome["failure"]:
                failed, lacking = failed + 1, lacking + outcome["simulator_lacks"]
                print(outcome["seed"], outcome["fields"], outcome["on"], outcome["failure"], sep="\n  ", flush=True)
            elif outcome["error"] is not None:
                is_coarse = "bfloat8_b" in json.dumps(outcome["fields"])
                errors[outcome["fields"]["kind"] + (" with bfloat8_b" if is_coarse else "")].append(outcome["error"])
    for kind, values in sorted(errors.items()):
        print(f"{kind}: {len(values)} passed, with errors up to {max(values):.2%}")
    print(f"{failed} of {cases} cases failed, {lacking} of them on something that the simulator does not implement")
    return int(failed > lacking)


if __name__ == "__main__":
    sys.exit(main())
