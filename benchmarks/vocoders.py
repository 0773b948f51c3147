"""Imports LTX's vocoders, and compares small random ones with diffusers on the mock. Then checks that a whole one fits.

python benchmarks/vocoders.py
"""

import sys
import time
from pathlib import Path

from shardwright.mock.runtime_root import quieten_ttnn

quieten_ttnn()
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import torch  # noqa: E402
from diffusers.models.autoencoders.vocoder_ltx2 import LTX2Vocoder, LTX2VocoderWithBWE  # noqa: E402

from importing.checks import example_of, manifest_text, worst_error  # noqa: E402
from shardwright.manifest import parse_manifest  # noqa: E402
from shardwright.passes.planner import plan_manifest  # noqa: E402
from shardwright.target.sizes import size_text  # noqa: E402
from shardwright.testing import mock_mesh  # noqa: E402
from shardwright.verify.check import check_module  # noqa: E402
from shardwright.verify.packages import import_plan  # noqa: E402

SMALL = {
    **{"in_channels": 16, "hidden_channels": 64, "upsample_kernel_sizes": [16, 15], "upsample_factors": [6, 5]},
    **{"resnet_kernel_sizes": [3, 11], "resnet_dilations": [[1, 5], [1, 5]]},
}
TINY = {
    **SMALL,
    "upsample_kernel_sizes": [8],
    "upsample_factors": [4],
    "resnet_kernel_sizes": [3],
    "resnet_dilations": [[3]],
}
EXTENSION = {
    **{
        f"bwe_{name}": value
        for name, value in {**TINY, "upsample_kernel_sizes": [16], "upsample_factors": [12]}.items()
    },
    **{"filter_length": 16, "hop_length": 4, "window_length": 16, "num_mel_channels": 8},
}
VARIANTS = {
    "LTX2Vocoder": lambda: LTX2Vocoder(**SMALL),
    "LTX2VocoderWithBWE": lambda: LTX2VocoderWithBWE(**TINY, **EXTENSION),  # with snakes and low-pass filters
}
# Pinned on every layer, since the planner would not split so short a sound.
LAYOUTS = {"{}": (1, 1), "{sequence: [0, 1]}": (2, 4), "{tensor: 0, sequence: 1}": (2, 4)}
LIMITS = {True: 0.05, False: 1e-3}  # by whether the mock rounds


def small_ones_match(name: str) -> bool:
    torch.manual_seed(0)
    vocoder, passed = VARIANTS[name](), True
    for key, weight in vocoder.state_dict().items():
        if key.endswith(("alpha", "beta")):
            weight.normal_(0, 0.3)
        elif key.endswith("mel_basis"):
            weight.uniform_(0, 0.3)
        elif key.endswith(
            ("weight", "forward_basis")
        ):  # torch's own are so small that the result would be mostly biases
            weight.normal_(0, (2 * weight[0].numel()) ** -0.5)
    example = example_of(vocoder, [torch.randn(1, 2, 37, 8)])
    imported = manifest_text(example, mesh="MESH")
    for roles, shape in LAYOUTS.items():
        text = imported.replace("MESH", f"{{system: t3k, shape: {list(shape)}}}")
        text += f"    pins: {{'*': {{parallel: {roles}}}}}\n" if shape != (1, 1) else ""
        errors = {rounding: worst_error(example, shape=shape, rounding=rounding, text=text) for rounding in LIMITS}
        print(
            f"{name}, {shape}, {roles}: {errors[True]:.2%} in bfloat16, {errors[False]:.0e} without rounding",
            flush=True,
        )
        passed &= all(errors[rounding] < limit for rounding, limit in LIMITS.items())
    return passed


def whole_one_fits() -> bool:
    """Ten seconds of sound."""
    example = example_of(LTX2Vocoder(), [torch.randn(1, 2, 1001, 64)])
    text = manifest_text(example, mesh="{system: t3k, shape: [2, 4], parallel: {sequence: [0, 1]}}")
    start = time.process_time()
    plan = plan_manifest(parse_manifest(text))
    seconds = time.process_time() - start
    with mock_mesh("t3k", (2, 4), values=False) as device:
        (result,) = check_module(import_plan(plan).Model, plan.meshes[0], device)
    outcome = f"{result.programs:,} programs, {size_text(result.peak_dram_bytes or 0)}" if result.passed else result
    print(f"whole: {len(text.splitlines())} lines, planned in {seconds:.0f} s of CPU; {outcome}", flush=True)
    return result.passed


if __name__ == "__main__":
    outcomes = [*map(small_ones_match, VARIANTS), whole_one_fits()]
    sys.exit(int(not all(outcomes)))
