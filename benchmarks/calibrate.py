"""Fits the estimate's constants to published device times, and judges it on shapes that the fit did not see.

    python benchmarks/calibrate.py [--write] [--by source] [--misses]
    python benchmarks/calibrate.py --judge other_times.csv

Shapes are dealt into five folds, and each fold is predicted from a fit to the other four.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from math import log, log1p
from pathlib import Path
from statistics import median
from zlib import crc32

from published_times import PUBLISHED, WHOLE_MODELS, Row, read_table
from shardwright.target.costs.rates import FITTED, FITTED_FILE, Rates

FOLDS = 5
LONG_SECONDS = 200e-6
NEAR, LEAST_NEAR_SHARE, MEDIAN_NEAR = 0.25, 0.75, 0.20
SHORT_WEIGHT = 0.25  # short kernels matter little to a model's time, but they alone show what a start costs
OUTLIER = 0.15  # the loss flattens beyond this error, so that one odd row cannot move a constant
STEPS = [1 + 0.3 * 0.88**index for index in range(30)]
OF_EACH_ARCHITECTURE = (
    *("dram_share", "operand_cycles", "feed_bytes_per_cycle", "softmax_cycles", "group_norm_cycles"),
    *("gather_share", "scatter_share"),
)
# Orders of magnitude only, so that a fit knows nothing of the rows that are held out of it.
START = Rates(
    dram_share=0.7,
    operand_cycles=16,
    feed_bytes_per_cycle=16,
    softmax_cycles=64,
    group_norm_cycles=4000,
    gather_share=0.8,
    scatter_share=0.8,
    overlap=4,
    start_cycles=2000,
    stream_start_cycles=2000,
    tile_cycles=500,
    sharded_tile_cycles=100,
    row_cycles=100,
    row_norm_cycles=1000,
    group_cycles=500,
    group_exchange_cycles=500,
    patch_cycles=64,
    window_cycles=100,
    older_conv3d_factor=1,
    pair_share=0.8,
    collective_start_cycles=10000,
)

Fit = dict[str, Rates]


@contextmanager
def using(fit: Mapping[str, Rates]) -> Iterator[None]:
    before = dict(FITTED)
    FITTED.update(fit)
    try:
        yield
    finally:
        FITTED.update(before)


def ratios(rows: Sequence[Row], fit: Fit) -> list[float]:
    """The estimate over the published time."""
    with using(fit):
        return [row.estimate().seconds / row.seconds for row in rows]


def loss(rows: Sequence[Row], fit: Fit) -> float:
    weights = (1 if row.seconds > LONG_SECONDS else SHORT_WEIGHT for row in rows)
    return sum(w * log1p((log(ratio) / OUTLIER) ** 2) for w, ratio in zip(weights, ratios(rows, fit), strict=True))


def scaled(fit: Fit, name: str, archs: Sequence[str], factor: float) -> Fit:
    return fit | {arch: replace(fit[arch], **{name: getattr(fit[arch], name) * factor}) for arch in archs}


def fitted(rows: Sequence[Row]) -> Fit:
    """Coordinate descent. Constants take one step each in turn, so that none runs ahead to make up for the others."""
    fit = dict.fromkeys(FITTED, START)
    at_start, constants = ratios(rows, fit), []
    for name in asdict(START):
        for archs in [[arch] for arch in fit] if name in OF_EACH_ARCHITECTURE else [list(fit)]:
            moved = zip(rows, at_start, ratios(rows, scaled(fit, name, archs, 3)), strict=True)
            constants.append((name, archs, [row for row, before, after in moved if before != after]))
    for step in STEPS:
        for name, archs, affected in constants:
            options = (scaled(fit, name, archs, factor) for factor in (1, step, 1 / step))
            fit = min(options, key=partial(loss, affected))
    return fit


def held_out(rows: Sequence[Row], by: str) -> dict[Row, float]:
    def fold(row: Row) -> int | str:
        return row.source if by == "source" else crc32(row.shape.encode()) % FOLDS

    found: dict[Row, float] = {}
    for key in dict.fromkeys(fold(row) for row in rows if row.seconds > LONG_SECONDS):
        unseen = [row for row in rows if fold(row) == key]
        found |= zip(unseen, ratios(unseen, fitted([row for row in rows if fold(row) != key])), strict=True)
    return found


def report(found: Mapping[Row, float]) -> bool:
    """Prints a table of the rows above 200 µs, and says whether they meet the targets."""
    long = {row: ratio for row, ratio in found.items() if row.seconds > LONG_SECONDS}
    families = {family: [r for row, r in long.items() if row.family == family] for family in {r.family for r in long}}
    print(f"{'the estimate over the published time':38}{'rows':>5}{'median':>8}{'least':>7}{'most':>6}  within 25%")
    for name, values in [*sorted(families.items()), ("all above 200 µs", [*long.values()]), ("all", [*found.values()])]:
        if values:
            figures = f"{len(values):5}{median(values):8.2f}{min(values):7.2f}{max(values):6.2f}"
            print(f"{name:38}{figures}{near_share(values):12.0%}")
    if not long:
        print("No time is above 200 µs, and the targets are for those.")
        return False
    medians_hold = all(abs(median(values) - 1) <= MEDIAN_NEAR for values in families.values())
    return medians_hold and near_share([*long.values()]) >= LEAST_NEAR_SHARE


def near_share(values: Sequence[float]) -> float:
    return sum(abs(ratio - 1) <= NEAR for ratio in values) / len(values)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--write", action="store_true", help="fit to all rows, and store the constants")
    parser.add_argument("--by", choices=("shape", "source"), default="shape", help="what is held out together")
    either.add_argument("--judge", type=Path, help="judge the stored constants on this file, and fit nothing")
    parser.add_argument("--misses", action="store_true", help="list the long rows that are more than 25%% off")
    options = parser.parse_args(arguments)
    path = options.judge or PUBLISHED
    try:
        everything, faults = read_table(path)
    except (OSError, csv.Error) as error:
        parser.error(f"cannot read {path}: {error}")
    for fault in faults:
        print(fault, file=sys.stderr)
    rows = [row for row in everything if row.op not in WHOLE_MODELS]
    if not rows or (faults and not options.judge):
        parser.error(f"{path} has {'bad rows' if faults else 'no times of ops'}")
    print(f"{len(rows)} times of ops. {len(everything) - len(rows)} times of whole models are left out.")
    if options.write:
        FITTED.update(fitted(rows))
        rounded = {arch: {k: float(f"{v:.3g}") for k, v in asdict(rates).items()} for arch, rates in FITTED.items()}
        FITTED_FILE.write_text(json.dumps(rounded, indent=2) + "\n")
    sees_all = options.judge or options.write
    found = dict(zip(rows, ratios(rows, FITTED), strict=True)) if sees_all else held_out(rows, options.by)
    for row, ratio in found.items() if options.misses else ():
        if row.seconds > LONG_SECONDS and abs(ratio - 1) > NEAR:
            print(f"{ratio:5.2f} {row.seconds * 1e6:8.0f} µs {row.estimate().bound:10} {row.shape[:200]}")
    meets_targets = report(found)
    if faults:
        print(f"Bad rows that are left out: {len(faults)}.")
    return 2 if faults else int(not meets_targets)


if __name__ == "__main__":
    sys.exit(main())
