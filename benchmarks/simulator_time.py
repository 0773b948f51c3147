"""The CPU time of one warm call on the simulator, against the estimate by which `verify` decides what to simulate.

python benchmarks/simulator_time.py [--chips 2]    # see docs/kernels.md for the simulator
"""

import argparse
import sys
import time
from pathlib import Path

from shardwright.testing import simulated_mesh
from shardwright.verify.budget import simulation_seconds
from shardwright.verify.examples import Examples
from shardwright.verify.subject import subject_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import import_plan, plan_of

MESHES = {1: {"system": "n150"}, 2: {"system": "n300", "shape": [1, 2], "parallel": {"tensor": 1}}}
MODULES = [
    {"kind": "linear", "input": [1, 32, 64], "out_features": 64},
    {"kind": "linear", "input": [1, 512, 1024], "out_features": 512},
    {"kind": "conv2d", "input": [1, 64, 64, 64], "out_channels": 64, "kernel_size": 3, "padding": 1},
    {"kind": "layer_norm", "input": [1, 128, 1024]},
    {"kind": "group_norm", "input": [1, 32, 32, 128], "groups": 32},
    {"kind": "attention", "input": [1, 256, 128], "heads": 2},
]


def warm_seconds(plan, device) -> float:
    (planned,) = plan.meshes
    subject = subject_of(planned, planned.modules[0], "all")
    examples, layer_class = Examples(subject, {}, seed=0), import_plan(plan).Layer
    (given,) = examples.make(subject.trials[0]).inputs.values()
    layer = layer_class.from_state_dict(examples.state, device)
    x = layer.shard_input(given)
    layer.gather_output(layer(x))  # compiles the kernels
    start = time.process_time()
    layer.gather_output(layer(x))
    seconds = time.process_time() - start
    layer.deallocate_weights()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chips", type=int, choices=MESHES, default=1)
    chips = parser.parse_args().chips
    print("| kind | input | measured s | estimated s | ratio |")
    with simulated_mesh(MESHES[chips]["system"]) as device:
        for module in MODULES:
            plan = plan_of(module, MESHES[chips])
            estimated = simulation_seconds(plan.meshes[0].modules[0].cases[0], chips)
            measured, size = warm_seconds(plan, device), "x".join(map(str, module["input"]))
            figures = f"{measured:.2f} | {estimated:.2f} | {measured / estimated:.2f}"
            print(f"| {module['kind']} | {size} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
