"""A warning that a layer attaches to its plan reaches the user from every command."""

import json

import pytest

from shardwright.ops.pointwise import Activation

MANIFEST = """\
version: 1
name: warned
meshes:
  one: {system: t3k, shape: [1, 1]}
  two: {system: t3k, shape: [1, 2]}
modules:
  Quiet: {kind: activation, function: relu, input: [1, 32, 32]}
  Loud:
    kind: sequential
    input: [[1, 32, 32], [1, 64, 32]]
    layers:
      a: {kind: activation, function: tanh}
      b: {kind: activation, function: tanh}
"""
WARNING = "m.yaml:8:3: warning: on meshes `one`, `two`, `Loud.a` and 1 more: tanh saturates."


@pytest.fixture(autouse=True)
def manifest(tmp_path, monkeypatch):
    lower = Activation.lower

    def warning_of_tanh(self, b, spec, x):
        if spec.function == "tanh":
            b.warn("tanh saturates.")
        return lower(self, b, spec, x)

    monkeypatch.setattr(Activation, "lower", warning_of_tanh)
    (tmp_path / "m.yaml").write_text(MANIFEST)


def test_generate_warns_also_from_the_cache_and_names_the_file_as_given(cli, tmp_path, monkeypatch):
    first = cli("generate", "m.yaml")
    assert (first.exit_code, first.stderr) == (0, f"{WARNING}\n")
    monkeypatch.delattr(Activation, "lower")
    again = cli("generate", "--check", tmp_path / "m.yaml")
    assert (again.exit_code, again.stderr) == (0, f"{tmp_path}/{WARNING}\n")


def test_explain_warns_in_each_form_and_only_of_what_is_selected(cli, tmp_path):
    message = WARNING.partition("warning: ")[2]
    assert f"warning: {message}" in cli("explain", "m.yaml").stdout
    assert json.loads(cli("explain", "m.yaml", "--json", "--html", "m.html").stdout)["warnings"] == [message]
    assert "tanh saturates" in (tmp_path / "m.html").read_text()
    assert "warning" not in cli("explain", "m.yaml", "--module", "Quiet").output


def test_verify_warns_before_it_runs_anything(cli):
    pytest.importorskip("ttnn")
    assert cli("verify", "m.yaml", "--generated", "nowhere").stderr.startswith(WARNING)
