import pytest

from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from support import module_plan, verified

TENSOR = {"shape": [1, 4], "parallel": {"tensor": 1}}
BLOCK = {
    "kind": "graph",
    "layers": {"mod.linear": {"kind": "linear", "out_features": 128}, "ff": {"kind": "mlp", "hidden_features": 256}},
    "forward": "x = ff(mod.linear(x))\nreturn x",
    "repeat": 4,
}
MODEL = {"kind": "graph", "inputs": {"x": [1, 32, 128]}, "layers": {"blocks": BLOCK}, "forward": "return blocks(x)"}


def pinned(module, name="split", mesh=TENSOR):
    layers = module_plan(module, mesh).cases[0].walk()
    return {
        path: its.value
        for path, layer in layers
        for its in layer.decisions
        if (its.name, its.origin) == (name, "pinned")
    }


def test_a_pattern_reaches_layers_at_any_depth_and_a_later_one_wins():
    pins = {"*.linear": {"split": "in"}, "blocks.2.*": {"split": "none"}}
    expected = {f"blocks.{index}.mod.linear": "in" for index in (0, 1, 3)}
    expected |= {f"blocks.2.{name}": "none" for name in ("mod.linear", "ff.up_proj", "ff.down_proj")}
    assert pinned({**MODEL, "pins": pins}) == expected
    verified({**MODEL, "pins": pins}, TENSOR)


def test_copies_have_the_checkpoints_numbers_and_each_has_its_blocks_own_pins():
    block = {**BLOCK, "repeat": 2, "first": 3, "pins": {"mod.linear": {"split": "in"}}}
    model = {**MODEL, "layers": {"blocks": block}, "pins": {"blocks.4.mod.linear": {"split": "none"}}}
    assert list(pinned(model).values()) == ["in", "none"]
    alone = {**BLOCK, "inputs": MODEL["inputs"], "pins": {"1.mod.linear": {"split": "in"}}}
    assert pinned(alone) == {"layers.1.mod.linear": "in"}


def test_copies_that_no_pattern_tells_apart_share_a_plan():
    model = {**MODEL, "layers": {"blocks": {**BLOCK, "repeat": 30}}, "pins": {"blocks.*.linear": {"split": "out"}}}
    assert len(set(module_plan(model, TENSOR).cases[0].children.values())) <= 3


def test_pins_reach_into_the_built_in_kinds():
    decoder = {"kind": "vae_decoder", "input": [1, 8, 8, 4], "pins": {"mid_block.*.norm2": {"form": "composite"}}}
    assert set(pinned(decoder, "form", {})) == {"mid_block.resnets.0.norm2", "mid_block.resnets.1.norm2"}


def test_a_pinned_record_keeps_the_layers_other_settings():
    linear = {"kind": "linear", "out_features": 32, "compute": {"fp32_accumulation": False}}
    module = {
        "kind": "sequential",
        "input": [1, 32, 32],
        "layers": {"0": linear},
        "pins": {"0": {"compute": {"fidelity": "LoFi"}}},
    }
    (layer,) = module_plan(module).cases[0].children.values()
    settings = next(dict(its.value.keywords) for its in layer.members if its.name == "compute_config")
    assert (settings["math_fidelity"].path, settings["fp32_dest_acc_en"]) == ("ttnn.MathFidelity.LoFi", False)


MANIFEST = """\
version: 1
name: pins
meshes: {m: {system: n300}}
modules:
  Layer:
    kind: sequential
    input: [1, 32, 64]
    layers: {attn: {kind: attention, heads: 2}, ff: {kind: mlp, hidden_features: 64}}
    pins:
      PIN
"""


@pytest.mark.parametrize(
    ("pin", "culprit", "complaint"),
    [
        ("atn: {q_chunk: 32}", "atn", "no inner layer matches `atn`. Did you mean `attn`"),
        ("ff: {split: in}", "in}", "no layer that matches `ff` has `split`"),
        ("attn: {heads: 1}", "1}", "`heads` cannot be pinned"),
        ("ff.*: {split: sideways}", "sideways", "`split` takes"),
        ("attn: {q_chunk: 33}", "33", "multiple of 32"),
    ],
)
def test_a_bad_pin_is_refused_at_the_pin(pin, culprit, complaint):
    with pytest.raises(ShardwrightError, match=complaint) as raised:
        plan_manifest(parse_manifest(MANIFEST.replace("PIN", pin)))
    location = raised.value.problems[0].location
    assert (location.line, location.column) == (10, 7 + pin.index(culprit))
