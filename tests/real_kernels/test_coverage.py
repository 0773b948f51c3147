"""The catalogue has a case for all that the generator can emit. This needs no tools."""

import ast
import re
from functools import cache
from pathlib import Path
from typing import get_args

import pytest

import shardwright
import shardwright_templates
from real_kernels.catalogue import CASES
from real_kernels.forms import NO_KERNEL, forms_in
from real_kernels.random_modules import (
    LAYER_KINDS,
    small_embedding,
    small_graph,
    small_language_model,
    small_layer,
    small_module,
    small_video,
)
from shardwright.manifest import find_manifests, load_manifest
from shardwright.manifest.functions import MATHEMATICS, MORE_ACTIVATIONS
from shardwright.manifest.kinds import AnyLayer
from shardwright.passes.planner import plan_manifest
from support import plan_of

GENERATOR, RUNTIME = Path(shardwright.__file__).parent, Path(shardwright_templates.__file__).parent / "package"

# Ops whose names the generator puts together. A new pattern has to be listed here with all that it can spell.
SPELLED = {
    "ttnn.{function}": [
        "ttnn.maximum",
        "ttnn.minimum",
        *(f"ttnn.{name}" for name in (*MATHEMATICS, *MORE_ACTIVATIONS, "clamp", "pow", "eq", "ne", "max", "sum")),
        "ttnn.silu",
        "ttnn.relu",
        "ttnn.sigmoid",
        "ttnn.tanh",
        "ttnn.add",
        "ttnn.multiply",
    ],
    "ttnn.{name}": ["ttnn.add", "ttnn.subtract", "ttnn.multiply", "ttnn.addcmul"],
    "ttnn.{norm.op}": ["ttnn.rms_norm", "ttnn.layer_norm"],
    "ttnn.{norm.op}_pre_all_gather": ["ttnn.rms_norm_pre_all_gather", "ttnn.layer_norm_pre_all_gather"],
    "ttnn.{norm.op}_post_all_gather": ["ttnn.rms_norm_post_all_gather", "ttnn.layer_norm_post_all_gather"],
    "ttnn.experimental.dit_fused_distributed_{norm.op.replace('_', '')}": [
        "ttnn.experimental.dit_fused_distributed_rmsnorm",
        "ttnn.experimental.dit_fused_distributed_layernorm",
    ],
    "ttnn.{dtype}": [],
    "ttnn.{layout.upper()}_LAYOUT": [],
}
# These run on the host, or only move and allocate memory. Every case calls some of them.
ON_THE_HOST = re.compile(
    r"ttnn\.(experimental\.)?(init_|create_|prepare_|get_|is_|allocate_|(from|to)_(torch|device)|(dump|load)_tensor"
    r"|copy_host_to_device|num_cores_to_corerangeset"
    r"|bfloat|float|.*_create_stats_buffer)"
)
# `update_weights` calls it, in every case.
OUTSIDE_FORWARD = {"ttnn.copy"}
# The runtime's loop over chunks calls it, in the case `video_in_chunks`.
OUTSIDE_FORWARD |= {"ttnn.experimental.slice_write"}


@cache
def catalogued():
    return set().union(*(forms_in(case.plan()) for case in CASES.values()))


def ops_named_in(source):
    tree = ast.parse(source)
    patterns = [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]
    pieces = {piece for pattern in patterns for piece in pattern.values}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            yield ast.unparse(node.func)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in pieces:
            yield node.value
    for pattern in patterns:
        text = "".join(
            p.value if isinstance(p, ast.Constant) else f"{{{ast.unparse(p.value)}}}" for p in pattern.values
        )
        if re.match(r"ttnn\.[a-z{]\S*(, '.*)?$", text):
            assert text in SPELLED, f"list the ops that `{text}` can spell in SPELLED"
            yield from SPELLED[text]


def without_a_case(sources):
    named = {
        name for source in sources for name in ops_named_in(source) if re.fullmatch(r"ttnn\.[a-z][a-z0-9_.]*", name)
    }
    ops = {name for name in named if not ON_THE_HOST.match(name)} - NO_KERNEL - OUTSIDE_FORWARD
    return ops - {op for op, _ in catalogued()}


def test_every_op_that_the_source_names_has_a_case():
    files = [path for folder in ("target", "steps", "ops", "passes") for path in (GENERATOR / folder).rglob("*.py")]
    assert without_a_case(path.read_text() for path in [*files, *RUNTIME.rglob("*.py")]) == set()


def test_a_new_op_is_noticed():
    assert without_a_case(['b.emit("x", call("ttnn.cumprod", x))', "ttnn.tan(x)"]) == {"ttnn.cumprod", "ttnn.tan"}
    with pytest.raises(AssertionError, match="list the ops"):
        without_a_case(['call(f"ttnn.{kind}_pool2d")'])


@pytest.mark.parametrize("machine", ["wormhole", "two"])
def test_every_form_of_random_modules_has_a_case(machine):
    for seed in range(60):
        for drawn in (small_module(machine, seed), small_graph(machine, seed)):
            assert forms_in(drawn.plan()) - catalogued() == set(), drawn


@pytest.mark.parametrize("machine", ["wormhole", "two"])
def test_every_form_of_random_image_and_audio_layers_has_a_case(machine):
    for seed in range(2 * len(LAYER_KINDS)):
        assert forms_in((drawn := small_layer(machine, seed)).plan()) - catalogued() == set(), drawn


@pytest.mark.parametrize("machine", ["wormhole", "two"])
def test_every_form_of_random_language_models_has_a_case(machine):
    for seed in range(12):
        assert forms_in((drawn := small_language_model(machine, seed)).plan()) - catalogued() == set(), drawn


def test_every_form_of_real_models_has_a_case():
    for path in find_manifests([Path(__file__).parents[2] / "shapes"]):
        assert forms_in(plan_manifest(load_manifest(path))) - catalogued() == set(), path.name


def test_a_new_form_is_noticed():
    module = {"kind": "rms_norm", "input": [1, 32, 256], "eps": 1e-6}
    assert ("ttnn.rms_norm", "in L1") in forms_in(plan_of({**module, "mode": "decode"})) - forms_in(plan_of(module))


def test_the_sweep_draws_every_kind():
    kinds = {get_args(spec.model_fields["kind"].annotation)[0] for spec in get_args(get_args(AnyLayer)[0])}
    drawn = [small_graph("wormhole", 0), *(small_module("wormhole", seed) for seed in range(120))]
    drawn += (small_layer("wormhole", seed) for seed in range(len(LAYER_KINDS)))
    drawn += (small_video("wormhole", seed) for seed in (0, 7))
    drawn += (small_embedding("wormhole", seed) for seed in range(12))
    drawn.append(small_language_model("wormhole", 0))
    assert {case.module["kind"] for case in drawn} == kinds
