"""The error of ttnn's attention kernels on the simulator, by their settings, the keys and the spread of the scores.

python benchmarks/attention_error.py [--keys 512 4608 32768] [--k-chunk 512]
"""

import argparse
from itertools import product

from shardwright.testing import simulated_mesh

QUERIES, HEAD_DIM = 64, 128
DEVIATIONS = (0.25, 1, 4, 16)  # of the scaled scores
SETTINGS = {
    "HiFi2, fp32, exact exp": ("HiFi2", True, False),
    "HiFi2, fp32, approximate exp": ("HiFi2", True, True),
    "HiFi2, streaming": ("HiFi2", False, False),
    "HiFi2, streaming, approximate exp": ("HiFi2", False, True),
    "LoFi, streaming": ("LoFi", False, False),
}


def error(device, settings, keys, k_chunk, deviation, value_mean):
    """Values with a mean show a sum of weights that is off, which noise about zero would hide."""
    import torch
    import ttnn

    torch.manual_seed(0)
    fidelity, is_wide, is_approximate = settings
    q, k, v = (torch.randn(1, 1, tokens, HEAD_DIM) for tokens in (QUERIES, keys, keys))
    operands = [its.bfloat16() for its in (q * deviation, k, v + value_mean)]
    y = ttnn.transformer.scaled_dot_product_attention(
        *(ttnn.from_torch(its, layout=ttnn.TILE_LAYOUT, device=device) for its in operands),
        is_causal=False,
        program_config=ttnn.SDPAProgramConfig(
            compute_with_storage_grid_size=(2, 1), q_chunk_size=64, k_chunk_size=k_chunk, exp_approx_mode=is_approximate
        ),
        compute_kernel_config=ttnn.init_device_compute_kernel_config(
            device.arch(),
            math_fidelity=getattr(ttnn.MathFidelity, fidelity),
            math_approx_mode=False,
            fp32_dest_acc_en=is_wide,
        ),
    )
    expected = torch.nn.functional.scaled_dot_product_attention(*(its.double() for its in operands))
    return ((ttnn.to_torch(y).double() - expected).norm() / expected.norm()).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[512, 4608, 32768])
    parser.add_argument("--k-chunk", type=int, default=512)
    arguments = parser.parse_args()
    print(f"| kernel | keys | mean of v | {' | '.join(f'deviation {its}' for its in DEVIATIONS)} |")
    with simulated_mesh("n150") as device:
        for (name, settings), keys, mean in product(SETTINGS.items(), arguments.keys, (0, 1)):
            errors = (error(device, settings, keys, arguments.k_chunk, its, mean) for its in DEVIATIONS)
            print(f"| {name} | {keys} | {mean} | {' | '.join(f'{its:.2%}' for its in errors)} |", flush=True)


if __name__ == "__main__":
    main()
