"""Stable Diffusion 3.5's decoder on 1x4 Wormhole chips, in three layouts side by side.

    python benchmarks/decoder.py [--size 1024] [--device]

The baselines are Tenstorrent's hand-written method, stated as pins: output channels split, a gather before each conv,
its conv settings, config tensors in L1_SMALL, and `ttnn.group_norm` with a separate SiLU. They get Shardwright's
prepared weights and prebuilt configs too, so the comparison does not flatter the generated layout.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import dataclass, replace
from typing import Any

from conv_cases import hand_table
from shardwright.manifest import parse_manifest
from shardwright.passes.plan import Plan, roles_text
from shardwright.passes.planner import plan_manifest
from shardwright.testing import measure
from shardwright.verify.devices import open_mesh
from shardwright.verify.packages import import_plan
from shardwright.verify.results import describe_error

# isort: split
# Importing `measure` has by now turned ttnn's logs away from the working directory.
import torch
import ttnn

RUNS = 51
MIB = 2**20
L1_SMALL_SIZE = 32768
TARGETS = {"programs": 3.5, "received_mib": 100, "seconds": 3}  # times fewer than by hand, at 1024x1024
HAND_SETTINGS = {"act_block_h": 32, "act_double_buffer": False, "weights_double_buffer": False}


@dataclass(frozen=True)
class Figures:
    programs: int
    received_mib: float
    seconds: float
    peak_dram_mib: float


def plan(size: int, mesh: dict[str, Any], **pins: Any) -> Plan:
    decoder = {"kind": "vae_decoder", "block_out_channels": [128, 256, 512, 512], "layers_per_block": 2, **pins}
    document = {
        "version": 1,
        "name": "benchmark",
        "meshes": {"mesh": {"system": "t3k", "shape": [1, 4], **mesh}},
        "modules": {"Decoder": {"input": [1, size // 8, size // 8, 16], **decoder}},
    }
    return plan_manifest(parse_manifest(json.dumps(document)))


def hand_plan(size: int, slices: dict[str, Any]) -> Plan:
    """Planned with L1_SMALL to spare, so that it is ttnn that says whether the usual size will do."""
    convs = {"all": {"op": "conv2d", "split": "out", "config_tensors": "l1_small"}, "conv_out": {"split": "none"}}
    convs = {name: {**convs.get(name, {}), **slices.get(name, {})} for name in convs | slices}
    mesh = {"parallel": {"tensor": 1}, "l1_reserve": 0, "l1_small_size": 2 * L1_SMALL_SIZE}
    return plan(size, mesh, convs=convs, norm_form="local")


def hand_slices(size: int) -> dict[str, Any]:
    table = {(*conv["input"][1:], int(row["out_channels"])): int(row["hand_slices"]) for row, conv in hand_table()}
    pins = {}
    for path, layer in plan(size, {"parallel": {"tensor": 1}}).meshes[0].modules[0].cases[0].walk():
        if layer.kind == "conv2d" and not path.endswith("shortcut"):
            key = (*layer.inputs[0].spec.shape[1:], layer.outputs[0].spec.shape[3])
            if key not in table:
                raise LookupError(f"the hand table has no row for {key}")
            pins[path] = {"slices": {"count": table[key], "direction": "width"}, **HAND_SETTINGS}
    return pins


def run(planned: Plan, *, card: bool) -> Figures:
    """Counts need the mock's wrappers, and times must be free of them, so the mesh is opened for each."""
    (module,) = planned.meshes[0].modules
    (case,), mesh = module.cases, replace(planned.meshes[0].mesh, l1_small_size=L1_SMALL_SIZE)
    decoder_class = import_plan(planned).Decoder

    def warmed(device: ttnn.MeshDevice) -> tuple[Any, ttnn.Tensor]:
        decoder = decoder_class(device)
        decoder.load_torch_state_dict({part.key: torch.empty(part.shape, device="meta") for part in module.checkpoint})
        latent = decoder.shard_input(torch.zeros(case.inputs[0].spec.shape))
        decoder(latent)
        return decoder, latent

    with open_mesh(mesh, card=card, values=False) as device:
        decoder, latent = warmed(device)
        with measure(device) as counts:
            decoder(latent)
    with open_mesh(mesh, card=card, wrappers=False) as device:
        decoder, latent = warmed(device)
        clock = time.perf_counter if card else time.process_time  # on the mock, only the host works
        times = []
        for _ in range(RUNS):
            start = clock()
            decoder(latent)
            ttnn.synchronize_device(device)
            times.append(clock() - start)
    received = case.received_bytes if card else counts.received_bytes
    return Figures(counts.programs, received / MIB, statistics.median(times), counts.peak_dram / MIB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=1024, help="the image's height and width")
    parser.add_argument("--device", action="store_true", help="run on cards, and measure real time")
    options = parser.parse_args()
    auto = plan(options.size, {})
    layouts = {
        "as hand-written": lambda: hand_plan(options.size, hand_slices(options.size)),
        "with ttnn's own slicing": lambda: hand_plan(options.size, {"all": {"slices": "ttnn"}}),
        f"auto: {roles_text(auto.meshes[0].roles)}": lambda: auto,
    }
    source = "on cards, with bytes as planned" if options.device else "on ttnn's mock, which runs no kernel"
    print(f"{options.size}x{options.size} on 1x4, per warm forward, {source}. Times are medians of {RUNS}.")
    print(f"{'':26}{'programs':>9}{'MiB received':>14}{'ms' if options.device else 'host ms':>9}{'peak DRAM MiB':>15}")
    results: list[Figures | None] = []
    for name, make_plan in layouts.items():
        try:
            found = run(make_plan(), card=options.device)
        except (RuntimeError, LookupError) as error:
            results.append(None)
            print(f"{name:26}fails: {describe_error(error).rpartition('], ')[2].partition('. ')[0][:90]}")
        else:
            results.append(found)
            counted = f"{found.programs:9}{found.received_mib:14.1f}"
            print(f"{name:26}{counted}{1000 * found.seconds:9.1f}{found.peak_dram_mib:15.0f}")
    hand, _, generated = results
    if not (hand and generated):
        return int(generated is None)
    gains = {field: getattr(hand, field) / getattr(generated, field) for field in TARGETS}
    print("Times fewer than by hand: " + ", ".join(f"{gains[f]:.1f} {f} (target {TARGETS[f]})" for f in TARGETS))
    return int(options.size == 1024 and not options.device and any(gains[f] < TARGETS[f] for f in TARGETS))


if __name__ == "__main__":
    sys.exit(main())
