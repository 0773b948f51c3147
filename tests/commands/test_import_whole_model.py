"""`import` plans for all of a model's layers, and its options reach the manifest."""

import json
from pathlib import Path

import pytest

from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest

LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
}
SMALL = LLAMA_70B | {"hidden_size": 2048, "intermediate_size": 256}


@pytest.fixture
def import_(cli):
    def run(config, options):
        Path("config.json").write_text(json.dumps(config))
        return cli("import", "config.json", *(options.split() if isinstance(options, str) else options))

    return run


def test_a_model_that_does_not_fit_is_told_the_option_that_makes_it_fit(import_):
    refused = import_(LLAMA_70B, "--system t3k:1x8")
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "The nearest is `parallel: {tensor: 1}`" in refused.stderr
    assert "It fits this mesh with `weight_dtype: bfloat8_b`" in refused.stderr
    assert "--weight-dtype" in refused.stderr
    (mesh,) = plan_manifest(
        parse_manifest(import_(LLAMA_70B, "--system t3k:1x8 --weight-dtype bfloat8_b").stdout)
    ).meshes
    assert (mesh.roles, mesh.modules[0].spec.copies) == ((None, "tensor"), 80)


def test_one_chip_takes_only_a_part_of_a_large_model(import_):
    assert "room for 7 of the 80 copies" in import_(LLAMA_70B, "--system n150").stderr
    assert [import_(LLAMA_70B, f"--system n150 --copies {copies}").exit_code for copies in (7, 8)] == [0, 2]


def test_each_kind_of_layer_has_its_own_count(import_):
    gemma = SMALL | {"model_type": "gemma3_text", "num_hidden_layers": 26, "head_dim": 32}
    modules = parse_manifest(import_(gemma, "--system n150").stdout).modules["n150"]
    assert {name: module.copies for name, module in modules.items()} == {
        "SlidingDecoderLayer": 22,
        "FullDecoderLayer": 4,
    }


@pytest.mark.parametrize("config", [SMALL, {"_class_name": "AutoencoderKL"}], ids=["llama", "vae"])
def test_options_become_fields(config, import_):
    options = "--parallel tensor=1 --fabric Ring --dram-reserve 4096 --dtype bfloat16 --weight-dtype float32 --copies 3"
    manifest = parse_manifest(import_(config, f"--system t3k:1x8 {options}").stdout)
    mesh, (module,) = manifest.meshes["t3k_1x8"], manifest.modules["t3k_1x8"].values()
    assert (mesh.parallel, mesh.fabric, mesh.dram_reserve) == ({"tensor": (1,)}, "ring", 4096)
    assert (module.dtype, module.weight_dtype, module.copies) == ("bfloat16", "float32", 3)


@pytest.mark.parametrize(
    ("text", "parallel"),
    [
        ("sequence=0,tensor=1", {"sequence": (0,), "tensor": (1,)}),
        ("{sequence: 0, tensor: 1}", {"sequence": (0,), "tensor": (1,)}),
        ("tensor:[0,1]", {"tensor": (0, 1)}),
        ("{}", {}),
        ("auto", "auto"),
    ],
)
def test_a_layout_is_read_as_a_manifest_or_a_shell_writes_it(text, parallel, import_):
    result = import_(SMALL, ["--system", "t3k", "--parallel", text])
    assert parse_manifest(result.stdout).meshes["t3k"].parallel == parallel


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--parallel tensor", "such as batch=0,tensor=1"),
        ("--parallel tensor=0,tensor=1", "each role once"),
        ("--parallel {", "each role once"),
        ("--parallel tensor=[0", "such as batch=0,tensor=1"),
        ("--parallel tp=1", "`tensor`"),
        ("--parallel tensor=8", "0 or 1"),
        ("--parallel tensor=1,batch=1", "an axis has one role"),
        ("--fabric ring", "has no ring"),
        ("--weight-dtype bfp8", "Did you mean `bfloat8_b`?"),
        ("--copies 0", "`--copies` must be at least 1"),
    ],
)
def test_a_bad_option_is_refused(options, cause, import_):
    result = import_(SMALL, f"--system t3k {options}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
