"""docs/manifest.md and docs/commands.md against the code."""

import re
from pathlib import Path
from typing import get_args

import pytest

from shardwright.cli import main
from shardwright.emit import render_package
from shardwright.manifest import fields, layer, loader, names, parse_manifest, tree
from shardwright.manifest.document import Document
from shardwright.manifest.fields import Record
from shardwright.manifest.kinds.conv import ConvTuning
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.mesh import MeshSpec
from shardwright.manifest.tree import read_tree
from shardwright.manifest.validation import validate
from shardwright.passes.planner import plan_manifest

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "manifest.md").read_text()
HEADINGS = {Document: "Top level", MeshSpec: "Meshes", LayerSpec: "Every layer", ConvTuning: "Conv pins"}
FIELD_TABLE = re.compile(r"^\| field \| default \| meaning \|\n\|[-|]+\n((?:\|.*\n)+)", re.MULTILINE)


def types_in(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from types_in(argument)


def headings(record, found):
    """Of the records within `record`. A layer's is its kind, and any other's is the field that holds it."""
    record.model_rebuild()
    for name, field in record.model_fields.items():
        for inner in types_in(field.annotation):
            if not get_args(inner) and isinstance(inner, type) and issubclass(inner, Record) and inner not in found:
                title = get_args(inner.model_fields["kind"].annotation)[0] if issubclass(inner, LayerSpec) else name
                found[inner] = HEADINGS.get(inner, f"`{title}`")
                headings(inner, found)
    return found


def field_tables():
    """By heading, each row's field and default."""
    _, *parts = re.split(r"^##+ (.*)$", REFERENCE, flags=re.MULTILINE)
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        for table in FIELD_TABLE.findall(text):
            yield heading, [tuple(cell.strip() for cell in row.split("|")[1:3]) for row in table.splitlines()]


RECORDS = {**headings(Document, {}), **HEADINGS}


def test_each_record_has_one_table():
    assert sorted(heading for heading, _ in field_tables()) == sorted(RECORDS.values())


@pytest.mark.parametrize("record", RECORDS, ids=RECORDS.get)
def test_a_table_has_its_records_fields_and_defaults(record):
    rows = dict(field_tables())[RECORDS[record]]
    inherited = {name for base in record.__mro__[1:] if base in RECORDS for name in base.model_fields}
    own = {f"`{name}`": field for name, field in record.model_fields.items() if name not in inherited}
    assert sorted(name for name, _ in rows) == sorted(own)
    for name, default in rows:
        field = own[name]
        assert (default == "required") == field.is_required(), name
        if value := re.fullmatch("`([^`]*)`", default):
            written = read_tree(value[1], "manifest.md")[0].plain()
            assert validate(field.rebuild_annotation(), written) == (field.default, []), name
        elif default != "required":  # words stand for a default that sets nothing
            is_unset = field.default in (None, {}) or (
                isinstance(field.default, Record) and not field.default.model_fields_set
            )
            assert default and is_unset, name


def test_every_choice_is_named():
    types = [
        inner for record in RECORDS for field in record.model_fields.values() for inner in types_in(field.annotation)
    ]
    assert {choice for choice in types if isinstance(choice, str) and f"`{choice}`" not in REFERENCE} == set()


def test_no_other_page_has_a_table_of_manifest_fields():
    names = {f"`{name}`" for record in RECORDS for name in record.model_fields}
    for page in set(DOCS.glob("*.md")) - {DOCS / "manifest.md"}:
        for header, table in re.findall(r"^(\|.*)\n\|[-|]+\n((?:\|.*\n)+)", page.read_text(), re.MULTILINE):
            listed = [row.split("|")[1].strip() in names for row in table.splitlines()]
            assert "field" not in header or 2 * sum(listed) <= len(listed), f"{page.name}: {header}"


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
