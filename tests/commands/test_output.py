"""A package is old or new, never a mixture, and only our own files change."""

import errno
import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwright.errors import ShardwrightError
from shardwright.files import atomic
from shardwright.files.output import MARK, Package, compare, write


def package(version, *names, name="demo"):
    return Package(name, dict.fromkeys(names, f"{MARK}\nVERSION = {version}\n"))


OLD = package(1, "__init__.py", "a.py", "gone.py", "_runtime/r.py")
NEW = package(2, "__init__.py", "a.py", "added.py", "_runtime/r.py")

# Dies, as if killed, just before its nth call to the file system.
DYING_RUN = f"""
import os, sys
from pathlib import Path
from shardwright.files.output import Package, write

calls_left = int(sys.argv[2])
def count(event, arguments):
    global calls_left
    if event == "open" or event.startswith(("os.", "shutil.", "ctypes.")):
        calls_left -= 1
        if calls_left < 0:
            os._exit(9)
sys.addaudithook(count)
write([{NEW!r}], Path(sys.argv[1]))
"""


@pytest.fixture
def folder(tmp_path):
    write([OLD], tmp_path)
    return tmp_path / "demo"


@pytest.fixture(params=["swapped", "file by file"])
def either_way(request, monkeypatch):
    if request.param != "swapped":
        monkeypatch.setattr(atomic, "_swap", lambda first, second: False)


def identity(path):
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns, status.st_mode


@pytest.mark.usefixtures("either_way")
def test_only_changed_files_of_ours_are_touched(folder, contents):
    theirs = {"notes.txt": "mine", "extra.py": "x = 1", "a.py.bak": MARK, "a copy.py": MARK, "old/a.py": MARK}
    (folder / "old").mkdir()
    for name, text in theirs.items():
        (folder / name).write_text(text)
    (folder / "link.py").symlink_to("a.py.bak")
    kept = {name: identity(folder / name) for name in (*theirs, "link.py", "a.py")}
    inode = folder.stat().st_ino
    new = Package("demo", {**NEW.files, "a.py": OLD.files["a.py"]})

    write([new], folder.parent)

    assert contents(folder) == {**new.files, **theirs, "link.py": MARK}
    assert {name: identity(folder / name) for name in kept} == kept
    assert (folder.stat().st_ino, os.listdir(folder.parent)) == (inode, ["demo"])


@pytest.mark.parametrize("obstacle", ["file", "link", "folder", "linked parent"])
def test_what_we_did_not_write_is_never_replaced(obstacle, folder, contents):
    outside = folder.parent / "outside"
    if obstacle == "file":
        (folder / "added.py").write_text("mine")
    elif obstacle == "link":
        outside.write_text(MARK)
        (folder / "added.py").symlink_to(outside)
    elif obstacle == "folder":
        (folder / "added.py").mkdir()
    else:
        (folder / "_runtime").rename(outside)
        (folder / "_runtime").symlink_to(outside)
    before = contents(folder.parent)
    with pytest.raises(ShardwrightError, match="did not write"):
        write([NEW], folder.parent)
    assert contents(folder.parent) == before


def test_a_package_that_is_a_link_stays_one(folder, contents):
    real = folder.rename(folder.with_name("real"))
    folder.symlink_to(real)
    write([NEW], folder.parent)
    assert folder.is_symlink()
    assert contents(real) == NEW.files


def test_bytecode_of_a_changed_file_goes(folder):
    (folder / "__pycache__").mkdir()
    for name in ("a.cpython-312.pyc", "gone.cpython-312.pyc", "theirs.cpython-312.pyc"):
        (folder / "__pycache__" / name).touch()
    assert compare([OLD], folder.parent) == {"demo": []}
    write([NEW], folder.parent)
    assert os.listdir(folder / "__pycache__") == ["theirs.cpython-312.pyc"]


def test_a_checkout_with_crlf_is_up_to_date(folder):
    (folder / "a.py").write_bytes(OLD.files["a.py"].replace("\n", "\r\n").encode())
    assert compare([OLD], folder.parent) == {"demo": []}


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("files_that_fit", range(5))
def test_a_full_disk_leaves_every_package_as_it_was(files_that_fit, folder, contents, monkeypatch):
    before, calls = contents(folder.parent), itertools.count()

    def fsync(descriptor):
        if next(calls) >= files_that_fit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ShardwrightError, match="No space left"):
        write([NEW, package(1, "b.py", name="second")], folder.parent)
    assert (contents(folder.parent), os.listdir(folder.parent)) == (before, ["demo"])


def test_a_run_that_dies_at_any_point_leaves_a_whole_package(tmp_path, contents):
    survivors = set()
    for calls in itertools.count(0, 3):
        write([OLD], tmp_path)
        assert os.listdir(tmp_path) == ["demo"]  # the last run's draft is cleared away
        (tmp_path / "demo" / "notes.txt").write_text("mine")
        status = subprocess.run([sys.executable, "-c", DYING_RUN, tmp_path, str(calls)]).returncode
        left = contents(tmp_path / "demo")
        assert left.pop("notes.txt") == "mine"
        assert left in (OLD.files, NEW.files)
        if status != 9:
            break
        survivors.add(left == NEW.files)
    assert (status, survivors) == (0, {False, True})


def test_runs_at_once_take_turns(tmp_path, contents):
    versions = [package(number, "__init__.py", f"only_{number}.py", "_runtime/r.py") for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda version: write([version], tmp_path), versions))
    assert contents(tmp_path / "demo") in [version.files for version in versions]
    assert os.listdir(tmp_path) == ["demo"]
