"""What `shardwright generate` costs, as a whole process: `python benchmarks/generate.py [--runs N]`.

Times are CPU time, user and system, so that a busy machine changes them little. It exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

SHAPES = Path(__file__).parents[1] / "shapes"
HEADER = "version: 1\nname: benchmark\nmeshes: {mesh: {system: t3k, shape: [1, 4]}}\nmodules:\n"
DECODER = """\
  Decoder: {kind: vae_decoder, input: [1, 128, 128, 16], block_out_channels: [128, 256, 512, 512], layers_per_block: 2}
"""

Row = tuple[str, float, str, float | None]  # what, its value, the unit, and the target


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def distinct_convs(count: int) -> str:
    """No two are alike, so none can share another's plan or class."""
    conv = "  Conv{0}: {{kind: conv2d, input: [1, {1}, 256, 128], out_channels: 128, kernel_size: 3, padding: 1}}\n"
    return "".join(conv.format(index, 256 + 4 * index) for index in range(count))


def residual_spans(count: int) -> str:
    layers = "".join(f"      act{index}: {{kind: activation, function: relu}}\n" for index in range(count))
    spans = "".join(f"      - [act{index}, act{index}]\n" for index in range(count))
    return f"  Spans:\n    kind: sequential\n    input: [1, 32, 32]\n    layers:\n{layers}    residual:\n{spans}"


def distinct_blocks(count: int) -> str:
    """One graph of five nodes for each block. Their widths differ, so each is searched anew, but span one range."""
    layers = "".join(
        f"      norm{index}: {{kind: rms_norm, eps: 1e-6}}\n"
        f"      up{index}: {{kind: linear, out_features: {1024 + 1024 * index // count}}}\n"
        f"      down{index}: {{kind: linear, out_features: 1024}}\n"
        for index in range(count)
    )
    lines = "".join(f"      x = x + down{index}(gelu(up{index}(norm{index}(x))))\n" for index in range(count))
    fields = "    kind: graph\n    inputs: {x: [1, 1024, 1024]}\n    parallel: {tensor: 1}\n    copies: 1\n"
    return f"  Deep:\n{fields}    layers:\n{layers}    forward: |\n{lines}      return x\n"


def flux_blocks(parallel: str | None = None) -> str:
    """shapes/flux1_blocks.yaml with as many blocks as FLUX.1 has in all."""
    manifest = yaml.safe_load((SHAPES / "flux1_blocks.yaml").read_text())
    (mesh,), (module,) = manifest["meshes"].values(), manifest["modules"].values()
    module["layers"]["transformer_blocks"]["repeat"], module["copies"] = 57, 1
    mesh["parallel"] = parallel or mesh["parallel"]
    return yaml.safe_dump(manifest, sort_keys=False)


def generate(manifests: Path, scratch: Path) -> Cost:
    """Output and cache are both in `scratch`, so a new one makes a cold run."""
    environment = os.environ | {"SHARDWRIGHT_CACHE_DIR": str(scratch / "cache")}
    command = [sys.executable, "-m", "shardwright", "generate", str(manifests), "-o", str(scratch / "generated")]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), statistics.median(c.megabytes for c in costs))


def cold(text: str, scratch: Path, runs: int) -> Cost:
    manifest = scratch / "benchmark.yaml"
    manifest.write_text(text)
    return median([generate(manifest, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(runs)])


def measured(scratch: Path, runs: int) -> Iterator[Row]:
    first, *unchanged = (generate(SHAPES, scratch) for _ in range(1 + runs))
    yield "shapes/, cold (one run)", first.seconds, "s", None
    yield "shapes/, nothing changed", median(unchanged).seconds, "s", 0.5
    yield "SD3.5's decoder at 1024x1024 on 1x4, cold", cold(HEADER + DECODER, scratch, runs).seconds, "s", 3
    for roles, parallel in (("pinned roles", None), ("parallel: auto", "auto")):
        cost = cold(flux_blocks(parallel), scratch, runs)
        yield f"57 FLUX blocks on a T3K, {roles}, time", cost.seconds, "s", 10
        yield f"57 FLUX blocks on a T3K, {roles}, peak memory", cost.megabytes, "MB", 500
    # The smaller graph already has the search's least width, so the larger one gains nothing from a narrower search.
    for what, modules, count in (
        ("distinct convs", distinct_convs, 20),
        ("nodes of one graph", lambda nodes: distinct_blocks(nodes // 5), 400),
        ("residual spans", residual_spans, 1_000),
    ):
        few, many = (cold(HEADER + modules(its), scratch, runs) for its in (count, 10 * count))
        yield f"{count:,} {what}, cold", few.seconds, "s", None
        yield f"{10 * count:,} against {count:,}, time", many.seconds / few.seconds, "x", 10
        yield f"{10 * count:,} against {count:,}, peak memory", many.megabytes / few.megabytes, "x", 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        rows = list(measured(Path(folder), runs))
    print(f"CPU time, medians of {runs} runs, on {os.cpu_count()} cores with Python {sys.version.split()[0]}")
    for name, value, unit, target in rows:
        verdict = "" if target is None else f"{'meets' if value <= target else 'MISSES'} {target} {unit}"
        print(f"{name:54}{value:7.2f} {unit:2}  {verdict}".rstrip())
    return int(any(target is not None and value > target for _, value, _, target in rows))


if __name__ == "__main__":
    sys.exit(main())
