"""Real language models at full size, on the mock: `python benchmarks/language_fit.py [NAME...]`.

Each is imported from its config, generated from cold, and checked for fit in prefill and decode. It exits with 1 if one
fails or misses a target. Run it on a quiet machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from shardwright.manifest import load_manifest
from shardwright.passes.planner import plan_manifest

GENERATE_SECONDS, HOST_GIGABYTES = 15, 8
LAYER_PROGRAMS, LAYER_MEBIBYTES = 23, 0.88  # upstream's decode layer of Llama-3.1-8B on 1x8, for 32 users


def config(model_type: str, *sizes: int, **fields: Any) -> dict[str, Any]:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    return {"model_type": model_type, **dict(zip((*names, "vocab_size"), sizes, strict=True)), **fields}


_SCALING = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
_LLAMA = {
    "rms_norm_eps": 1e-5,
    "rope_theta": 5e5,
    "rope_scaling": {**_SCALING, "original_max_position_embeddings": 8192},
}
LLAMA_8B = config("llama", 4096, 14336, 32, 32, 8, 128256, **_LLAMA)
LLAMA_70B = config("llama", 8192, 28672, 80, 64, 8, 128256, **_LLAMA)
GEMMA_27B = config("gemma3_text", 5376, 21504, 62, 32, 16, 262208, head_dim=128, sliding_window=1024)
MODELS = {
    "llama-8b-n300": (LLAMA_8B, "--system n300"),
    "llama-8b-t3k": (LLAMA_8B, "--system t3k"),
    "llama-8b-1x8": (LLAMA_8B, "--system t3k:1x8 --batch 32"),
    "qwen2.5-7b": (config("qwen2", 3584, 18944, 28, 28, 4, 152064, rope_theta=1e6), "--system t3k:1x8"),
    "qwen3-32b": (config("qwen3", 5120, 25600, 64, 64, 8, 151936, rope_theta=1e6), "--system t3k:1x8"),
    "llama-70b": (LLAMA_70B, "--system t3k --weight-dtype bfloat8_b"),
    "gemma3-27b": (GEMMA_27B, "--system t3k:1x8"),
    "phi3-mini-p150": (config("phi3", 3072, 8192, 32, 32, 32, 32064, sliding_window=2047), "--system p150"),
}


class Run(NamedTuple):
    passed: bool
    seconds: float
    cpu_seconds: float
    gigabytes: float  # the peak of its largest process


def run(folder: Path, *arguments: str) -> Run:
    environment, start = os.environ | {"SHARDWRIGHT_CACHE_DIR": str(folder / "cache")}, time.perf_counter()
    command = [sys.executable, "-m", "shardwright", *arguments]
    with (folder / "log").open("w") as log:
        _, status, usage = os.wait4(
            subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log).pid, 0
        )
    if status:
        print((folder / "log").read_text()[-3000:])
    return Run(not status, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def check(name: str, folder: Path) -> bool:
    fields, options = MODELS[name]
    (folder / "config.json").write_text(json.dumps(fields))
    if not run(
        folder, "import", "config.json", "--whole", "--length", "8192", *options.split(), "-o", "llm.yaml"
    ).passed:
        return False
    generated, verified = run(folder, "generate", "llm.yaml"), run(folder, "verify", "llm.yaml", "--fit-only")
    (mesh,) = plan_manifest(load_manifest(folder / "llm.yaml")).meshes
    layer = mesh.modules[0].cases[0].children["layers.0"]
    received = layer.received_bytes / 2**20
    print(
        f"{name:16}{'fits' if verified.passed else 'FAILS'} in {mesh.dram_bytes / 2**30:5.2f} GiB of DRAM; "
        f"a decode layer: {layer.programs} programs, {received:.3f} MiB; "
        f"generate: {generated.seconds:.1f} s ({generated.cpu_seconds:.1f} of CPU); "
        f"verify: {verified.gigabytes:.1f} GB",
        flush=True,
    )
    is_lean = name != "llama-8b-1x8" or (layer.programs <= LAYER_PROGRAMS and received <= LAYER_MEBIBYTES)
    is_quick = generated.passed and generated.seconds <= GENERATE_SECONDS
    return verified.passed and verified.gigabytes <= HOST_GIGABYTES and is_lean and is_quick


def main() -> int:
    results = []
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            results.append(check(name, Path(folder)))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
