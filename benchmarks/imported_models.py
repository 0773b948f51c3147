"""Imported models against their libraries: `imported_models.py small|split|trained|simulator|full|speed`.

It exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

CONFIGS = Path(__file__).with_name("configs")
SMALL = ("sd3", "sd3_medium", "flux", "sd15", "sdxl", "vae_encoder", "clip", "t5")
TRAINED = ("resnet50", "vit_base", "bert_base")
FULL = {"sd35_large": 2, "flux1_dev": 1, "sdxl": 2}  # each with its batch

Row = tuple[str, bool]  # what was measured, and whether it meets the target


def _against_library(build: Any, shapes: tuple[tuple[int, int], ...], name: str) -> Iterator[Row]:
    from importing.checks import example_of, worst_error

    example = example_of(*build())
    for shape in shapes:
        rounded, exact = (worst_error(example, shape=shape, rounding=rounding) for rounding in (True, False))
        yield (
            f"{name} on {shape[0]}x{shape[1]}: {rounded:.2%}, or {exact:.1e} unrounded",
            rounded < 0.05 and exact < 1e-3,
        )


def small(names: list[str]) -> Iterator[Row]:
    from importing import models

    for name in names or SMALL:
        yield from _against_library(getattr(models, name), ((1, 1), (1, 4), (2, 4)), name)


def split(names: list[str]) -> Iterator[Row]:
    """The same models with their roles pinned, since `auto` may run a small one whole on every chip."""
    from importing import models
    from importing.checks import example_of, manifest_text, split_by, worst_error

    for name in names or SMALL:
        example = example_of(*getattr(models, name)())
        text, is_of_pixels = manifest_text(example), name in ("sd15", "sdxl", "vae_encoder")
        along = "height" if is_of_pixels else "sequence"
        both = {"height": 0, "width": 1} if is_of_pixels else {"batch": 0, "tensor": 1}
        for shape, roles in (
            ((1, 4), {"tensor": 1}),
            ((1, 4), {along: 1}),
            ((2, 4), {"tensor": 0, along: 1}),
            ((2, 4), both),
        ):
            pinned = split_by(text, shape, roles)
            rounded, exact = (worst_error(example, shape=shape, rounding=its, text=pinned) for its in (True, False))
            yield (
                f"{name} on {shape[0]}x{shape[1]} with {roles}: {rounded:.2%}, or {exact:.1e} unrounded",
                rounded < 0.05 and exact < 1e-3,
            )


def trained(names: list[str]) -> Iterator[Row]:
    from importing import trained_models

    for name in names or TRAINED:
        yield from _against_library(getattr(trained_models, name), ((1, 4),), name)


def simulator(names: list[str]) -> Iterator[Row]:
    from importing.trained_models import classified_on_the_simulator

    ours, theirs, error = classified_on_the_simulator()
    yield f"resnet18: class {ours}, and {theirs} in torch; the logits differ by {error:.2%}", ours == theirs


def _command(*arguments: object) -> tuple[float, float, float]:
    """Its wall time, its CPU time, and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "shardwright", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"shardwright {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def full(names: list[str]) -> Iterator[Row]:
    for name in names or FULL:
        with tempfile.TemporaryDirectory() as folder:
            manifest = Path(folder, f"{name}.yaml")
            _command(
                "import", CONFIGS / f"{name}.json", "--system", "t3k,galaxy", "--batch", FULL[name], "-o", manifest
            )
            _command("verify", manifest, "--fit-only")
            yield f"{name}: {len(manifest.read_text().splitlines())} lines; fits a T3K and a Galaxy", True


def speed(names: list[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SHARDWRIGHT_NO_CACHE"], manifest = "1", Path(folder, "flux.yaml")
        costs = [
            _command("import", CONFIGS / "flux1_dev.json", "--system", "t3k", "-o", manifest),
            _command("generate", manifest, "-o", Path(folder, "generated")),
        ]
        lines = [len(path.read_text().splitlines()) for path in (manifest, Path(folder, "generated/flux/t3k.py"))]
    walls, seconds, gigabytes = zip(*costs, strict=True)
    yield (
        f"CPU time: {seconds[0]:.0f} s to import, {seconds[1]:.0f} s to generate ({sum(walls):.0f} s wall)",
        sum(seconds) < 60,
    )
    yield f"peak memory: {max(gigabytes):.2f} GB", max(gigabytes) < 2
    yield f"lines: {lines[0]} in the manifest, {lines[1]} in the mesh file", lines[0] < 150 and lines[1] < 1500


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, split, trained, simulator, full, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*", help="Only these models.")
    arguments, is_met = parser.parse_args(), True
    for text, meets in parts[arguments.part](arguments.names):
        print(text if meets else f"{text}  MISSED", flush=True)
        is_met &= meets
    sys.exit(0 if is_met else 1)
