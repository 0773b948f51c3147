import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import ttnn

from shardwright.mock import runtime_root
from shardwright.mock.patching import find_function
from shardwright.mock.rules import NEUTRAL, RULES
from shardwright.mock.signatures import REQUIRED, overloads
from shardwright.target.hardware import SYSTEMS
from shardwright.testing import FreedTensor, MockError, mock_mesh


def run_python(*arguments, folder, **variables):
    """As a user would: with none of this process's settings for ttnn."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("TT_", "LOGURU"))}
    options = {"cwd": folder, "env": clean | {"TMPDIR": str(folder), **variables}, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *arguments], timeout=600, **options)


def test_every_system_opens_silently_and_leaves_nothing(tmp_path):
    done = run_python(Path(__file__).with_name("open_systems.py"), folder=tmp_path, CI="1")  # so ttnn colours its log
    # What ttnn has to say of an op is passed on, and what it says of our cluster is not.
    lines = [line for line in done.stdout.splitlines() if not re.search(r" Op\S* \||Invalid number of memory", line)]
    assert (lines, done.stderr) == ([f"{name} 0" for name in SYSTEMS], "")
    assert "| warning " in done.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("missing", ["ttnn", "torch"])
def test_a_missing_package_is_named(tmp_path, missing):
    code = f"import sys; sys.modules[{missing!r}] = None; from shardwright.testing import *"
    assert "MockError: the mock cluster needs ttnn and torch" in run_python("-c", code, folder=tmp_path).stderr


def test_only_abandoned_roots_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    live, abandoned = runtime_root._claim_root(), tmp_path / "shardwright-mock-crashed"
    abandoned.mkdir()
    (abandoned / "lock").touch()
    runtime_root._remove_abandoned_roots()
    assert list(tmp_path.iterdir()) == [live]


def test_another_release_warns_once(tmp_path):
    code = (
        "import importlib.metadata; importlib.metadata.version = lambda name: '0.99'\n"
        "from shardwright.mock.runtime_root import point_ttnn_at_mock\n"
        "point_ttnn_at_mock('n150', (8, 8)); point_ttnn_at_mock('n150', (8, 8))"
    )
    done = run_python("-W", "always", "-c", code, folder=tmp_path)
    assert done.returncode == 0
    assert done.stderr.count("checked with ttnn 0.81.1, and this is ttnn 0.99") == 1
    assert importlib.metadata.version("ttnn") == runtime_root.CHECKED_RELEASE


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["t4k"], {}, "choose from n150"),
        (["t3k", (4, 4)], {}, "no part of 4x4"),
        (["t3k", (4,)], {}, "two positive integers"),
        (["t3k"], {"fabric": "torus"}, "'line' or 'ring'"),
        (["t3k"], {"l1_reserve": 2**21}, "l1_reserve"),
        (["t3k"], {"links": 0}, "links"),
        (["n150"], {}, "already mocks a t3k.*another process"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with mock_mesh("t3k", (1, 1)):
        pass
    with pytest.raises(MockError, match=message), mock_mesh(*arguments, **options):
        pass


def test_one_mesh_at_a_time(chip):
    with pytest.raises(MockError, match="already open"), mock_mesh("t3k"):
        pass
    chip.check(chip.up(torch.ones(2, 2)), torch.ones(2, 2))


def test_ttnn_is_restored_even_after_an_error():
    def patched():
        return [type(ttnn.add).__call__, vars(ttnn.Tensor)["cpu"], ttnn.synchronize_device]

    before = patched()
    with pytest.raises(ZeroDivisionError), mock_mesh("t3k", (1, 1)):
        assert not set(patched()) & set(before)
        raise ZeroDivisionError
    assert patched() == before
    with mock_mesh("t3k", (1, 1), wrappers=False):
        assert patched() == before


def test_a_tensor_of_a_closed_mesh_counts_as_freed():
    with mock_mesh("t3k", (1, 1)) as device:
        old = ttnn.from_torch(torch.ones(32, 32), layout=ttnn.TILE_LAYOUT, device=device)
    with mock_mesh("t3k", (1, 1)), pytest.raises(FreedTensor):
        ttnn.neg(old)


def test_submeshes_have_their_own_values(open_mesh):
    parent = open_mesh((2, 4))
    halves = [type(parent)(device) for device in parent.device.create_submeshes(ttnn.MeshShape(1, 4))]
    sources = torch.randn(2, 1, 1, 32, 128)
    results = [half.gather(half.up(x, (None, 3))) for half, x in zip(halves, sources, strict=True)]
    for half, result, x in zip(halves, results, sources, strict=True):
        half.check(result, x)


def test_a_mesh_that_was_used_beside_its_submeshes_closes():
    script = Path(__file__).with_name("use_submeshes.py")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, result.stdout.count("closed")) == (0, 2), result.stderr[-2000:]


def test_every_rule_fits_the_signature_of_its_op():
    """A required argument that a rule does not know would make that overload unusable."""
    for op, rule in RULES.items():
        function = find_function(op)[-1]
        if function is None:
            assert op.endswith("_"), op  # not every binary op has an in-place form
            continue
        signatures = overloads(getattr(function, "function", function))
        known = NEUTRAL | rule.ignored | set(rule.named)
        assert any(
            all(p.name in known or p.default is not REQUIRED for p in signature[rule.leading :])
            for signature in signatures
        ), op
