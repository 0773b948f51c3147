"""How `make` finds a Python for ttnn."""

import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "find-python.sh"


def find(home):
    """On a machine whose only `python3.12` on the PATH fails, as pyenv's shim for an unselected version does."""
    (home / "bin").mkdir()
    (home / "bin" / "python3.12").write_text("#!/bin/sh\nexit 127\n")
    (home / "bin" / "python3.12").chmod(0o755)
    for tool in ("uname", "cat"):
        (home / "bin" / tool).symlink_to(shutil.which(tool))
    environment = {"HOME": str(home), "PATH": str(home / "bin")}
    return subprocess.run(["/bin/sh", SCRIPT, "ttnn"], env=environment, capture_output=True, text=True)


def test_it_looks_behind_a_failing_shim(tmp_path):
    python = tmp_path / ".pyenv/versions/3.12.1/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(Path(sys.executable).resolve())
    assert find(tmp_path).stdout == f"{python}\n"


def test_it_says_how_to_get_one(tmp_path):
    result = find(tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert "uv python install 3.12" in result.stderr
