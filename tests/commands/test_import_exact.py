"""Whatever a config says, `import` computes what transformers or diffusers reads from it, or refuses."""

import json
import random
import re
from pathlib import Path

import pytest
import torch

from shardwright.manifest import parse_manifest
from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Scope
from support import relative_error

TOKENS = 24
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "vocab_size": 8,
}
LINEAR = {"rope_type": "linear", "factor": 4.0}
BANDS = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 = BANDS | {"original_max_position_embeddings": 16}
PLAIN = {"rope_type": "default", "rope_theta": 50.0}
BY_LAYER = {"sliding_attention": PLAIN, "full_attention": LINEAR | {"rope_theta": 900.0}}
LLAMA, QWEN2, GEMMA = (SIZES | {"model_type": name} for name in ("llama", "qwen2", "gemma"))
GEMMA2 = SIZES | {"model_type": "gemma2", "attn_logit_softcapping": None, "query_pre_attn_scalar": 16}
GEMMA3 = SIZES | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "query_pre_attn_scalar": 16}
LANGUAGE_MODELS = {
    "llama as 4 saves it": LLAMA | {"rope_theta": 50.0, "rope_scaling": LLAMA3},
    "llama as 5 saves it": LLAMA | {"rope_parameters": PLAIN},
    "qwen2": QWEN2 | {"sliding_window": 8, "max_window_layers": 1},
    "gemma": GEMMA | {"rope_scaling": BANDS},
    "gemma2": GEMMA2,
    "gemma3 as 4 saves it": GEMMA3 | {"rope_scaling": LLAMA3},
    "gemma3 as 5 saves it": GEMMA3 | {"rope_parameters": BY_LAYER},
}
LEFT_OUT = object()
ROPES = [None, {}, PLAIN, LINEAR, LLAMA3, BANDS, BY_LAYER, {"type": "linear", "factor": 2.0}, {"factor": 2.0}]
ROPES += [LINEAR | {"type": "default"}, LINEAR | {"rope_type": "dynamic"}, LINEAR | {"partial_rotary_factor": 0.5}]
FLAGS = [True, False, None, "false", 0]
ACTIVATIONS = ["silu", "swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "mish"]
LANGUAGE_VALUES = {
    **dict.fromkeys(("rope_scaling", "rope_parameters"), ROPES),
    **dict.fromkeys(("is_causal", "use_bidirectional_attention", "use_sliding_window"), FLAGS),
    **dict.fromkeys(("attention_bias", "mlp_bias", "tie_word_embeddings", "is_decoder"), FLAGS),
    **dict.fromkeys(("hidden_act", "hidden_activation"), ACTIVATIONS),
    **dict.fromkeys(("rope_theta", "rope_local_base_freq", "query_pre_attn_scalar"), (7, 300)),
    **dict.fromkeys(("original_max_position_embeddings", "max_position_embeddings"), (8, 64)),
    **dict.fromkeys(("sliding_window", "attention_chunk_size"), (4, TOKENS - 1, TOKENS, None)),
    **dict.fromkeys(("sliding_window_pattern", "_sliding_window_pattern", "pretraining_tp"), (1, 2, 3)),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping", "partial_rotary_factor"), (0.5, 1.0, None)),
    **dict.fromkeys(("rms_norm_eps", "attention_dropout"), (0.5,)),
    "layer_types": [["full_attention", "sliding_attention"], ["sliding_attention"] * 2, ["full_attention"], None],
    "per_layer_config": [{"1": {"rms_norm_eps": 0.5}}, None],
    "num_key_value_heads": [2, None],
    "max_window_layers": [0, 2],
    "head_dim": [64, None],
}
VAE = {
    "_class_name": "AutoencoderKL",
    "block_out_channels": [32, 32],
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
    "norm_num_groups": 8,
    "layers_per_block": 1,
    "latent_channels": 8,
    "sample_size": 8,
}
VAE_VALUES = {
    **dict.fromkeys(("use_post_quant_conv", "use_quant_conv", "mid_block_add_attention", "force_upcast"), FLAGS),
    **dict.fromkeys(("block_out_channels", "decoder_block_out_channels"), ([32, 64], [32])),
    **dict.fromkeys(("in_channels", "out_channels", "latent_channels", "layers_per_block", "norm_num_groups"), (2,)),
    **dict.fromkeys(("scaling_factor", "shift_factor", "batch_norm_eps"), (0.5,)),
    "act_fn": ["swish", "relu"],
    "up_block_types": [["UpDecoderBlock2D"], ["AttnUpDecoderBlock2D"] * 2],
    "_use_default_values": [["norm_num_groups"], ["up_block_types"]],
}


@pytest.fixture
def import_(cli):
    def run(config):
        Path("config.json").write_text(json.dumps(config))
        size = ("--resolution", 8) if "_class_name" in config else ("--length", TOKENS)
        return cli("import", "config.json", "--system", "n150", *size)

    return run


def randomised(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.15 if parameter.dim() > 1 else 0.5)
    return model.eval().requires_grad_(False)


def transformers_calls():
    """Each layer of the model in config.json: the name of its module, its weights, what it took and what it gave."""
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(".").get_text_config()
    model, calls = randomised(AutoModel.from_config(config, attn_implementation="eager")), []
    for layer in model.layers:
        layer.register_forward_hook(lambda layer, inputs, output: calls.append((layer.state_dict(), inputs[0], output)))
    model(inputs_embeds=torch.randn(1, TOKENS, config.hidden_size), use_cache=False)
    types = getattr(config, "layer_types", None) or ["full"] * len(calls)
    return [(f"{kind.split('_')[0].title()}DecoderLayer", *call) for kind, call in zip(types, calls, strict=True)]


def diffusers_calls():
    import diffusers

    config = diffusers.AutoencoderKL.load_config(".")
    model = randomised(getattr(diffusers, config["_class_name"].removeprefix("Flax")).from_config(config))
    x = torch.randn(1, model.config.latent_channels, 4, 4)
    state = {key.removeprefix("decoder."): tensor for key, tensor in model.state_dict().items()}
    state = {key: tensor for key, tensor in state.items() if not key.startswith(("encoder.", "quant_conv.", "bn."))}
    return [("Decoder", state, x.permute(0, 2, 3, 1), model.decode(x).sample.permute(0, 2, 3, 1))]


def mismatch(text, calls):
    """How the manifest, as the plain torch reference reads it, differs from the library's model."""
    modules = parse_manifest(text).modules["n150"]
    if sum(module.copies for module in modules.values()) != len(calls):
        return "copies"
    for name, state, x, expected in calls:
        scope = Scope(dict(state), torch.Generator())
        result = evaluate(modules.get(name) or modules["DecoderLayer"], x, scope)["x"]
        if scope.state.keys() != state.keys() or result.shape != expected.shape:
            return "weights or shape"
        if not (error := relative_error(result, expected)) < 1e-4:
            return f"error {error:.2g}"
    return None


def one_field_changed(config, values):
    changes = [(key, value) for key, choices in values.items() for value in choices]
    return changes + [(key, LEFT_OUT) for key in values if key in config]


def check_changes(import_, config, changes, library_calls):
    wrong, exact = [], 0
    for key, value in changes:
        result = import_({name: item for name, item in (config | {key: value}).items() if item is not LEFT_OUT})
        if result.exit_code:
            assert (result.exit_code, result.stdout) == (2, "")
            continue
        try:
            calls = library_calls()
        except Exception:  # the library has no reading of this config
            continue
        if fault := mismatch(result.stdout, calls):
            wrong.append((key, value, fault))
        exact += 1
    assert wrong == []
    assert exact > len(changes) / 3


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_one_changed_field_of_a_language_model_is_honoured_or_refused(name, import_):
    config = LANGUAGE_MODELS[name]
    changes = random.Random(name).sample(one_field_changed(config, LANGUAGE_VALUES), 40)
    check_changes(import_, config, changes, transformers_calls)


@pytest.mark.parametrize("name", ["AutoencoderKL", "AutoencoderKLFlux2"])
def test_one_changed_field_of_a_vae_is_honoured_or_refused(name, import_):
    config = VAE | {"_class_name": name}
    check_changes(
        import_, config, random.Random(name).sample(one_field_changed(config, VAE_VALUES), 16), diffusers_calls
    )


@pytest.mark.parametrize(
    ("config", "change"),
    [
        (LLAMA | {"rope_parameters": PLAIN}, {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        (LLAMA | {"rope_parameters": PLAIN}, {"rope_scaling": LLAMA3}),
        (LLAMA | {"rope_scaling": LLAMA3}, {"original_max_position_embeddings": 64}),
        (LLAMA | {"rope_scaling": BANDS}, {"max_position_embeddings": 32}),
        (LLAMA, {"is_causal": False}),
        (GEMMA3 | {"sliding_window": TOKENS}, {"is_causal": False}),
        (GEMMA3 | {"sliding_window": 2 * TOKENS - 2}, {"use_bidirectional_attention": True}),
        (VAE, {"_use_default_values": ["norm_num_groups"]}),
    ],
)
def test_a_field_that_changes_the_maths_is_honoured(config, change, import_):
    without, text = import_(config).stdout, import_(config | change).stdout
    calls = diffusers_calls() if "_class_name" in config else transformers_calls()
    assert mismatch(text, calls) is None
    assert mismatch(without, calls)


@pytest.mark.parametrize("change", [{"_class_name": "FlaxAutoencoderKL"}, {"decoder_block_out_channels": [32, 64]}])
def test_the_same_vae_under_another_config_imports_alike(change, import_):
    text = import_(VAE).stdout
    assert import_(VAE | change).stdout == text
    assert mismatch(text, diffusers_calls()) is None


AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (LLAMA | AWQ, "`quantization_config` says that the weights are quantised"),
        (VAE | AWQ, "quantised"),
        ({"model_type": "gemma3", "text_config": GEMMA3} | AWQ, "quantised"),
        ({"model_type": "gemma3", "text_config": GEMMA3 | AWQ}, "`text_config.quantization_config`"),
        ({"model_type": "gemma3", "text_config": GEMMA3, "is_causal": False}, "outside `text_config`"),
        (QWEN2 | {"auto_map": {"AutoModel": "modeling.Bidirectional"}}, "own code"),
        (LLAMA | {"per_layer_config": {"1": {"rms_norm_eps": 0.5}}}, "per_layer_config"),
        (LLAMA | {"configuration_files": ["config.4.0.0.json"]}, "another file"),
        (LLAMA | {"is_causal": None}, "is_causal"),
        (GEMMA3 | {"rope_scaling": {"type": "linear", "factor": 2.0}}, "Rename it `rope_type`"),
        (GEMMA3 | {"use_bidirectional_attention": True, "sliding_window": 2 * TOKENS - 3}, f"--length {TOKENS - 1}"),
        (QWEN2 | {"rope_parameters": BY_LAYER}, "one rotary embedding"),
        (QWEN2 | {"layer_types": ["sliding_attention"] * 2}, "`use_sliding_window` is false"),
        (GEMMA2 | {"layer_types": ["full_attention"]}, "1 `layer_types` and 2 `num_hidden_layers`"),
        (VAE | {"use_post_quant_conv": "false"}, "without quotes"),
        ({key: value for key, value in VAE.items() if key != "up_block_types"}, "diffusers assumes 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_that_cannot_be_honoured_is_refused(config, cause, import_):
    result = import_(config)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (LLAMA | {"residual_multiplier": 0.2, "sliding_window": 4}, "`residual_multiplier`, `sliding_window`"),
        (LLAMA | {"rope_scaling": LINEAR | {"mscale": 2}}, "`rope_scaling.mscale`"),
        (LLAMA | {"rope_scaling": LINEAR, "rope_parameters": PLAIN}, "so `rope_theta` is 10000"),
        (LLAMA | {"architectures": ["LlamaBidirectionalModel"]}, "`LlamaBidirectionalModel`"),
        (GEMMA2 | {"hidden_act": "relu"}, "`hidden_act`"),
        ({"model_type": "gemma3", "text_config": GEMMA3 | {"a": 1}, "b": 1}, "`b`, `text_config.a`"),
        (VAE | {"decoder_block_out_channels": [32, 64]}, "`decoder_block_out_channels`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_field_that_is_not_used_is_named_in_a_warning(config, named, import_):
    result = import_(config)
    assert result.exit_code == 0
    assert re.fullmatch(rf"config\.json: warning: .*{re.escape(named)}.*\n", result.stderr)


def test_what_the_libraries_save_gives_no_warning(import_):
    import diffusers
    from transformers import AutoConfig

    for config in (*LANGUAGE_MODELS.values(), {"model_type": "gemma3", "text_config": GEMMA3}):
        saved = AutoConfig.for_model(**json.loads(json.dumps(config))).to_json_string(use_diff=False)
        result = import_(json.loads(saved))
        assert (result.exit_code, result.stderr) == (0, "")
    for name in ("AutoencoderKL", "AutoencoderKLFlux2"):
        result = import_(json.loads(getattr(diffusers, name).from_config(VAE).to_json_string()))
        assert (result.exit_code, result.stderr) == (0, "")
