"""Seeded 3-D convolutions, each on a mesh with a layout."""

SPATIAL = ("time", "height", "width")
ROLES = (*SPATIAL, *SPATIAL, "tensor", "tensor", "batch")
CHANNELS = (3, 8, 12, 16, 32, 32, 40, 64, 96, 128)


def random_conv3d(rng, *, large=False):
    """`large` ones have real models' sizes, and are for checks of fit."""
    kernel = rng.choice([[3, 3, 3], [3, 3, 3], [1, 3, 3], [3, 1, 1], [1, 1, 1], *[_triple(rng, 1, 2, 3, 4, 5)] * 3])
    if rng.random() < 0.04:
        kernel = rng.choice([[7, 7, 7], [2, 14, 14]])
    dilation = _triple(rng, 1, 1, 2) if rng.random() < 0.12 else [1, 1, 1]
    conv = {"kind": "conv3d", "kernel_size": kernel, "dilation": dilation, "causal": rng.random() < 0.5}
    conv["stride"] = _triple(rng, 1, 1, 2, 2, 3) if rng.random() < 0.35 else [1, 1, 1]
    reach = [(size - 1) * step for size, step in zip(kernel, dilation, strict=True)]
    usual, uneven = [its // 2 for its in reach], [rng.randint(0, its + 1) for its in reach for _ in range(2)]
    conv["padding"] = rng.choice([usual, usual, usual, uneven, 0, "same" if conv["stride"] == [1, 1, 1] else "valid"])
    conv["padding_mode"] = rng.choice(["zeros", "replicate"])
    choices = (12, 96, 128, 192, 384, 512, 768, 1024) if large else CHANNELS
    inputs, outputs = rng.choice(choices), rng.choice(choices)
    size = [
        its + rng.randint(1, most) for its, most in zip(reach, (20, 120, 120) if large else (8, 12, 12), strict=True)
    ]
    if conv["causal"] and rng.random() < 0.3:
        size[0] = rng.choice([1, 2])
    conv |= {"input": [rng.choice([1, 1, 1, 2, 3]), *size, inputs], "out_channels": outputs}
    rare = {
        "bias": [False],
        "dtype": ["float32", "float32", "bfloat8_b"],
        "split": ["in", "out"],
        "time_padding_mode": ["zeros", "replicate"],
        "groups": [count for count in (1, 2, 4) if inputs % count == outputs % count == 0][-1:],
        "input_layout": ["tile"],
        "input_placement": ["replicated", "sharded"],
        "compute": [{"fp32_accumulation": False}],
    }
    return conv | {name: rng.choice(values) for name, values in rare.items() if rng.random() < 0.15}


def random_mesh(rng, system, shapes):
    shape, parallel = rng.choice(shapes), {}
    for axis in (axis for axis in (0, 1) if shape[axis] > 1):
        parallel.setdefault(rng.choice(ROLES), []).append(axis)
    if max(shape) in (4, 8) and rng.random() < 0.25:  # a second role for that axis
        axis = shape.index(max(shape))
        others = [role for role in SPATIAL if axis not in parallel.get(role, ())]
        if len(others) == 2:
            parallel.setdefault(rng.choice(others), []).append(axis)
    mesh = {"system": system, "shape": list(shape), "parallel": parallel}
    return mesh | ({"l1_reserve": 800_000} if rng.random() < 0.15 else {})


def _triple(rng, *sizes):
    return [rng.choice(sizes) for _ in range(3)]
