"""The error of each form of group norm on the simulator, as the input's mean grows.

python benchmarks/group_norm_error.py --chips 1    # or 2, or 8; see docs/verification.md for the simulator
"""

import argparse
import sys
from pathlib import Path

from shardwright.testing import simulated_mesh

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import torch

from norm_cases import reference
from support import import_plan, plan_of, relative_error

MEANS = (0, 1, 3, 8, 32)  # in deviations
FORMS = ("fused", "local", "matmul", "composite")
MESHES = {1: ("n150", (1, 1)), 2: ("n300", (1, 2)), 8: ("t3k", (1, 8))}

# Each is a chip's input, and a form. Neither 96 pixels nor groups of 3 or 10 channels are a power of two.
ON_ONE_CHIP = [
    *(([1, 8, 32, 128], form) for form in FORMS),
    *(([1, 8, 12, 320], form) for form in FORMS),
    *(([1, 8, 12, 96], form) for form in FORMS[1:]),  # too many groups for the newer kernel
]
ON_SEVERAL = [([1, 2, 32, 128], form) for form in FORMS if form != "local"]


def errors(layer_class, module, device):
    """Against torch in float64 on the same bfloat16 input, so that the input's own rounding does not count."""
    layer, noise = layer_class(device), torch.randn(module["input"], generator=torch.Generator().manual_seed(0))
    for mean in MEANS:
        x = (noise + mean).bfloat16().float()
        y = layer(layer.shard_input(x), free_input=True)
        yield relative_error(layer.gather_output(y), reference(module, x, {}))
    layer.deallocate_weights()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chips", type=int, choices=MESHES, default=1)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--blackhole", action="store_true", help="one Blackhole, in place of Wormholes")
    arguments = parser.parse_args()
    system, shape = ("p150", (1, 1)) if arguments.blackhole else MESHES[arguments.chips]
    mesh = {"system": system, "shape": shape, "parallel": {"height": 1}}

    print(f"| form | input | {' | '.join(f'mean {mean}' for mean in MEANS)} |")
    with simulated_mesh(system, shape) as device:
        for (batch, height, *rest), form in ON_ONE_CHIP if shape == (1, 1) else ON_SEVERAL:
            if form not in arguments.forms:
                continue
            size = [batch, height * shape[1], *rest]
            module = {"kind": "group_norm", "input": size, "groups": 32, "affine": False, "form": form}
            plan = plan_of(module, mesh)
            name = f"{form}, older kernel" if plan.warnings else form
            cells = " | ".join(f"{error:.2%}" for error in errors(import_plan(plan).Layer, module, device))
            print(f"| {name} | {'x'.join(map(str, size))} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
