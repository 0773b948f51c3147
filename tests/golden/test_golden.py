"""Output against what was last reviewed. `pytest tests/golden --accept` rewrites it: then read the diff.

A folder in code/ or errors/ is a case. To add one, write its manifest.yaml and accept.
"""

import shutil
from pathlib import Path

import pytest

from shardwright.cli.generate import build_package
from shardwright.manifest import find_manifests, load_manifest

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]


def cases(kind):
    return pytest.mark.parametrize("case", sorted((HERE / kind).iterdir()), ids=lambda case: case.name)


@pytest.mark.parametrize("manifest", find_manifests([REPOSITORY / "shapes"]), ids=lambda path: path.name)
def test_generated_matches_shapes(manifest, cli, accept):
    result = cli("generate", manifest, "-o", REPOSITORY / "generated", *([] if accept else ["--check"]))
    assert result.exit_code == 0, result.output[:4000]


def test_every_generated_package_has_a_manifest():
    named = {load_manifest(path).name for path in find_manifests([REPOSITORY / "shapes"])}
    assert {path.parent.name for path in REPOSITORY.glob("generated/[!_]*/__init__.py")} <= named


@cases("code")
def test_code(case, accept):
    """The runtime and `__init__.py` are the same in every package, and generated/ holds them."""
    files = build_package(case / "manifest.yaml").files
    produced = {f"{mesh}.py": files[f"{mesh}.py"] for mesh in load_manifest(case / "manifest.yaml").meshes}
    if accept:
        for path in case.glob("*.py"):
            path.unlink()
        for name, text in produced.items():
            (case / name).write_text(text)
    assert produced == {path.name: path.read_text() for path in case.glob("*.py")}


@cases("errors")
def test_error_text(case, cli, accept):
    shutil.copy(case / "manifest.yaml", ".")
    result = cli("generate", "manifest.yaml")
    assert (result.exit_code, result.stdout, Path("generated").exists()) == (2, "", False)
    if accept:
        (case / "stderr.txt").write_text(result.stderr)
    assert result.stderr == (case / "stderr.txt").read_text()
