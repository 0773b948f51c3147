"""`generate`, its cache, and what the command line says when it cannot go on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from shardwright import cli as command_line
from shardwright.files import cache
from shardwright.files.output import MARK
from shardwright.manifest.tree import read_tree

PACKAGE = Path("generated", "demo")
REPOSITORY = Path(__file__).parents[2]


def test_generate_writes_marked_files_and_then_nothing(cli, demo, contents):
    assert cli("generate").exit_code == 0
    assert {"__init__.py", "one.py", "rows.py"} <= set(contents(PACKAGE))
    assert all(text.startswith(MARK) for text in contents(PACKAGE).values())
    assert cli("generate", demo).stdout == f"{PACKAGE}: up to date\n"


def test_check_shows_a_hand_edit_and_writes_nothing(cli, demo, edit, contents):
    assert cli("generate", "--check").exit_code == 1
    assert not PACKAGE.parent.exists()
    cli("generate")
    edit(PACKAGE / "one.py", "class Smooth", "class Rough")
    edited = contents(PACKAGE)

    result = cli("generate", "--check")

    assert (result.exit_code, contents(PACKAGE)) == (1, edited)
    assert "\n-class Rough" in result.stdout
    assert "\n+class Smooth" in result.stdout
    assert "1 file written" in cli("generate").stdout
    assert cli("generate", "--check").exit_code == 0


def test_a_dropped_mesh_is_removed_and_other_packages_stay(cli, demo, edit):
    demo.with_name("other.yaml").write_text(demo.read_text().replace("demo", "other"))
    cli("generate")
    edit(demo, "  one: {system: n150}\n", "")
    assert cli("generate", demo, "--check").exit_code == 1
    assert "1 file removed" in cli("generate", demo).stdout
    assert [str(path) for path in Path("generated").glob("*/one.py")] == ["generated/other/one.py"]


def test_one_bad_manifest_stops_all_writing(cli, demo, edit, contents):
    cli("generate")
    before = contents(PACKAGE)
    edit(demo, "out_channels: 64", "out_channels: 32")
    demo.with_name("worse.yaml").write_text("[")
    result = cli("generate")
    assert (result.exit_code, result.stdout, contents(PACKAGE)) == (2, "", before)


def test_two_manifests_cannot_share_a_name(cli, demo):
    demo.with_name("twin.yaml").write_text(demo.read_text().replace("demo", "Demo"))
    result = cli("generate")
    assert (result.exit_code, PACKAGE.exists()) == (2, False)
    assert "shapes/twin.yaml: error: shapes/demo.yaml also generates" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "shapes/dmeo.yaml"], "Did you mean shapes/demo.yaml?"),
        (["generate", "shapes/demo.yaml/x"], "cannot be read"),
        (["generate", "-o", "shapes/demo.yaml"], "is in the way"),
        (["generate", "-o", "shapes/demo.yaml/out"], "cannot be written"),
        (["explain", "shapes", "--mesh", "row"], "Did you mean `rows`?"),
        (["explain", "shapes", "--module", "X"], "It has Smooth."),
        (["explain", "shapes", "--html", "shapes/demo.yaml"], "already exists"),
        (["explain", "shapes", "--html", "shapes"], "cannot be written"),
    ],
)
def test_bad_arguments_say_what_to_do(arguments, message, cli, demo):
    result = cli(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_verify_says_how_to_get_ttnn(cli, demo, monkeypatch):
    monkeypatch.setattr(command_line, "find_spec", lambda name: None)
    result = cli("verify", demo)
    assert result.exit_code == 2
    assert "pip install '.[verify]'" in result.stderr


def test_output_is_the_same_from_any_process_and_a_second_run_plans_nothing(demo, tmp_path, contents):
    def imports(output, **environment):
        command = [sys.executable, "-X", "importtime", "-m", "shardwright", "generate", demo, "-o", tmp_path / output]
        log = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in log.splitlines()}

    cached = {"SHARDWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
    cold = imports("cold", PYTHONHASHSEED="1", **cached)
    warm = imports("warm", **cached)
    imports("uncached", PYTHONHASHSEED="2", SHARDWRIGHT_NO_CACHE="1", LC_ALL="C")
    assert contents(tmp_path / "cold") == contents(tmp_path / "warm") == contents(tmp_path / "uncached")
    assert cold & {"black", "ttnn", "torch"} == {"black"}
    assert not warm & {"black", "jinja2", "pydantic", "yaml"}


@pytest.mark.parametrize("damage", ["cut short", "overwritten", "another entry", "a file for a folder"])
def test_a_damaged_cache_is_not_believed(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE_DIR", str(tmp_path))
    cache.remember(["input"], lambda: "first")
    (entry,) = tmp_path.iterdir()
    assert cache.remember(["input"], lambda: "second") == "first"
    if damage == "another entry":
        cache.remember(["other input"], lambda: "other")
        next(path for path in tmp_path.iterdir() if path != entry).replace(entry)
    elif damage == "a file for a folder":
        monkeypatch.setenv("SHARDWRIGHT_CACHE_DIR", str(entry))
    else:
        entry.write_bytes(entry.read_bytes()[:-3] if damage == "cut short" else b"rubbish")
    assert cache.remember(["input"], lambda: "second") == "second"


def test_the_cache_is_bounded_and_keeps_what_is_not_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_ENTRIES", 4)
    (tmp_path / "notes.z").touch()
    for number in range(20):
        cache.remember([str(number)], lambda: "text")
    assert len(os.listdir(tmp_path)) <= 5
    assert (tmp_path / "notes.z").exists()


def test_the_schema_takes_real_manifests_and_finds_mistakes(cli, demo):
    validator = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))
    validator.check_schema(validator.schema)
    text = demo.read_text()
    short_forms = text.replace("[1, 4]", "1x4").replace("padding: 1", "padding: [1, 2]")
    for sound in (text, short_forms, *(path.read_text() for path in REPOSITORY.glob("shapes/*.yaml"))):
        validator.validate(parse_yaml_1_2(sound))
    for right, wrong in [("padding", "pading"), ("n150", "n151"), ("size: 3", "size: -3"), ("Smooth", "a-b")]:
        assert not validator.is_valid(parse_yaml_1_2(text.replace(right, wrong)))


def parse_yaml_1_2(text):
    """As editors read it, with `1e-6` a number."""
    return read_tree(text, "m.yaml")[0].plain()
