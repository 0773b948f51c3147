"""A manifest's file name is only ever text in what is written from it."""

import ast
import io
import json
import tokenize
from pathlib import Path

import pytest

MANIFEST = """\
version: 1
name: demo
meshes: {one: {system: n150}}
modules:
  Relu: {kind: activation, function: relu, input: [1, 32, 32]}
"""


@pytest.mark.parametrize(
    "name",
    [
        "vae_decoding=fast.yaml",
        "coding: utf_7 +AAo-x=1+AAo-#.yaml",  # +AAo- is a line break in UTF-7
        "coding=unicode_escape \\nx=1#.yaml",
        "a\nx = 1\r#.yaml",
        '"""<script>\x1b[2J\u202e.yaml',
        "caf\udce9.yaml",  # a byte that is not UTF-8
    ],
    ids=ascii,
)
def test_a_file_name_changes_no_code_and_no_markup(cli, name):
    for manifest, folder in (("plain.yaml", "plain"), (name, "odd")):
        Path(manifest).write_text(MANIFEST)
        assert cli("generate", manifest, "-o", folder).exit_code == 0
    for file in ("__init__.py", "one.py"):
        plain, odd = (Path(folder, "demo", file).read_bytes() for folder in ("plain", "odd"))
        assert tokenize.detect_encoding(io.BytesIO(odd).readline)[0] == "utf-8"
        assert ast.dump(ast.parse(odd)) == ast.dump(ast.parse(plain))

    assert cli("explain", name, "--html", "page.html").exit_code == 0
    assert "<script" not in Path("page.html").read_text()
    assert json.loads(cli("explain", name, "--json").stdout)
    assert all(line.isprintable() for line in cli("explain", name, "--mesh", "one").stdout.split("\n"))
    assert "\nx = 1" not in cli("explain", name).stdout
