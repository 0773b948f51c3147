"""Overrides, places of errors, and limits."""

import pytest

from shardwright.errors import ShardwrightError
from shardwright.files.text import MAX_FILE_BYTES
from shardwright.manifest import find_manifests, load_manifest, parse_manifest

PINNED = """\
version: 1
name: demo
meshes: {one: {system: n150}, two: {system: n300}}
modules:
  Block:
    kind: sequential
    input: [1, 64, 64, 32]
    layers:
      conv:
        kind: conv2d
        out_channels: 32
        kernel_size: 3
        slices: {direction: height}
        per_mesh:
          two:
            slices: {count: 2}
"""


def test_per_mesh_is_merged_on_its_mesh_alone():
    modules = parse_manifest(PINNED).modules
    slices = {mesh: modules[mesh]["Block"].layers["conv"].slices for mesh in modules}
    assert (slices["one"].direction, slices["one"].count) == ("height", None)
    assert (slices["two"].direction, slices["two"].count) == ("height", 2)


def test_a_field_is_located_where_it_was_written_for_that_mesh():
    locate, path = parse_manifest(PINNED).locate, ("modules", "Block", "layers", "conv", "slices", "count")
    assert (str(locate(path, "two")), locate(path, "one").line) == ("manifest.yaml:16:29", 13)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('{"model_type": "llama", "hidden_size": 64}', "shardwright import"),
        (PINNED.replace("slices: {direction: height}", "padding: [1, 2, 3]"), "[height, width] or [top,"),
    ],
)
def test_a_common_slip_gets_one_error_with_the_way_out(text, advice):
    with pytest.raises(ShardwrightError) as raised:
        parse_manifest(text)
    (problem,) = raised.value.problems
    assert advice in problem.message


def test_every_error_is_reported_at_once_in_order():
    broken = PINNED.replace("n150", "n15").replace("kernel_size", "kernal").replace("count: 2", "count: 0")
    with pytest.raises(ShardwrightError) as raised:
        parse_manifest(broken)
    assert [problem.location.line for problem in raised.value.problems] == [3, 12, 16]
    assert "Did you mean `kernel_size`?" in raised.value.problems[1].message


@pytest.mark.parametrize(
    "name", ["class", "a-b", "../up", "a.b", "1st", "_runtime", '"a\\nimport os"', "caf\u00e9", "''"]
)
@pytest.mark.parametrize("place", ["demo", "one", "Block", "conv"])
def test_only_identifiers_are_names(place, name):
    with pytest.raises(ShardwrightError, match=r"cannot be a name|keyword"):
        parse_manifest(PINNED.replace(place, name, 1))


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 100_000,
        "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40)),
        "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200)),
        PINNED.replace(
            "    layers:",
            "    repeat: 4096\n    layers:\n" + "".join(f"      a{i}: {{kind: upsample}}\n" for i in range(9)),
        ),
    ],
    ids=["nesting", "aliases", "nesting by aliases", "repeats"],
)
def test_limits_are_stated(text):
    with pytest.raises(ShardwrightError, match="limit"):
        parse_manifest(text)


def test_a_huge_dimension_is_refused():
    with pytest.raises(ShardwrightError, match="at most 67108864"):
        parse_manifest(PINNED.replace("64, 64", "64, 99999999999999999999"))


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "m.yaml").write_text(PINNED + "#" * MAX_FILE_BYTES)
    with pytest.raises(ShardwrightError, match="limit of 4 MiB"):
        load_manifest(tmp_path / "m.yaml")


def test_folders_stand_for_their_manifests_once_each(tmp_path):
    for name in ("b.yaml", "a.YML", "more/c.yaml", "._b.yaml", ".git/d.yaml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    found = find_manifests([tmp_path / "b.yaml", tmp_path])
    assert [str(path.relative_to(tmp_path)) for path in found] == ["b.yaml", "a.YML", "more/c.yaml"]


@pytest.mark.parametrize(
    ("fields", "culprit", "message"),
    [
        ("kind: upsample, scale_factor: [2, true]", "true", "takes a whole number here, not true"),
        ("kind: upsample, scale_factor: [1, 2, 3]", "[1, 2, 3]", "takes a list of 2, not a list of 3"),
        ("kind: conv2d, out_channels: 8, kernel_size: 3, padding: [1, '-7']", "'-7'", "at least 0, not -7"),
        ("kind: conv2d, out_channels: 8, kernel_size: 3, slices: tnn", "tnn", "a mapping (`name: value`) or ttnn"),
        ("kind: rms_norm, eps: 1, mode: [decod]", "decod", "Did you mean `decode`?"),
        ("kind: rms_norm, eps: -1", "-1", "above 0, not -1"),
        ("kind: attention, heads: 1, rope: {thetta: 1}", "thetta", "Did you mean `theta`?"),
        ("kind: upsample, parallel: {height: true}", "true", "takes 0 or 1"),
        ("kind: upsample, parallel: {height: 0, Height: 1}", "Height", "`height` is repeated"),
        ("kind: upsample, keys: {a b: c}", "a b", "is not a checkpoint name"),
        ("kind: sequential, layers: {a: {kind: [mlp]}}", "[mlp]", "`kind` takes activation, "),
        ("kind: sequential, layers: {first: {type: mlp}}", "first", "needs `kind`, not `type`"),
        ("kind: graph, inputs: {x: {B: 1, S: -3}}, forward: return silu(x)", "-3", "`S` must be at least 1"),
    ],
)
def test_one_mistake_gets_one_message_where_it_is_written(fields, culprit, message):
    line = f"modules: {{M: {{input: [1, 8, 8, 8], {fields}}}}}"
    with pytest.raises(ShardwrightError) as raised:
        parse_manifest(f"{line}\nversion: 1\nname: demo\nmeshes: {{one: {{system: n150}}}}")
    (problem,) = raised.value.problems
    assert message in problem.message
    assert problem.location.column == line.index(culprit) + 1
