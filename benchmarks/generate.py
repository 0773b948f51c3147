"""How long `shardwright generate` takes, as a whole process: `python benchmarks/generate.py`.

It exits with 1 if a target is missed. Run it on a quiet machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

RUNS = 5
SHAPES = Path(__file__).parents[1] / "shapes"
HEADER = "version: 1\nname: benchmark\nmeshes: {mesh: {system: t3k, shape: [1, 4]}}\nmodules:\n"
DECODER = """\
  Decoder: {kind: vae_decoder, input: [1, 128, 128, 16], block_out_channels: [128, 256, 512, 512], layers_per_block: 2}
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float


def distinct_convs(count: int) -> str:
    """No two are alike, so none can share another's plan or class."""
    conv = "  Conv{0}: {{kind: conv2d, input: [1, {1}, 256, 128], out_channels: 128, kernel_size: 3, padding: 1}}\n"
    return "".join(conv.format(index, 256 + 4 * index) for index in range(count))


def residual_spans(count: int) -> str:
    layers = "".join(f"      act{index}: {{kind: activation, function: relu}}\n" for index in range(count))
    spans = "".join(f"      - [act{index}, act{index}]\n" for index in range(count))
    return f"  Spans:\n    kind: sequential\n    input: [1, 32, 32]\n    layers:\n{layers}    residual:\n{spans}"


def generate(manifests: Path, scratch: Path) -> Cost:
    """Output and cache are both in `scratch`, so a new one makes a cold run."""
    environment = os.environ | {"SHARDWRIGHT_CACHE_DIR": str(scratch / "cache")}
    command = [sys.executable, "-m", "shardwright", "generate", str(manifests), "-o", str(scratch / "generated")]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def median(costs: list[Cost]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), statistics.median(c.mebibytes for c in costs))


def cold(modules: str, scratch: Path) -> Cost:
    manifest = scratch / "benchmark.yaml"
    manifest.write_text(HEADER + modules)
    return median([generate(manifest, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(RUNS)])


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        first, *unchanged = (generate(SHAPES, scratch) for _ in range(1 + RUNS))
        decoder, few, many = (cold(modules, scratch) for modules in (DECODER, distinct_convs(20), distinct_convs(200)))
        few_spans, many_spans = (cold(residual_spans(count), scratch) for count in (1_000, 10_000))
    rows = [
        ("shapes/, cold (one run)", first.seconds, "s", None),
        ("shapes/, nothing changed", median(unchanged).seconds, "s", 0.5),
        ("SD3.5's decoder at 1024x1024 on 1x4, cold", decoder.seconds, "s", 3),
        ("20 distinct convs, cold", few.seconds, "s", None),
        ("200 against 20, time", many.seconds / few.seconds, "x", 10),
        ("200 against 20, peak memory", many.mebibytes / few.mebibytes, "x", 10),
        ("10,000 residual spans against 1,000, time", many_spans.seconds / few_spans.seconds, "x", 10),
    ]
    print(f"Medians of {RUNS} runs, on {os.cpu_count()} cores with Python {sys.version.split()[0]}")
    for name, value, unit, target in rows:
        verdict = "" if target is None else f"{'meets' if value <= target else 'MISSES'} {target} {unit}"
        print(f"{name:44}{value:7.2f} {unit}   {verdict}".rstrip())
    return int(any(target is not None and value > target for _, value, _, target in rows))


if __name__ == "__main__":
    sys.exit(main())
