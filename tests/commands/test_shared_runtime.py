"""`runtime: shared`: one runtime in the output folder, and never a package without the one that it was made for."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

from shardwright.cli.generate import build_package
from shardwright.emit import share_runtime
from shardwright.files import output
from shardwright.files.atomic import FolderEdit
from shardwright.files.output import MARK, Package
from shardwright.verify.packages import import_mesh

ROOT = Path("generated")
MANIFEST = """\
version: 1
name: {name}
runtime: {runtime}
meshes: {{one: {{system: t3k, shape: [1, 1]}}}}
modules: {{Relu: {{kind: activation, function: relu, input: [1, 32, 32]}}}}
"""


def manifest(name, runtime="shared"):
    Path(f"{name}.yaml").write_text(MANIFEST.format(name=name, runtime=runtime))
    return Path(f"{name}.yaml")


def runtimes():
    return sorted(path.name for path in ROOT.glob("_*"))


def of_another_version(name):
    files = dict(build_package(manifest(name, "own")).files)
    files["_runtime/__init__.py"] += "VERSION = 'older'\n"
    files, runtime = share_runtime(files)
    return Package(name, files, runtime=runtime)


@pytest.fixture
def forgetting_imports():
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.startswith(("_shardwright_", "generated", "first", "second")):
            del sys.modules[name]


@pytest.mark.parametrize(("folder", "prefix"), [(".", "generated."), ("generated", "")])
def test_separate_commands_share_one_runtime(cli, monkeypatch, forgetting_imports, folder, prefix):
    for name in ("first", "second"):
        assert cli("generate", manifest(name)).exit_code == 0
    assert len(runtimes()) == 1
    assert sorted(path.name for path in (ROOT / "first").rglob("*.py")) == ["__init__.py", "__init__.py", "one.py"]
    assert cli("generate", "first.yaml", "--check").exit_code == 0

    monkeypatch.syspath_prepend(Path(folder).absolute())
    first, second = (importlib.import_module(f"{prefix}{name}.one") for name in ("first", "second"))
    errors = importlib.import_module(f"{prefix}first._runtime.errors")
    assert sys.modules[f"{prefix}first"].runtime.Unplanned is second.runtime.Unplanned is errors.Unplanned
    assert issubclass(first.Relu, second.runtime.Layer)


def test_a_neighbour_keeps_its_version_until_it_is_generated_again(cli, forgetting_imports):
    output.write([of_another_version("first"), of_another_version("second")], ROOT)
    (older,) = runtimes()
    assert cli("generate", manifest("first")).exit_code == 0
    assert len(runtimes()) == 2 and cli("generate", "first.yaml", "--check").exit_code == 0
    assert import_mesh(ROOT / "second", "one").runtime.VERSION == "older"
    assert not hasattr(import_mesh(ROOT / "first", "one").runtime, "VERSION")

    assert older in cli("generate", manifest("second"), "--check").stderr
    assert cli("generate", "second.yaml").exit_code == 0
    assert len(runtimes()) == 1 and older not in runtimes()


def test_a_killed_update_leaves_every_package_its_runtime(cli, monkeypatch):
    output.write([of_another_version("first")], ROOT)
    commit, found = FolderEdit.commit, []

    def commit_and_look(edit):
        commit(edit)
        link = (ROOT / "first" / output.RUNTIME_LINK).read_text()
        found.append(any(name in link and (ROOT / name / "_runtime/layer.py").exists() for name in runtimes()))

    monkeypatch.setattr(FolderEdit, "commit", commit_and_look)
    assert cli("generate", manifest("first")).exit_code == 0
    assert found == [True] * 3


def test_changing_the_setting_leaves_nothing_behind_but_the_users_files(cli, contents):
    cli("generate", manifest("first", "own"))
    alone = contents(ROOT)
    cli("generate", manifest("first"))
    (shared,) = runtimes()
    assert not (ROOT / "first/_runtime/layer.py").exists()
    (ROOT / shared / "notes.py").write_text("mine")
    cli("generate", manifest("first", "own"))
    assert contents(ROOT) == {**alone, f"{shared}/notes.py": "mine"}
    assert cli("generate", "first.yaml", "--check").exit_code == 0


def test_an_edit_is_noticed_and_a_strangers_file_is_kept(cli):
    cli("generate", manifest("first"))
    file = ROOT / runtimes()[0] / "_runtime/layer.py"
    file.write_text(f"{MARK}\n")
    assert cli("generate", "first.yaml", "--check").exit_code == 1
    assert "1 file written" in cli("generate", "first.yaml").stdout
    file.write_text("mine\n")
    assert (cli("generate", "first.yaml").exit_code, file.read_text()) == (2, "mine\n")


def test_a_package_that_was_copied_alone_says_what_it_lacks(cli):
    cli("generate", manifest("first"))
    shutil.copytree(ROOT / "first", "elsewhere/first")
    with pytest.raises(ImportError, match=rf"{runtimes()[0]}, which is not there.*`runtime: own`"):
        import_mesh(Path("elsewhere/first"), "one")


def test_verify_runs_the_shared_runtime_on_disk(cli):
    cli("generate", manifest("first"))
    file = ROOT / runtimes()[0] / "_runtime/__init__.py"
    file.write_text(file.read_text() + "Layer.__call__ = lambda self, x: __import__('ttnn').tanh(x)\n")
    run = cli("verify", "first.yaml", "--generated", ROOT)
    assert run.exit_code == 1 and "differs from torch" in " ".join(run.output.split())
