"""The decoders of Wan, Qwen-Image and Mochi. It exits with 1 if a target is missed.

python benchmarks/videos.py values [--count 1]    # small random configs against diffusers
python benchmarks/videos.py generate [NAME...]    # CPU seconds of a whole process, with `parallel: auto`
python benchmarks/videos.py fit [NAME...]         # real sizes on the mock, without values
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from generate import generate
from shardwright.importers.examples import Sizes
from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.target.hardware import SYSTEMS
from shardwright.verify.command import verify

quieten_ttnn()
sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import module_plan  # noqa: E402
from video_decoders import MODELS, error_against_diffusers, imported  # noqa: E402

MOST_SECONDS, MIB = 15, 2**20
PATCHES, THREE_WAY = {"height": 0, "width": 1}, {"time": 0, "height": 1, "width": 1}
WAN, MOCHI = {"_class_name": "AutoencoderKLWan"}, {"_class_name": "AutoencoderKLMochi"}
WAN_22 = WAN | {"decoder_base_dim": 256, "z_dim": 48, "is_residual": True, "patch_size": 2, "out_channels": 12}
REAL = {
    "wan_480p": (WAN, Sizes([(480, 832)], [81]), "t3k", PATCHES),
    "wan_480p_long": (WAN, Sizes([(480, 832)], [813]), "t3k", PATCHES),
    "wan_720p": (WAN, Sizes([(720, 1280)], [81]), "galaxy", PATCHES),
    "wan22_704p": (WAN_22, Sizes([(704, 1280)], [121]), "t3k", PATCHES),
    "qwen_image": ({"_class_name": "AutoencoderKLQwenImage"}, Sizes(), "t3k", PATCHES),
    "mochi": (MOCHI, Sizes([(480, 848)], [163]), "t3k", THREE_WAY),
}

Row = tuple[str, bool]  # what was found, and whether it meets its target


def write(name: str, folder: Path, *, is_auto: bool) -> Path:
    config, sizes, system, parallel = REAL[name]
    module, blocks = imported(config, sizes)
    mesh = {"system": system, "parallel": "auto" if is_auto else parallel}
    path = folder / f"{name}.yaml"
    document = {"version": 1, "name": name, "meshes": {"mesh": mesh}, "blocks": blocks, "modules": {"Decoder": module}}
    path.write_text(json.dumps(document))
    return path


def values(count: int) -> Iterator[Row]:
    for model, seed, is_split in product(MODELS, range(count), (False, True)):
        mesh = (
            {"shape": [2, 4], "parallel": THREE_WAY if model == "mochi" else PATCHES} if is_split else {"shape": [1, 1]}
        )
        for rounding, chunk in product((True, False), (None, 2)):
            rng = random.Random(f"{model} {seed} {is_split}")
            error = error_against_diffusers(model, rng, mesh, rounding=rounding, chunk_frames=chunk)
            how = f"{'in chunks' if chunk else 'whole'}, {'bfloat16' if rounding else 'without rounding'}"
            yield f"{model}, seed {seed}, {mesh['shape']}, {how}: {error:.2g}", error < (0.05 if rounding else 1e-3)


def generating(names: Sequence[str]) -> Iterator[Row]:
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            seconds = generate(write(name, Path(folder), is_auto=True), Path(folder)).seconds
        yield f"{name}: {seconds:.1f} s", seconds < MOST_SECONDS


def fit(names: Sequence[str]) -> Iterator[Row]:
    for name in names:
        config, sizes, system, parallel = REAL[name]
        module, blocks = imported(config, sizes)
        plan = module_plan(module, {"system": system, "shape": None, "parallel": parallel}, blocks=blocks)
        (case,) = plan.cases
        with tempfile.TemporaryDirectory() as folder:
            (result,) = verify([write(name, Path(folder), is_auto=False)], fit_only=True).results[name]
        if not result.passed or result.peak_dram_bytes is None:
            yield f"{name}: {result.failure}", False
            continue
        chunk = next((its.value for its in case.decisions if its.name == "chunk_frames"), "no")
        x, y = (value.spec.dram_bytes(SYSTEMS[system].chip.arch) / MIB for value in (*case.inputs, *case.outputs))
        dram = f"{result.peak_dram_bytes / MIB:.1f} MiB ({plan.peak_dram_bytes(case) / MIB:.1f} planned)"
        yield f"{name}: chunks of {chunk}, {result.programs} programs, {dram}, input {x:.1f}, result {y:.1f}", True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["values", "generate", "fit"])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(REAL)}. Default: all")
    parser.add_argument("--count", type=int, default=1)
    options = parser.parse_args()
    names = options.names or list(REAL)
    if unknown := set(names) - set(REAL):
        parser.error(f"there is no {unknown.pop()}")
    rows = {"values": values(options.count), "generate": generating(names), "fit": fit(names)}[options.what]
    missed = 0
    for text, is_met in rows:
        missed += not is_met
        print(text if is_met else f"{text}  MISSED", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
