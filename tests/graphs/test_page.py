"""docs/graphs.md against the code. tests/pipelines/test_manual.py runs its examples."""

import re
from pathlib import Path

from shardwright.graph import pins
from shardwright.manifest import blocks, fields, forward, parse_manifest, wiring
from shardwright.manifest.functions import FUNCTIONS
from shardwright.manifest.kinds.conv import ConvTuning
from shardwright.passes import expand
from shardwright.passes.fuse import FUSIONS
from shardwright.passes.planner import plan_manifest

PAGE = (Path(__file__).parents[2] / "docs" / "graphs.md").read_text()


def section(heading):
    return PAGE.partition(f"# {heading}\n")[2].partition("\n##")[0]


def first_column(heading):
    cells = re.findall(r"^\| (.*?) \|", section(heading), re.MULTILINE)
    return [code for cell in cells for code in re.findall("`(.*?)`", cell)]


def test_the_table_has_every_function_with_its_parameters():
    def usage(name, parameters):
        listed = (key if its.is_required else f"{key}={its.default}" for key, its in parameters.items())
        return f"{name}({', '.join(listed)})"

    assert sorted(first_column("Functions")) == sorted(usage(*function) for function in FUNCTIONS.items())


def test_the_table_has_every_fusion():
    assert sorted(first_column("Fusions")) == sorted(FUSIONS)


def test_every_pin_is_listed():
    listed = set(re.findall(r"`(\w+)`", section("`pins`").partition("can be pinned:")[2]))
    assert pins.PINNABLE - set(ConvTuning.model_fields) - listed == set()


def test_the_example_of_pins_reaches_its_layers():
    manifest, pinned = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[:2]
    indented = "".join(f"    {line}\n" for line in pinned.splitlines())
    (mesh,) = plan_manifest(parse_manifest(manifest.replace("  RunningSum:", f"{indented}  RunningSum:"))).meshes
    layers = dict(mesh.modules[0].cases[0].walk())
    assert "bfloat8_b" in {weight.dtype for weight in layers["blocks.0.norm1.linear"].parameters}
    assert {weight.mesh_axes for weight in layers["blocks.1.norm1.linear"].parameters} <= {(None,) * 2, (None,) * 4}


def test_the_limits_are_those_in_force():
    limits = (
        *(forward.MAX_FORWARD_CHARACTERS, wiring.MAX_OPERATIONS, forward.MAX_EXPRESSION_DEPTH, wiring.MAX_CHUNKS),
        *(blocks.MAX_LAYERS, blocks.MAX_LAYER_DEPTH, fields.MAX_RANK, expand.MAX_VALUES, pins.MAX_PATTERN_LENGTH),
    )
    assert re.findall(r"\| ([0-9,]+) \|", section("Limits")) == [f"{limit:,}" for limit in limits]
