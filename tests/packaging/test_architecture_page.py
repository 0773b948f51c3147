"""docs/architecture.md against the code."""

import re
from pathlib import Path

from shardwright.emit import render_package
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "generator" / "shardwright"
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def test_every_folder_is_listed():
    folders = {path.parent.name for path in SOURCE.glob("*/__init__.py")}
    assert folders - set(re.findall(r"^\| `(\w+)/` \|", PAGE, re.MULTILINE)) == set()


def test_every_file_that_is_named_exists():
    files = [str(path) for folder in ("generator", "templates", "tests") for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_example_generates_the_code_that_is_shown():
    manifest, shown = (re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1] for language in ("yaml", "python"))
    code = render_package(plan_manifest(parse_manifest(manifest)), formatted=False)["tp2.py"]
    assert [line for line in shown.splitlines() if line.strip().removesuffix("...)") not in code] == []
