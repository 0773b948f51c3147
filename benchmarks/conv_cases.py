"""The convolutions that the conv benchmarks run, each as a manifest's module."""

import csv
import math
import random
from pathlib import Path
from typing import Any

Module = dict[str, Any]

HAND_TABLE = Path(__file__).parent.parent / "tests" / "data" / "hand_slice_table.csv"
# Limits on a random conv, which only keep ttnn's work on the host short.
MOST_PIXELS, MOST_VALUES, MOST_WEIGHTS = 1_200_000, 250_000_000, 3_000_000


def conv(shape: list[int], out_channels: int, **fields: Any) -> Module:
    return {"kind": "conv2d", "input": shape, "out_channels": out_channels, "kernel_size": 3, "padding": 1, **fields}


NAMED: dict[str, Module] = {
    "three outputs": conv([1, 1024, 1024, 128], 3),
    "few inputs": conv([1, 128, 128, 16], 512),
    "ttnn's own choice fails": conv([1, 640, 640, 512], 128),
    "three inputs": conv([1, 480, 640, 3], 32),
    "wide dilation": conv([6, 16, 44, 512], 512, dilation=12, padding=12),
    "huge 1x1": conv([1, 4096, 4096, 128], 128, kernel_size=1, padding=0),
    "long signal": conv([1, 1, 4_000_000, 64], 64, kernel_size=[1, 7], padding=[0, 3]),
}
# conv2d would expand its weights to 512 MiB.
WIDE_DEPTHWISE = conv([1, 1, 26, 8192], 8192, kernel_size=[1, 4], padding=0, groups=8192)


def hand_table() -> list[tuple[dict[str, str], Module]]:
    """Each row, with one chip's conv when output channels are split four ways."""
    with HAND_TABLE.open(newline="") as file:
        rows = list(csv.DictReader(file))
    sizes = ("height", "width", "in_channels")
    return [(row, conv([1, *(int(row[size]) for size in sizes)], int(row["out_channels_per_chip"]))) for row in rows]


def random_conv(seed: int, index: int, *, scale: float = 1) -> Module:
    """`scale` shrinks or grows the image."""
    rng = random.Random(f"{seed} {index}")
    while True:
        module = _geometry(rng, scale)
        batch, height, width, in_channels = module["input"]
        pixels, out_channels = batch * height * width, module["out_channels"]
        if (
            _has_output(module)
            and pixels <= MOST_PIXELS
            and pixels * max(in_channels, out_channels) <= MOST_VALUES * scale**2
            and in_channels * out_channels * math.prod(module["kernel_size"]) <= MOST_WEIGHTS
        ):
            return module | _formats(rng)


def random_pins(seed: int, index: int) -> Module:
    """Many of these are impossible, and must then be refused."""
    rng = random.Random(f"pins {seed} {index}")
    choices: dict[str, list[Any]] = {
        "count": [1, 2, 3, 4, 5, 8, 13],
        "direction": ["width", "height"],
        "shard_layout": ["height", "block", "width"],
        "act_block_h": [32, 64, 96, 128, 256],
        "act_double_buffer": [True, False],
        "weights_double_buffer": [True, False],
    }
    pins = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.35}
    slices = {name: pins.pop(name) for name in ("count", "direction") if name in pins}
    return {**pins, "slices": slices}


def random_streamed(seed: int, index: int, *, scale: float = 1) -> Module:
    """Within what `op: conv3d` takes."""
    rng = random.Random(f"streamed {seed} {index}")
    kernel = _pair(rng, [1, 2, 3, 3, 3, 5, 7])
    sides = [size + _spread(rng, 1, 1000 * scale) for size in kernel]
    inputs, outputs = (32 * _spread(rng, 1, 20) for _ in range(2))
    padding = [rng.choice([0, size // 2]) for size in kernel]
    module = conv([rng.choice([1, 1, 2, 3]), *sides, inputs], outputs, kernel_size=kernel, padding=padding, op="conv3d")
    return module | {
        name: value for name, value in _formats(rng).items() if name in ("bias", "compute", "input_layout")
    }


def random_unfolded(seed: int, index: int, *, scale: float = 1) -> Module:
    """Pinned to the forms that are made of plain ops. They copy the input for each tap, so the images are smaller."""
    module = random_conv(seed, index, scale=scale / 8)
    del module["config_tensors"]
    is_depthwise = module["groups"] == module["input"][-1] > 1
    return module | {"op": "elementwise" if is_depthwise else "matmul"}


def _spread(rng: random.Random, low: float, high: float) -> int:
    """Evenly over the orders of magnitude."""
    return max(1, int(math.exp(rng.uniform(math.log(low), math.log(high + 1)))))


def _pair(rng: random.Random, choices: list[int]) -> list[int]:
    first = rng.choice(choices)
    return [first, first if rng.random() < 0.7 else rng.choice(choices)]


def _channels(rng: random.Random) -> tuple[int, int, int]:
    """In, out and groups."""
    inputs, outputs = (
        rng.choice([_spread(rng, 1, 64), _spread(rng, 16, 1200), 32 * _spread(rng, 1, 40), 2 ** rng.randint(3, 10)])
        for _ in range(2)
    )
    form = rng.choices(["dense", "grouped", "depthwise"], [14, 3, 3])[0]
    if form == "depthwise":
        return inputs, inputs * rng.choice([1, 1, 1, 2]), inputs
    groups = rng.choice([2, 3, 4, 8, 32]) if form == "grouped" else 1
    return math.ceil(inputs / groups) * groups, math.ceil(outputs / groups) * groups, groups


def _geometry(rng: random.Random, scale: float) -> Module:
    longest = 1200 * scale
    height, width = (
        rng.choice([_spread(rng, 1, longest), _spread(rng, longest / 40, longest), 32 * _spread(rng, 1, longest / 32)])
        for _ in range(2)
    )
    kernel, stride = _pair(rng, [1, 2, 3, 3, 3, 3, 4, 5, 7, 9]), _pair(rng, [1, 1, 1, 1, 2, 2, 3, 4])
    dilation = _pair(rng, [1, 1, 1, 1, 1, 2, 3, 6, 12])
    form = rng.choices(["image", "signal", "pointwise"], [16, 3, 2])[0]
    if form == "signal":
        height, width = 1, _spread(rng, 8, 600_000 * scale**2)
        kernel, stride, dilation = [1, rng.choice([2, 3, 4, 7, 11, 16, 31])], [1, stride[1]], [1, dilation[1]]
    elif form == "pointwise":
        kernel = stride = dilation = [1, 1]
    down, across = ((size - 1) * step for size, step in zip(kernel, dilation, strict=True))
    sides = [rng.randint(0, reach) for reach in (down, down, across, across)]
    padding = rng.choice([[0, 0], [down // 2, across // 2], [down // 2, across // 2], [0, across // 2], sides])
    in_channels, out_channels, groups = _channels(rng)
    shape = [rng.choice([1, 1, 1, 1, 2, 3, 6, 8]), height, width, in_channels]
    return conv(
        shape, out_channels, kernel_size=kernel, stride=stride, padding=padding, dilation=dilation, groups=groups
    )


def _has_output(module: Module) -> bool:
    padding = module["padding"]
    added = [2 * amount for amount in padding] if len(padding) == 2 else [sum(padding[:2]), sum(padding[2:])]
    sizes = zip(module["input"][1:3], added, module["kernel_size"], module["dilation"], strict=True)
    return all(length + more > (size - 1) * step for length, more, size, step in sizes)


def _formats(rng: random.Random) -> Module:
    dtype, weight_dtype = rng.choices(["bfloat16", "bfloat8_b", "float32"], [3, 1, 1], k=2)
    layouts = ["tile"] if dtype == "bfloat8_b" else ["tile", "tile", "row_major"]
    return {
        "bias": rng.random() < 0.7,
        "dtype": dtype,
        "weight_dtype": weight_dtype,
        "input_layout": rng.choice(layouts),
        "output_layout": rng.choice(layouts),
        "compute": {"fp32_accumulation": rng.random() < 0.6, "packer_accumulation": rng.random() < 0.3},
        "config_tensors": rng.choice(["dram", "dram", "l1_small"]),
    }
