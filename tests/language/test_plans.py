"""Importing and planning whole models, and `verify`'s checks of them."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from shardwright.errors import ShardwrightError
from shardwright.explain.report import build_report
from shardwright.manifest import load_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import mock_mesh
from shardwright.verify.check import check_module
from support import import_plan, module_plan, plan_of, verified

SHAPE = Path(__file__).parents[2] / "shapes/llama31_8b.yaml"
LLAMA_8B = yaml.safe_load(SHAPE.read_text())["modules"]["Model"] | {"per_mesh": {}}
SMALL = {
    **{"kind": "language_model", "context": 100, "users": 3, "buckets": [64], "page_size": 32, "vocabulary": 150},
    **{"features": 64, "depth": 1, "heads": 2, "hidden_features": 96, "eps": 1e-5, "rope": {"theta": 100}},
}
CONFIG = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
CONFIG |= {"num_key_value_heads": 2, "num_hidden_layers": 2, "vocab_size": 150}
TWO_CHIPS = {"shape": [1, 2], "parallel": {"tensor": 1}}


@pytest.fixture
def import_(cli):
    def run(config, *options):
        Path("config.json").write_text(json.dumps(CONFIG | config))
        return cli("import", "config.json", "--system", "n150", *options)

    return run


def module_of(result):
    assert result.exit_code == 0, result.output
    return next(iter(yaml.safe_load(result.stdout)["modules"].values()))


def test_a_decode_layer_takes_no_more_than_upstreams():
    (mesh,) = plan_manifest(load_manifest(SHAPE), meshes=["t3k"]).meshes
    decode, *prefills = mesh.modules[0].cases
    layer = decode.children["layers.0"]
    assert (layer.programs, layer.received_bytes) == (20, 0.875 * 2**20)
    assert all(value.spec.l1 for value in (layer.inputs[0], *layer.outputs))
    for path, part in decode.walk():
        if part.kind in ("decoder_linear", "cached_attention", "language_head"):
            assert {dict(case.walk())[path].parameters for case in prefills} == {part.parameters}


@pytest.mark.filterwarnings("ignore:.*meta")
def test_buckets_whose_products_take_different_forms_all_run():
    sizes = {"depth": 1, "vocabulary": 256, "context": 2048, "cache_tokens": 2048}
    plan = plan_of(LLAMA_8B | sizes, {"shape": [1, 8], "fabric": "ring", "parallel": {"tensor": 1}})
    (module,) = plan.meshes[0].modules
    assert len({case.programs for case in module.cases[1:]}) > 1
    with mock_mesh("t3k", (1, 8), fabric="ring", values=False) as device:
        llm = import_plan(plan).Layer(device)
        llm.load_torch_state_dict({part.key: torch.empty(part.shape, device="meta") for part in module.checkpoint})
        llm.warm_up()


def test_explain_says_how_much_of_a_cache_would_fit():
    mesh = {"system": "n300", **TWO_CHIPS}
    cache = build_report(plan_of(LLAMA_8B, mesh)).meshes[0].modules[0].cache
    assert (cache.tokens, cache.most_users) == (32768, cache.most_tokens // 8192)
    assert cache.dram_bytes == pytest.approx(32768 * 32 * 2 * 4 * 128 * 2, rel=1e-3)
    plan_of(LLAMA_8B | {"cache_tokens": cache.most_tokens}, mesh)
    with pytest.raises(ShardwrightError, match=r"KV cache.*`cache_tokens`"):
        plan_of(LLAMA_8B | {"cache_tokens": cache.most_tokens + 2048}, mesh)


def test_four_bit_weights_are_checked_as_closely_as_others():
    sizes = [
        module_plan(LLAMA_8B | {"depth": 1, "weight_dtype": its}).layer.dram_bytes for its in ("bfloat8_b", "bfloat4_b")
    ]
    assert sizes[0] - sizes[1] == pytest.approx((218e6 + 525e6) / 2, rel=0.01)
    results, _ = verified(SMALL | {"weight_dtype": "bfloat4_b", "users": 1}, TWO_CHIPS)
    assert max(result.error for result in results) < 0.02


@pytest.mark.parametrize("fields", [{}, {"heads": 4, "head_dim": 64, "hidden_features": 100, "post_norms": True}])
def test_fast_sends_fewer_bytes_and_stays_right(fields):
    plain, fast = (module_plan(SMALL | fields | {"precision": its}, TWO_CHIPS).cases for its in ("balanced", "fast"))
    assert all(ours.received_bytes < 0.75 * theirs.received_bytes for ours, theirs in zip(fast, plain, strict=True))
    verified(SMALL | fields | {"precision": "fast"}, TWO_CHIPS)


def test_more_heads_than_cores():
    _, kinds = verified(SMALL | {"heads": 66, "kv_heads": 2, "head_dim": 32, "context": 40}, {"shape": [1, 1]})
    assert "concat_heads" not in kinds


def test_more_kv_heads_than_a_tile():
    _, kinds = verified(SMALL | {"heads": 36, "head_dim": 32, "context": 40}, {"shape": [1, 1]})
    assert kinds.count("update_cache") == 4


@pytest.mark.parametrize(
    ("fields", "softmax"), [({"kv_heads": 1}, ["exact"]), ({}, ["approximate"]), ({"heads": 18, "head_dim": 32}, [])]
)
def test_a_step_says_where_ttnn_would_approximate_its_softmax(fields, softmax):
    attention = dict(module_plan(SMALL | fields).cases[0].walk())["layers.0.self_attn"]
    assert [its.value for its in attention.decisions if its.name == "step_softmax"] == softmax


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        (
            "keys, rotated_k, values, v,",
            "keys, v, values, rotated_k,",
            ["decode"],
        ),
        ("keys, rotated_k, new_pages)", "keys, rotated_k, pages)", ["decode", "prefill"]),
        (", k=64)", ", k=64, largest=False)", ["decode"]),
    ],
)
def test_verify_finds_a_mistake(old, new, failing):
    def broken(text):
        assert old in text
        return text.replace(old, new)

    plan = plan_of(SMALL)
    with mock_mesh("t3k", (1, 1)) as device:
        results = check_module(import_plan(plan, broken).Layer, plan.meshes[0], device)
    assert [result.mode for result in results if not result.passed] == failing


@pytest.mark.parametrize(
    ("fields", "mesh", "message"),
    [
        ({"users": 33}, {}, "at most 32"),
        ({"buckets": [96]}, {}, "power of two"),
        ({"cache_tokens": 50}, {}, "one `context`"),
        ({"dtype": "float32"}, {}, "bfloat16 activations"),
        ({"input": [1, 32]}, {}, "has no `input`"),
        ({"sliding": {"window": 4, "layers": [1]}}, {}, "lists layer 1"),
        ({}, {"shape": [1, 2], "parallel": {"sequence": 1}}, "no use for the role `sequence`"),
        ({"users": 32}, {"grid": [8, 3]}, "8x4 cores"),
    ],
)
def test_what_cannot_be_served_is_refused(fields, mesh, message):
    with pytest.raises(ShardwrightError, match=message):
        plan_of(SMALL | fields, mesh)


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], (1024, 32, 32768)), (["--length", 64], (64, 32, 2048)), (["--length", 99, "--batch", 1], (99, 1, 99))],
)
def test_import_sizes_the_cache(import_, options, expected):
    module = module_of(import_({}, "--whole", *options))
    assert (module["context"], module["users"], module["cache_tokens"]) == expected


def test_stop_tokens_come_from_the_generation_config(import_):
    Path("generation_config.json").write_text('{"eos_token_id": [7, 8], "do_sample": true}')
    assert module_of(import_({"eos_token_id": 2}, "--whole"))["stop_tokens"] == [7, 8]


def test_import_warns_of_what_would_change_the_tokens(import_):
    Path("generation_config.json").write_text('{"repetition_penalty": 1.0, "num_beams": 1, "temperature": 0.6}')
    assert "warning" not in import_({}, "--whole", "--length", 2048).stderr
    Path("generation_config.json").write_text('{"repetition_penalty": 1.05}')
    warnings = " ".join(import_({}, "--whole", "--length", 2049).stderr.split())
    assert "sets `repetition_penalty`" in warnings and "`max_position_embeddings` of 2048" in warnings


@pytest.mark.parametrize("model_type", ["mistral", "ministral"])
def test_a_mistral_may_list_its_sliding_layers(import_, model_type):
    config = {"model_type": model_type, "sliding_window": 8, "layer_types": ["full_attention", "sliding_attention"]}
    assert module_of(import_(config, "--whole"))["sliding"] == {"window": 8, "layers": [1]}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "mixtral"}, "mixture of experts"),
        ({"model_type": "qwen3_moe"}, "mixture of experts"),
        ({"model_type": "gemma2"}, "attn_logit_softcapping"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30}, "final_logit_softcapping"),
        ({"is_causal": False}, "not causal"),
    ],
)
def test_import_refuses_by_name(import_, config, cause):
    result = import_(config, "--whole")
    assert result.exit_code == 2 and cause in result.stderr


def test_phi3_names_code_that_transformers_has_too(import_):
    names = {"AutoConfig": "configuration_phi3.Phi3Config", "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}
    assert module_of(import_({"model_type": "phi3", "auto_map": names}, "--whole"))["depth"] == 2
    assert import_({"auto_map": names}, "--whole").exit_code == 2


@pytest.mark.slow_kernels
def test_verify_against_transformers(import_, cli):
    assert import_({"num_hidden_layers": 1}, "--whole", "--length", 40, "--batch", 2, "-o", "llm.yaml").exit_code == 0
    result = cli("verify", "llm.yaml", "--against", "config.json")
    assert result.exit_code == 0 and "2 passed for fit, hazards and values" in result.output, result.output
