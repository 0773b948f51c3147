"""Seeded modules of every kind and form, for real kernels."""

import random
from dataclasses import dataclass
from functools import partial

import conv3d_cases
import image_layer_sweep
import norm_cases
import patch_sweep
import random_graphs
import transformer_cases
from real_kernels import random_language, random_tokens
from shardwright.errors import ShardwrightError
from shardwright.verify.budget import simulation_seconds
from support import plan_of

# Each program is compiled anew for its shapes, and compiling takes longer than simulating.
MOST_DRAWS = 500
MOST_PROGRAMS = 40
MOST_SIMULATED_SECONDS = 8
DECODER_EVERY = 48  # the smallest is far over both limits

MACHINES = {
    "wormhole": ("n150", [(1, 1)]),
    "blackhole": ("p150", [(1, 1)]),
    "two": ("n300", [(1, 2)]),
    "eight": ("t3k", [(2, 4), (2, 4), (1, 8), (1, 4), (2, 2), (1, 3)]),
}
ODD_MESHES = {
    "wormhole_meshes": ("t3k", [(1, 3), (1, 5), (1, 6), (1, 7), (2, 3)]),
    "blackhole_meshes": ("p150x8", [(1, 3), (2, 3)]),
}


@dataclass(frozen=True)
class Drawn:
    module: dict
    mesh: dict

    def plan(self):
        return plan_of(self.module, self.mesh)


def small_module(machine, seed):
    """One that the simulator runs in seconds."""
    rng = random.Random(f"{machine} {seed}")
    if seed % DECODER_EVERY == DECODER_EVERY - 1:
        return next(_planned(rng, MACHINES[machine], _decoder))[0]
    return _quick(rng, machine, SMALL_KINDS[seed % len(SMALL_KINDS)])


def small_graph(machine, seed):
    return _quick(random.Random(f"graph {machine} {seed}"), machine, _graph)


def small_layer(machine, seed):
    """Of the kinds for images and audio that `small_module` does not draw."""

    def draw(rng, mesh):
        module = LAYER_KINDS[seed % len(LAYER_KINDS)](rng)
        roles = ["sequence"] if len(module["input"]) == 3 else ["height", "width"]
        return Drawn(module, _for_images(rng, mesh, [*roles, *roles, "tensor"]))

    return _quick(random.Random(f"layer {machine} {seed}"), machine, draw)


def small_video(machine, seed):
    return _quick(random.Random(f"video {machine} {seed}"), machine, _upsample_time if seed % 8 == 7 else _conv3d)


def small_language_model(machine, seed):
    rng = random.Random(f"language {machine} {seed}")
    return next(_planned(rng, MACHINES[machine], lambda rng, mesh: Drawn(*random_language.draw(rng, mesh))))[0]


def small_embedding(machine, seed):
    def draw(rng, mesh):
        module = random_tokens.random_embedding(rng, random_tokens.KINDS[seed % len(random_tokens.KINDS)])
        return Drawn(module, transformer_cases.random_mesh(rng, mesh["system"], [mesh["shape"]]))

    return _quick(random.Random(f"embedding {machine} {seed}"), machine, draw)


def small_overlap(machine, seed):
    """With an op that computes beside its own collective. Layers this small take one only when told to."""
    system, shapes = MACHINES[machine]
    is_ring = (1, 8) in shapes
    ops = ["all_gather_matmul", "ring_attention", *["matmul_reduce_scatter"] * is_ring]
    op = ops[seed % len(ops)]

    def draw(rng, mesh):
        mesh |= {"fabric": "ring" if is_ring else "line", "collectives": {"overlap": True}}
        mesh |= {"parallel": {"sequence" if op == "ring_attention" else "tensor": 1}}
        if op == "ring_attention":
            layer = {
                "kind": "attention",
                "heads": rng.choice([1, 2]),
                "head_dim": rng.choice([32, 48]),
                "qk_norm": True,
            }
            layer |= _sometimes(rng, 0.4, joint=[7, 40], rope=[{"theta": 100}])
            features = 64
        else:
            layer = {"kind": "linear", "out_features": rng.choice([200, 256, 500]), "input_placement": "sharded"}
            layer |= {"split": "out" if op == "all_gather_matmul" else "in"}
            layer |= _sometimes(rng, 0.3, bias=[False], dtype=["bfloat8_b"], activation=transformer_cases.ACTIVATIONS)
            features = rng.choice([64, 100, 512, 700, 8100, 8192, 8500])
        return Drawn(layer | {"input": [rng.choice([1, 2]), rng.choice([1, 33, 70, 250, 300]), features]}, mesh)

    drawn = _planned(random.Random(f"overlap {machine} {seed}"), (system, [(1, 8)] if is_ring else shapes), draw)
    for module, plan in drawn:
        if any(
            step.collective and step.collective.op == op for _, step in plan.meshes[0].modules[0].cases[0].schedule()
        ):
            return module


def _quick(rng, machine, draw):
    for drawn, plan in _planned(rng, MACHINES[machine], draw):
        (mesh,) = plan.meshes
        cases = mesh.modules[0].cases
        is_quick = sum(simulation_seconds(case, mesh.mesh.chips) for case in cases) <= MOST_SIMULATED_SECONDS
        if is_quick and sum(case.programs for case in cases) <= MOST_PROGRAMS:
            return drawn


def wide_module(machine, seed):
    """One of a real model's width, for the compiler alone."""
    rng = random.Random(f"wide {machine} {seed}")
    drawn, _ = next(_planned(rng, (MACHINES | ODD_MESHES)[machine], WIDE_KINDS[seed % len(WIDE_KINDS)]))
    return drawn


def _planned(rng, machine, draw):
    system, shapes = machine
    for _ in range(MOST_DRAWS):
        drawn = draw(rng, {"system": system, "shape": list(rng.choice(shapes))})
        try:
            yield drawn, drawn.plan()
        except ShardwrightError:
            continue
    raise AssertionError(f"none of {MOST_DRAWS} modules could be planned and was small enough")


def _for_images(rng, mesh, roles=("height", "height", "width", "width", "tensor", "tensor", "batch")):
    parallel = {}
    for axis in (axis for axis in (0, 1) if mesh["shape"][axis] > 1):
        parallel.setdefault(rng.choice(roles), []).append(axis)
    return {**mesh, "parallel": parallel, "sync": rng.choice(["barrier", "barrier", "buffer", "host"])}


def _sometimes(rng, share, **choices):
    return {field: rng.choice(values) for field, values in choices.items() if rng.random() < share}


def _formats(rng):
    layouts = ["tile", "row_major"]
    dtypes = ["float32", "bfloat8_b"]
    return _sometimes(rng, 0.15, dtype=dtypes, weight_dtype=dtypes, input_layout=layouts, output_layout=layouts)


def _conv(rng, mesh):
    pins = _sometimes(
        rng,
        0.25,
        op=["matmul"],
        slices=[{"count": 2, "direction": "height"}, {"count": 2, "direction": "width"}],
        shard_layout=["height", "block", "width"],
        config_tensors=["l1_small"],
    )
    return Drawn(patch_sweep.random_conv(rng) | pins | _formats(rng), _for_images(rng, mesh))


def _conv_as_conv3d(rng, mesh):
    size, shape = rng.choice([1, 3, 3, 5]), [rng.choice([1, 2]), rng.randint(4, 20), rng.randint(4, 36)]
    conv = {"kind": "conv2d", "op": "conv3d", "input": [*shape, rng.choice([3, 16, 32, 40, 128])]}
    conv |= {"out_channels": rng.choice([3, 32, 64]), "kernel_size": size, "padding": rng.choice([0, size // 2])}
    conv |= _sometimes(rng, 0.3, stride=[2], bias=[False], padding_mode=["replicate"], activation=["silu"])
    return Drawn(conv | _formats(rng), _for_images(rng, mesh))


def _special_conv(rng, mesh):
    """Those that ttnn gives kernels of their own: depthwise, of one row, of one pixel, and of patches."""
    channels, size = rng.choice([3, 32, 40, 96]), rng.choice([2, 3, 4])
    depthwise = {"groups": channels, "out_channels": channels, **_sometimes(rng, 0.4, op=["elementwise"])}
    conv = {"kind": "conv2d", "input": [rng.choice([1, 2]), rng.choice([6, 12]), rng.choice([12, 36]), channels]}
    conv |= {"out_channels": rng.choice([8, 64]), "bias": rng.random() < 0.5}
    conv |= rng.choice(
        [
            {**depthwise, "kernel_size": size, "padding": 1, "stride": rng.choice([1, 2])},
            {**depthwise, "input": [1, 1, 50, channels], "kernel_size": [1, size], "dilation": [1, rng.choice([1, 2])]},
            {"kernel_size": 1, "stride": rng.choice([1, 2])},
            {"kernel_size": size, "stride": size, **_sometimes(rng, 0.5, op=["matmul"])},
        ]
    )
    conv |= _sometimes(rng, 0.4, activation=transformer_cases.ACTIVATIONS)
    return Drawn(conv | _formats(rng), _for_images(rng, mesh))


def _weightless(rng, mesh):
    dim = rng.choice(["time", "height", "width"])
    halo = {"left": rng.randint(0, 2), "right": rng.randint(0, 2), "mode": rng.choice(["zeros", "replicate"])}
    module = rng.choice(
        [
            {"kind": "upsample", "scale_factor": [rng.randint(1, 3), rng.randint(1, 3)]},
            {"kind": "activation", "function": rng.choice(transformer_cases.ACTIVATIONS)},
            {"kind": "halo", "dim": dim, **halo},
            {"kind": "reshard", "dim": dim, "length": rng.choice([5, 12, 16]), "offset": rng.randint(0, 3)},
        ]
    )
    shape = [rng.choice([1, 8, 16]), rng.choice([4, 9, 16]), rng.choice([5, 16, 33]), rng.choice([3, 32, 32, 40])]
    return Drawn({**module, "input": shape, **_formats(rng)}, _for_images(rng, mesh, [dim, dim, "tensor"]))


def _chain(rng, mesh):
    return Drawn(patch_sweep.random_chain(rng), _for_images(rng, mesh))


def _graph(rng, mesh):
    graph = random_graphs.random_graph(rng, steps=3)
    return Drawn(graph, random_graphs.random_mesh(rng, graph, mesh["system"], [mesh["shape"]]))


def _conv3d(rng, mesh):
    return Drawn(conv3d_cases.random_conv3d(rng), conv3d_cases.random_mesh(rng, mesh["system"], [mesh["shape"]]))


def _upsample_time(rng, mesh):
    shape = [1, *(rng.randint(1, 6) for _ in range(3)), rng.choice(conv3d_cases.CHANNELS)]
    layer = {"kind": "upsample_time", "input": shape, "factor": rng.choice([2, 3])}
    return Drawn(layer, conv3d_cases.random_mesh(rng, mesh["system"], [mesh["shape"]]))


def _decoder(rng, mesh):
    decoder = {"kind": "vae_decoder", "input": [1, rng.choice([5, 8]), rng.choice([6, 8]), 4], "norm_num_groups": 8}
    return Drawn({**decoder, "block_out_channels": [32, 32]}, _for_images(rng, mesh, ["height", "width"]))


def _norm(rng, mesh, large=False):
    case = norm_cases.random_case(rng, mesh, large=large)
    if "mode" not in case.module:
        forms = ["local", "fused"] if case.module["kind"] == "group_norm" else ["local", "fused", "gathered"]
        case.module |= _sometimes(rng, 0.2, form=forms)
    return Drawn(case.module, case.mesh)


def _of_tokens(kind, large=False):
    def draw(rng, mesh):
        mesh = transformer_cases.random_mesh(rng, mesh["system"], [mesh["shape"]])
        while (layer := transformer_cases.random_layer(rng, mesh, large=large))["kind"] != kind:
            pass
        return Drawn(layer, mesh)

    return draw


def _wide_conv(rng, mesh):
    channels, size = rng.choice([640, 1280, 1536, 2048, 2560, 4096]), rng.choice([1, 3, 3, 5, 7])
    conv = {"kind": "conv2d", "input": [1, rng.choice([16, 32, 64]), rng.choice([16, 40, 64]), channels]}
    conv |= {"out_channels": rng.choice([32, 320, 1280]), "kernel_size": size, "padding": size // 2}
    conv |= _sometimes(rng, 0.3, shard_layout=["height", "block", "width"], op=["conv3d"], dilation=[2], stride=[2])
    return Drawn(conv | _formats(rng), _for_images(rng, mesh))


def _wide_norm(rng, mesh):
    return _norm(rng, mesh, large=True)


_LINEAR, _MLP, _ATTENTION = map(_of_tokens, ("linear", "mlp", "attention"))
SMALL_KINDS = (
    *(_conv, _norm, _LINEAR, _weightless, _ATTENTION, _special_conv),
    *(_norm, _MLP, _conv_as_conv3d, _norm, _chain, _weightless),
)
LAYER_KINDS = (
    *(image_layer_sweep.conv1d, image_layer_sweep.conv_transpose1d, image_layer_sweep.conv_transpose2d),
    *(image_layer_sweep.padded_conv, image_layer_sweep.bilinear, image_layer_sweep.batch_norm, image_layer_sweep.snake),
    *(partial(image_layer_sweep.pool, kind=f"{how}_pool2d") for how in ("max", "avg")),
    *(partial(image_layer_sweep.adaptive_pool, kind=f"adaptive_{how}_pool2d") for how in ("max", "avg")),
)
WIDE_KINDS = (_wide_conv, _wide_norm, _of_tokens("attention", True), _wide_conv, _wide_norm, _of_tokens("mlp", True))
