"""A full disk is bad input to `verify`, and no failure of a layer. No child here gets as far as importing ttnn."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

MANIFEST = """
version: 1
name: demo
meshes: {one: {system: n150}}
modules: {Act: {kind: activation, function: relu, input: [1, 32, 32]}}
"""
CRASHES = "import os; os.abort()"
CANNOT_OPEN = """
import shardwright.verify.devices as devices

def open_mesh(*args, **options):
    raise RuntimeError({!r})

devices.open_mesh = open_mesh
"""


@pytest.fixture
def verify(cli, monkeypatch):
    def run(child=CRASHES):
        Path("demo.yaml").write_bytes(MANIFEST.encode())
        Path("sitecustomize.py").write_bytes(child.encode())
        monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
        return cli("verify", "demo.yaml")

    return run


def failing(number):
    def fail(*args, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("holder", "function", "number"),
    [
        (tempfile, "gettempdir", errno.ENOENT),
        (tempfile, "mkdtemp", errno.ENOSPC),
        (Path, "write_text", errno.EDQUOT),
    ],
)
def test_in_the_parent(verify, monkeypatch, holder, function, number):
    monkeypatch.setattr(holder, function, failing(number))
    run = verify()
    assert (run.exit_code, run.stdout) == (2, "")
    assert "full. Free some space, or set TMPDIR" in run.stderr


@pytest.mark.parametrize("child", [CRASHES, CANNOT_OPEN.format("not an ELF file")])
def test_in_a_child_that_does_not_say_why_it_failed(verify, monkeypatch, child):
    assert verify(child).exit_code == 1
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.ENOSPC))
    run = verify(child)
    assert (run.exit_code, run.stdout) == (2, "")
    assert f"the disk of {tempfile.gettempdir()} is full" in run.stderr


def test_of_another_disk_than_the_temporary_folders(verify):
    run = verify(CANNOT_OPEN.format(f"/kernels/brisc.elf: {os.strerror(errno.ENOSPC)}"))
    assert (run.exit_code, run.stdout) == (2, "")
    assert "a disk is full: in opening the mesh, RuntimeError: /kernels/brisc.elf" in run.stderr
