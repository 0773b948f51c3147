"""However a manifest was typed or saved, it means the same, or the error names the cause."""

import codecs
import json

import pytest
import yaml

from shardwright.errors import ShardwrightError
from shardwright.manifest import load_manifest, parse_manifest

CLEAN = """\
version: 1
name: demo
meshes:
  part:
    system: t3k
    shape: [2, 4]
modules:
  Smooth:
    kind: conv2d
    input: [1, 64, 64, 32]
    out_channels: 32
    kernel_size: 3
    bias: false
  Norm:
    kind: rms_norm
    input: [1, 32, 64]
    eps: 0.000001
"""

SAVED = {
    "utf-8 mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16 with crlf": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be mark": codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    "utf-16-le bare": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "no last newline": CLEAN.rstrip().encode(),
    "comments": ("# gr\u00f6\u00dfe\n---\n" + CLEAN.replace("\n", "  # note\n") + "...\n").encode(),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
}

TYPED = [
    ("t3k", "T3K"),
    ("conv2d", "Conv2d"),
    ("rms_norm", "RMSNorm"),
    ("[2, 4]", "2x4"),
    ("[2, 4]", "2 X 4"),
    ("[2, 4]", "['2', \"4\"]"),
    ("[1, 64, 64, 32]", "1x64x64x32"),
    ("[1, 64, 64, 32]", "[[1, 64, 64, 32]]"),
    ("[1, 64, 64, 32]", "[1x64x64x32]"),
    ("kernel_size: 3", "kernel_size: 3x3"),
    ("kernel_size: 3", "kernel_size: '3'"),
    ("kernel_size: 3", "kernel_size: 3.0"),
    ("kernel_size: 3", "<<: {kernel_size: 3, bias: true}"),
    ("version: 1", "version: '1'"),
    ("0.000001", "1e-6"),
    ("0.000001", "'1E-06'"),
    ("false", "False"),
    ("32]\n    out_channels: 32", "&width 32]\n    out_channels: *width"),
    ("modules:\n  Smooth:\n    kind: conv2d", "x-conv: &conv {kind: conv2d}\nmodules:\n  Smooth:\n    <<: *conv"),
]


def meaning(manifest):
    return manifest.name, manifest.meshes, manifest.modules


def test_the_clean_manifest_is_read_as_written():
    manifest = parse_manifest(CLEAN)
    smooth, norm = manifest.modules["part"].values()
    assert (manifest.meshes["part"].system, manifest.meshes["part"].shape) == ("t3k", (2, 4))
    assert (smooth.input, smooth.kernel_size, smooth.bias, norm.eps) == (((1, 64, 64, 32),), (3, 3), False, 1e-6)


@pytest.mark.parametrize("way", SAVED)
def test_a_way_of_saving_changes_nothing(way, tmp_path):
    (tmp_path / "m.yaml").write_bytes(SAVED[way])
    assert meaning(load_manifest(tmp_path / "m.yaml")) == meaning(parse_manifest(CLEAN))


@pytest.mark.parametrize(("clean", "typed"), TYPED)
def test_a_way_of_typing_changes_nothing(clean, typed):
    assert clean in CLEAN
    assert meaning(parse_manifest(CLEAN.replace(clean, typed))) == meaning(parse_manifest(CLEAN))


@pytest.mark.parametrize(
    ("clean", "typed", "cause"),
    [
        ("out_channels: 32", "out_channels: 010", "leading zero"),
        ("out_channels: 32", "out_channels: 0x20", "decimal"),
        ("out_channels: 32", "out_channels: 16:9", "one number"),
        ("out_channels: 32", "out_channels: 1,024", "no separator"),
        ("out_channels: 32", "out_channels: true", "whole number, not true"),
        ("out_channels: 32", "out_channels: 3.5", "whole number, not 3.5"),
        ("bias: false", "bias: on", "Did you mean `true`"),
        ("0.000001", ".nan", "takes a number"),
        ("0.000001", "1e999", "takes a number"),
        ("[2, 4]", "(2, 4)", "square brackets"),
        ("    system", "\tsystem", "not tabs"),
        ("name: demo", "name: !!python/object/apply:os.getcwd []", "tag"),
    ],
)
def test_what_could_be_misread_is_refused(clean, typed, cause):
    with pytest.raises(ShardwrightError, match=cause) as raised:
        parse_manifest(CLEAN.replace(clean, typed))
    assert raised.value.problems[0].location.line == CLEAN[: CLEAN.index(clean)].count("\n") + 1


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "m.yaml").write_bytes(CLEAN.replace("demo", "demo  # caf\u00e9").encode("cp1252"))
    with pytest.raises(ShardwrightError, match=r"m.yaml:2:18: this is not UTF-8"):
        load_manifest(tmp_path / "m.yaml")
