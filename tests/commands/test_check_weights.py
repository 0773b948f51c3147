import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

SMOOTH = {"weight": (64, 32, 3, 3), "bias": (64,)}


def save(path, shapes, prefix=""):
    save_file({prefix + name: np.zeros(shape, np.float16) for name, shape in shapes.items()}, path, {"format": "pt"})
    return path


def test_each_fault_is_named(cli, demo):
    result = cli("check-weights", demo, save("w.safetensors", {"weight": (64, 16, 3, 3), "scale": (2,)}))
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:4] == [
        "Smooth: 0 of 2 tensors match",
        "  missing    bias: the manifest needs [64]",
        "  misshapen  weight: the manifest needs [64, 32, 3, 3], and it is [64, 16, 3, 3]",
        "  extra      scale: [2], which the manifest does not use",
    ]


def test_a_file_that_is_cut_short_is_bad_input(cli, demo):
    path = Path(save("w.safetensors", SMOOTH))
    assert cli("check-weights", demo, path).stdout == "Smooth: 2 of 2 tensors match\n"
    os.truncate(path, path.stat().st_size - 1)
    result = cli("check-weights", demo, path)
    assert result.exit_code == 2
    assert "cut short: its tensors take 36,992 bytes, and it has 36,991" in result.stderr


def test_a_quantised_tensor_is_named(cli, demo):
    save_file({name: np.zeros(shape, np.int8) for name, shape in SMOOTH.items()}, "w.safetensors")
    result = cli("check-weights", demo, "w.safetensors")
    assert result.exit_code == 1
    assert "0 of 2 tensors match\n  quantised  weight: it is I8" in result.stdout


@pytest.mark.parametrize(
    ("near", "more", "exact"), [("a.", {"scale": (1,)}, "b"), ("", {"bias": (1,)}, "b"), ("a.smooth.", {}, "smooth")]
)
def test_a_prefix_that_matches_exactly_goes_first(cli, demo, near, more, exact):
    tensors = {near + name: shape for name, shape in (SMOOTH | more).items()}
    save("w.safetensors", tensors | {f"{exact}.{name}": shape for name, shape in SMOOTH.items()})
    result = cli("check-weights", demo, "w.safetensors")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, f"Smooth: 2 of 2 tensors match under `{exact}`")


def test_every_form_that_loads_matches(cli, demo):
    demo.write_text(demo.read_text() + "  Mlp: {kind: mlp, input: [1, 32, 32], hidden_features: 64, gated: true}\n")
    save("w.safetensors", {"gate_up_proj.weight": (128, 32), "down_proj.weight": (32, 64)})
    assert cli("check-weights", demo, "w.safetensors", "--module", "Mlp").stdout == "Mlp: 2 of 2 tensors match\n"


def test_a_module_is_found_by_shape_or_by_prefix(cli, demo):
    norm = {"a.weight": (64,), "a.bias": (64,)}
    save("w.safetensors", norm | {f"b.{index}.{name}": shape for index in (10, 2) for name, shape in SMOOTH.items()})
    found = cli("check-weights", demo, "w.safetensors")
    assert found.exit_code == 0
    assert "match under `b.2`\n  It fits as well under b.10." in found.stdout
    assert cli("check-weights", demo, "w.safetensors", "--prefix", "b.10.").exit_code == 0
    assert "misshapen  a.weight" in cli("check-weights", demo, "w.safetensors", "--prefix", "a").stdout


def test_a_namesake_is_checked_though_another_would_fit(cli, demo):
    save("w.safetensors", SMOOTH | {"net.smooth.weight": (1,)})
    result = cli("check-weights", demo, "w.safetensors")
    assert result.exit_code == 1
    assert "missing    net.smooth.bias" in result.stdout


def test_keys_may_point_into_a_larger_checkpoint(cli, demo, edit):
    edit(demo, "padding: 1", "bias: false, keys: {weight: conv1.weight}")
    result = cli("check-weights", demo, save("w.safetensors", {"conv1.weight": SMOOTH["weight"], "fc.bias": (9,)}))
    assert result.exit_code == 0
    assert "not checked: fc.bias" in result.stdout


def test_shards_are_read_through_their_index(cli, demo):
    files = {name: save(f"{name}.safetensors", {name: shape}) for name, shape in SMOOTH.items()}
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert cli("check-weights", demo, ".").exit_code == 0
    os.remove(files["bias"])
    assert "bias.safetensors: error: cannot be read" in cli("check-weights", demo, ".").stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(40), "torch's own format"),
        (b"\xff" * 8 + b"{}", "not a safetensors file"),
        (b"\x40" + bytes(7) + b'{"a"', "ends within its header"),
        (b"\x07" + bytes(7) + b'{"a":1}', "has no shape"),
    ],
)
def test_a_damaged_checkpoint_is_bad_input(content, cause, cli, demo):
    Path("w.safetensors").write_bytes(content)
    result = cli("check-weights", demo, "w.safetensors")
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_bias_that_may_be_absent_is_not_missing(cli, demo):
    demo.write_text(demo.read_text() + "  Mlp: {kind: mlp, input: [1, 32, 32], hidden_features: 64}\n")
    save("w.safetensors", {"up_proj.weight": (64, 32), "up_proj.bias": (64,), "down_proj.weight": (32, 64)})
    assert cli("check-weights", demo, "w.safetensors", "--module", "Mlp").stdout == "Mlp: 3 of 3 tensors match\n"


def test_a_layer_that_was_passed_over_is_named(cli, demo):
    layers = {f"layers.{index}.{name}": shape for index in range(2) for name, shape in SMOOTH.items()}
    result = cli("check-weights", demo, save("w.safetensors", layers | {"layers.0.bias": (1,)}))
    assert "match under `layers.1`\n  It fits less well under layers.0." in result.stdout
