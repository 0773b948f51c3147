"""docs/manifest.md and docs/commands.md against the code."""

import json
import re
from pathlib import Path

import pytest

from shardwright.cli import main
from shardwright.emit import render_package
from shardwright.manifest import fields, layer, loader, names, parse_manifest, tree
from shardwright.manifest.schema import schema_text
from shardwright.passes.planner import plan_manifest

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "manifest.md").read_text()


def test_every_field_and_kind_is_named():
    schema = json.loads(schema_text())
    records = [record["properties"] for record in (schema, *schema["$defs"].values())]
    words = {word for record in records for word in (*record, record.get("kind", {}).get("const", "kind"))}
    assert {word for word in words if f"`{word}`" not in REFERENCE} == set()


def test_the_limits_are_those_in_force():
    limits = (tree.MAX_DEPTH, tree.MAX_VALUES, fields.MAX_DIMENSION, layer.MAX_SHAPES, loader.MAX_MESHES)
    stated = re.findall(r"\| ([0-9,]+)", REFERENCE.partition("| nesting")[2])
    assert stated == [f"{limit:,}" for limit in (*limits, loader.MAX_LAYERS, names.MAX_NAME_LENGTH)]


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL), ids=lambda text: text.split()[3]
)
def test_examples_generate(example):
    manifest = parse_manifest(example)
    assert {f"{mesh}.py" for mesh in manifest.meshes} <= set(render_package(plan_manifest(manifest), formatted=False))


@pytest.mark.parametrize("name", main.commands)
def test_every_command_and_option_is_named(name):
    manual = (DOCS / "commands.md").read_text()
    section = manual.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    options = [parameter.opts for parameter in main.commands[name].params if parameter.param_type_name == "option"]
    assert f"`{name}`" in manual
    assert [spellings for spellings in options if not any(spelling in section for spelling in spellings)] == []
