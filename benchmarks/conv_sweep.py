"""Runs generated convolutions on ttnn's mock, and fails if ttnn refuses one or a plan's figures do not hold.

    python benchmarks/conv_sweep.py                    # everything, on Wormhole and Blackhole
    python benchmarks/conv_sweep.py --system n150 --part random --seed 7 --l1-reserve 400000 --grid 8 7

All figures are counts from the mock.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from conv_cases import (
    NAMED,
    WIDE_DEPTHWISE,
    Module,
    hand_table,
    random_conv,
    random_pins,
    random_streamed,
    random_unfolded,
)
from shardwright.target.hardware import SYSTEMS
from shardwright.testing import mock_mesh

TABLE_TARGETS = {"n150": 515, "p150": 974}  # slices in all, over the rows whose hand count runs
MOST_EXTRA_SLICES = 1.05


class Sweep:
    """Each part returns its summary, and adds what went wrong to `faults`."""

    def __init__(self, options: argparse.Namespace, system: str, device: Any) -> None:
        import conv_trial  # not before the mock is open, since it loads ttnn

        self.options, self.system, self.device, self.trials = options, system, device, conv_trial
        self.mesh = {"system": system, "shape": [1, 1], "l1_reserve": options.l1_reserve}
        self.mesh |= {"grid": options.grid} if options.grid else {}
        self.faults: list[str] = []
        self.dram_ratios: list[float] = []

    def run(self, name: str, module: Module, *, must_plan: bool = False) -> int | None:
        """The count of slices, or None if the planner refused."""
        outcome = self.trials.run(module, self.mesh, self.device)
        for fault in outcome.faults + ([f"no plan: {outcome.refusal}"] if outcome.refusal and must_plan else []):
            self.fail(f"{name}: {fault}\n    {json.dumps(module)}")
        if outcome.refusal:
            return None
        self.dram_ratios.append(outcome.dram_ratio)
        return outcome.slices

    def fail(self, fault: str) -> None:
        self.faults.append(fault)
        print(f"{self.system}: FAULT: {fault}", flush=True)

    def table(self) -> str:
        if self.system not in TABLE_TARGETS:
            return f"measured on {' and '.join(TABLE_TARGETS)} only"
        rows = ours = by_hand = 0
        for row, module in hand_table():
            result = row[f"{self.system}_hand_result"]
            slices = self.run(f"row {module['input']}", module, must_plan=result != "out_of_dram") or 0
            rows += slices > 0
            if result == "runs":
                ours, by_hand = ours + slices, by_hand + int(row["hand_slices"])
        if ours > TABLE_TARGETS[self.system] and not (self.options.l1_reserve or self.options.grid):
            self.fail(f"the hand table takes {ours} slices, above {TABLE_TARGETS[self.system]}")
        return f"{rows} rows run; {ours} slices where the hand count runs, against {by_hand} by hand"

    def named(self) -> str:
        return "; ".join(f"{name}: {self.run(name, module, must_plan=True)}" for name, module in NAMED.items())

    def depthwise(self) -> str:
        slices = self.run("8,192 channels", WIDE_DEPTHWISE, must_plan=True)
        return "runs without conv2d" if slices == 0 else f"slices: {slices}"

    def random(self) -> str:
        ran = ours = theirs = they_fail = 0
        for index, module in self._random_convs():
            chosen = self.trials.slices_by_ttnn(module, self.device)
            slices = self.run(f"conv {index}", module, must_plan=chosen is not None)
            ran += slices is not None
            they_fail += chosen is None
            if slices and chosen:
                ours, theirs = ours + slices, theirs + chosen
        if ours > theirs * MOST_EXTRA_SLICES:
            self.fail(f"{ours} slices are more than {MOST_EXTRA_SLICES} times ttnn's {theirs}")
        return (
            f"{ran} of {self.options.count} have a plan; ttnn's own choice fails on {they_fail}; "
            f"{ours} slices where both run, against ttnn's {theirs}"
        )

    def pins(self) -> str:
        pinned = ((index, conv | random_pins(self.options.seed, index)) for index, conv in self._random_convs())
        accepted = sum(self.run(f"pinned conv {index}", module) is not None for index, module in pinned)
        return f"{accepted} of {self.options.count} sets of pins are accepted"

    def streamed(self) -> str:
        seed, count, scale = self.options.seed, self.options.count, self.options.scale
        ran = sum(self.run(f"conv3d {i}", random_streamed(seed, i, scale=scale)) is not None for i in range(count))
        return f"{ran} of {count} have a plan"

    def unfolded(self) -> str:
        seed, count, scale = self.options.seed, self.options.count, self.options.scale
        ran = sum(self.run(f"unfolded {i}", random_unfolded(seed, i, scale=scale)) is not None for i in range(count))
        return f"{ran} of {count} have a plan"

    def _random_convs(self) -> Iterator[tuple[int, Module]]:
        for index in range(self.options.count):
            if index and index % 100 == 0:
                print(f"{self.system}: {index} of {self.options.count} done", file=sys.stderr)
            yield index, random_conv(self.options.seed, index, scale=self.options.scale)


PARTS: dict[str, Callable[[Sweep], str]] = {
    part.__name__: part
    for part in (Sweep.table, Sweep.named, Sweep.depthwise, Sweep.random, Sweep.pins, Sweep.streamed, Sweep.unfolded)
}


def sweep_system(options: argparse.Namespace, system: str) -> bool:
    with mock_mesh(system, (1, 1), l1_reserve=options.l1_reserve, grid=options.grid, wrappers=False) as device:
        sweep = Sweep(options, system, device)
        for part in options.part:
            print(f"{system}: {part}: {PARTS[part](sweep)}", flush=True)
    ratios = sweep.dram_ratios or [1]
    print(f"{system}: planned over measured peak DRAM: median {statistics.median(ratios):.3f}, most {max(ratios):.3f}")
    print(f"{system}: {len(sweep.faults)} faults")
    return not sweep.faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--system", choices=SYSTEMS, help="default: n150, then p150")
    parser.add_argument("--part", nargs="+", choices=PARTS, default=["table", "named", "depthwise", "random"])
    parser.add_argument("--count", type=int, default=1000, help="of random convs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="of the random images' sides")
    parser.add_argument("--l1-reserve", type=int, default=0, metavar="BYTES")
    parser.add_argument("--grid", type=int, nargs=2, metavar=("COLUMNS", "ROWS"))
    options = parser.parse_args()
    if options.system:
        return 0 if sweep_system(options, options.system) else 1
    # One process mocks one system.
    statuses = [subprocess.call([sys.executable, *sys.argv, "--system", system]) for system in TABLE_TARGETS]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
