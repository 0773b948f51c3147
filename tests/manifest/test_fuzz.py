"""Whatever a file holds, the loader gives a manifest or errors with places, and a manifest is planned or refused."""

import copy
import json
import os
from contextlib import suppress

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import ShardwrightError
from shardwright.files.text import decode
from shardwright.manifest import parse_manifest
from shardwright.manifest.schema import schema_text
from shardwright.passes.planner import plan_manifest

SEED = """\
version: 1
name: demo
x-conv: &conv {kind: conv2d, out_channels: 8, kernel_size: [3, 3], padding: 1}
meshes:
  a: {system: t3k, shape: [1, 2], parallel: {height: 1}, collectives: {links: 1}}
modules:
  Conv: {<<: *conv, input: [[1, 16, 16, 8]], slices: {count: 1}, per_mesh: {a: {keys: {weight: w}}}}
  Block:
    kind: sequential
    input: [1, 8, 8, 8]
    residual: [[first, first]]
    layers: {first: *conv, up: {kind: upsample}}
"""
FUZZ = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 200)), derandomize=True, deadline=None, database=None)

RECORDS = json.loads(schema_text())["$defs"].values()
FIELDS = sorted({field for record in RECORDS for field in record["properties"]})
WORDS = [*FIELDS, "a", "auto", "same", "ttnn", "sequential", "conv2d", "sharded", "width", "2x4", "1e3", "", "none"]
SCALARS = st.sampled_from(WORDS) | st.integers(-1, 9) | st.sampled_from([None, True, 0.5, 2**26, 10**30, "\0\u202e"])
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=4) | st.dictionaries(st.sampled_from(WORDS), v, max_size=2), max_leaves=5
)
SYNTAX = st.sampled_from([*"[]{}:,&*!|>'\"#%?-\t\n \\", "<<", "---", "*conv", "\\ud800", "\x85", "\u2028", "\ufeff"])


def load(data):
    try:
        return parse_manifest(decode(data, "m.yaml"), "m.yaml")
    except ShardwrightError as error:
        assert error.problems
        assert all(problem.location.file == "m.yaml" and problem.message.isprintable() for problem in error.problems)
        return None


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_the_seed_is_sound():
    assert plan_manifest(load(SEED.encode())).meshes


@FUZZ
@given(
    st.lists(
        st.tuples(st.integers(0, len(SEED)), st.integers(0, 6), SYNTAX.map(str.encode) | st.binary(max_size=3)),
        min_size=1,
        max_size=4,
    )
)
def test_damaged_text(edits):
    data = bytearray(SEED.encode())
    for start, length, inserted in edits:
        data[start : start + length] = inserted
    load(bytes(data))


@FUZZ
@given(st.data())
def test_wrong_values(data):
    document = copy.deepcopy(yaml.safe_load(SEED))
    parent, key = data.draw(st.sampled_from(list(places(document))))
    if isinstance(parent, dict) and data.draw(st.booleans()):
        key = data.draw(st.sampled_from(FIELDS))
    parent[key] = data.draw(VALUES)
    if manifest := load(yaml.safe_dump(document, sort_keys=False).encode()):
        with suppress(ShardwrightError):
            plan_manifest(manifest)
