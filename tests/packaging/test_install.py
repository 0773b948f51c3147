"""Installed into an environment of its own, with neither ttnn nor torch, it generates."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
MANIFEST = """\
version: 1
name: demo
meshes: {pair: {system: n300}}
modules:
  Smooth: {kind: conv2d, input: [1, 64, 64, 32], out_channels: 32, kernel_size: 3, padding: 1}
  Nested: {kind: sequential, input: [1, 32, 64], layers: {norm: {kind: rms_norm, eps: 1e-6}}}
"""
IMPORT_ALONE = """
import sys
sys.modules["shardwright"] = sys.modules["shardwright_templates"] = None
from app.layers.demo.pair import Smooth
print(Smooth.__module__)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)


def succeed(*command, cwd):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def copy_source(source):
    for folder in ("generator", "templates"):
        shutil.copytree(REPOSITORY / folder, source / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / file, source)


def as_wheel(source):
    succeed(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", source.parent, cwd=source)
    return next(source.parent.glob("*.whl"))


def as_git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Source"]):
        succeed("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def oldest_python():
    """3.10 if the machine has one, since it reads annotations otherwise than later releases do."""
    found = (shutil.which("python3.10"), *Path.home().glob(".pyenv/versions/3.10*/bin/python"))
    return next((path for path in found if path and not run(path, "-V", cwd=REPOSITORY).returncode), sys.executable)


@pytest.mark.parametrize("distribute", [as_wheel, as_git_url])
def test_an_installed_copy_generates(distribute, tmp_path):
    source, uv = tmp_path / "source", (sys.executable, "-m", "uv")
    install = (*uv, "pip", "install", "--python", "venv/bin/python")
    copy_source(source)
    succeed(
        *uv, "venv", "--python", sys.executable if distribute is as_wheel else oldest_python(), "venv", cwd=tmp_path
    )
    if (libraries := run(*install, "-r", source / "pyproject.toml", cwd=tmp_path)).returncode:
        pytest.skip(f"no package index can be reached: {libraries.stderr}")
    succeed(*install, distribute(source), cwd=tmp_path)
    shutil.rmtree(source)
    (tmp_path / "demo.yaml").write_text(MANIFEST)

    succeed("venv/bin/shardwright", "generate", "demo.yaml", "-o", "app/layers", cwd=tmp_path)

    assert "class Smooth" in (tmp_path / "app/layers/demo/pair.py").read_text()
    if distribute is as_wheel:
        succeed("venv/bin/shardwright", "explain", "demo.yaml", "--html", "plan.html", cwd=tmp_path)
        assert "needs ttnn, torch" in run("venv/bin/shardwright", "verify", "demo.yaml", cwd=tmp_path).stderr
        assert "app.layers.demo.pair" in succeed(sys.executable, "-c", IMPORT_ALONE, cwd=tmp_path)
