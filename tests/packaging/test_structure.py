import re
from importlib import import_module
from pathlib import Path

import pytest

import shardwright
from shardwright.released_paths import MOVED

SOURCE = Path(shardwright.__file__).parent
UPWARDS = ["errors", "files", "target", "manifest", "graph", "steps", "ops", "passes", "emit", "explain", "importers"]
UPWARDS += ["mock", "simulator", "verify", "cli", "testing"]


@pytest.mark.parametrize("folder", sorted(path.parent.name for path in SOURCE.glob("*/__init__.py")))
def test_no_folder_imports_one_above_it(folder):
    source = "".join(path.read_text() for path in (SOURCE / folder).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) shardwright\.(\w+)", source))
    assert imported <= set(UPWARDS[: UPWARDS.index(folder) + 1])


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_a_released_path_gives_the_present_module(old, new):
    assert import_module(f"shardwright.{old}") is import_module(f"shardwright.{new}")


def test_modules_under_a_released_path_are_imported_once():
    from shardwright.planning.planner import plan_manifest

    assert plan_manifest is import_module("shardwright.passes.planner").plan_manifest
    with pytest.raises(ModuleNotFoundError):
        import_module("shardwright.planning.nothing")
