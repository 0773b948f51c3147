"""Imported manifests against the models that their configs describe."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from shardwright.manifest import load_manifest, parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import mock_mesh
from support import import_plan, relative_error

TOKENS = 40
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 8,
    "rms_norm_eps": 0.01,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
GEMMA = {"head_dim": 64, "query_pre_attn_scalar": 24}
# As transformers 4 wrote them. Each is also imported as transformers 5 writes it again.
MODELS = {
    "llama": {"rope_theta": 500.0, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 32}, "mlp_bias": True},
    "qwen2": {"rope_theta": 1e6, "sliding_window": 8, "use_sliding_window": False},
    "gemma": {"head_dim": 64, "hidden_act": "gelu", "attention_bias": True},
    "gemma2": GEMMA | {"attn_logit_softcapping": None},
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
}
VAE = {
    "_class_name": "AutoencoderKL",
    "block_out_channels": [32, 64],
    "down_block_types": ["DownEncoderBlock2D"] * 2,
    "up_block_types": ["UpDecoderBlock2D"] * 2,
    "sample_size": 64,
}


@pytest.fixture
def import_(cli):
    def run(config, *options, encoding="utf-8"):
        Path("config.json").write_text(config if isinstance(config, str) else json.dumps(config), encoding=encoding)
        return cli("import", "config.json", "--system", "t3k:1x2", *options)

    return run


def reference_layers(config):
    """Each layer of a model with random weights, with what it took and what it gave."""
    from transformers import AutoModel

    torch.manual_seed(0)
    model, calls = AutoModel.from_config(config, attn_implementation="eager").eval(), []
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1 if parameter.dim() == 2 else 0.5)
    for layer in model.layers:
        layer.register_forward_hook(lambda layer, inputs, output: calls.append((layer, inputs[0], output)))
    with torch.no_grad():
        model(inputs_embeds=torch.randn(1, TOKENS, config.hidden_size), use_cache=False)
    return calls


@pytest.mark.parametrize("model_type", MODELS)
def test_a_language_model_is_computed_exactly(model_type, import_):
    from transformers import AutoConfig

    written = {"model_type": model_type, **SIZES, **MODELS[model_type]}
    text = import_(written, "--length", TOKENS).stdout
    config = AutoConfig.from_pretrained(".")
    assert import_(config.to_json_string(), "--length", TOKENS).stdout == text
    generated = import_plan(plan_manifest(parse_manifest(text)))
    names = ["SlidingDecoderLayer", "FullDecoderLayer"] if model_type == "gemma3_text" else ["DecoderLayer"]
    with mock_mesh("t3k", (1, 2), rounding=False) as mesh_device:
        for name, (reference, x, expected) in zip(names, reference_layers(config), strict=False):
            layer = getattr(generated, name).from_torch(reference, mesh_device)
            assert relative_error(layer.gather_output(layer(layer.shard_input(x))), expected) < 1e-4


@pytest.mark.parametrize("fields", [{}, {"use_post_quant_conv": False, "mid_block_add_attention": False}])
def test_a_vae_generates_and_takes_its_checkpoint(fields, import_, cli):
    from diffusers import AutoencoderKL

    assert import_(VAE | fields, "--resolution", "64,32x96", "-o", "shapes/my-vae.yaml").exit_code == 0
    assert load_manifest("shapes/my-vae.yaml").modules["t3k_1x2"]["Decoder"].input == ((1, 32, 32, 4), (1, 16, 48, 4))
    assert cli("generate").stdout.startswith("generated/my_vae: ")
    state = AutoencoderKL.from_config(VAE | fields).state_dict()
    loaded = sum(name.startswith(("decoder.", "post_quant_conv.")) for name in state)
    for names in ({}, {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}):
        for new, old in names.items():
            state = {name.replace(new, old): tensor for name, tensor in state.items()}
        save_file(state, "vae.safetensors")
        result = cli("check-weights", "shapes/my-vae.yaml", "vae.safetensors")
        assert result.exit_code == 0
        assert f"{loaded} of {loaded} tensors match under `decoder`" in result.stdout


def test_flux2s_vae_has_defaults_and_widths_of_its_own(import_):
    config = {"_class_name": "AutoencoderKLFlux2", "decoder_block_out_channels": [32, 64]}
    decoder = parse_manifest(import_(config, "--resolution", "32").stdout).modules["t3k_1x2"]["Decoder"]
    assert (decoder.input, decoder.block_out_channels, decoder.layers_per_block) == (((1, 16, 16, 32),), (32, 64), 2)


def test_a_config_means_the_same_however_it_is_saved(import_, cli):
    clean = import_(VAE).stdout
    assert "[1, 32, 32, 4]" in clean
    assert cli("import", ".", "--system", "T3K:1X2").stdout == clean
    assert import_(json.dumps(VAE, indent=2).replace("\n", "\r\n"), encoding="utf-16").stdout == clean
    assert import_(VAE | {"sample_size": "64", "act_fn": "SiLU"}, encoding="utf-8-sig").stdout == clean


def test_a_multimodal_gemma_gives_its_text_model(import_):
    sparse = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 6, "sliding_window": 64}
    manifest = parse_manifest(import_({"model_type": "gemma3", "text_config": sparse}).stdout)
    block = manifest.modules["t3k_1x2"]["FullDecoderLayer"]
    attention = block.layers["self_attn"]
    assert (block.input, attention.heads, attention.kv_heads, attention.head_dim) == (((1, 64, 256),), 8, 4, 256)


def test_a_name_on_the_hub_is_answered_with_its_download(cli):
    result = cli("import", "stabilityai/sd-vae-ft-mse", "--system", "t3k")
    assert result.exit_code == 2
    assert "hf download stabilityai/sd-vae-ft-mse config.json" in result.stderr
    assert "hf download" not in cli("import", "vae/config.json", "--system", "t3k").stderr


def test_a_file_is_replaced_only_by_force(import_):
    Path("mine.yaml").write_text("edited")
    assert "--force" in import_(VAE, "-o", "mine.yaml").stderr
    assert Path("mine.yaml").read_text() == "edited"
    import_(VAE, "-o", "mine.yaml", "--force")
    assert load_manifest("mine.yaml").name == "mine"


LLAMA = SIZES | {"model_type": "llama"}


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ({"model_type": "burt"}, [], "has no model `burt`"),
        ({"_class_name": "FluxPipeline"}, [], "vae/config.json"),
        ({}, [], "neither `model_type`"),
        ('{"a": 1, // note\n}', [], "config.json:1:10: error: this is not valid JSON"),
        ('{"hidden_size": 1, "hidden_size": 2}', [], "repeated"),
        ("[" * 100_000, [], "too deep"),
        ({"model_type": "llama"}, [], "no `hidden_size`"),
        (LLAMA | {"hidden_size": "wide"}, [], "`hidden_size` takes a whole number"),
        (LLAMA | {"num_key_value_heads": 3}, [], "do not divide"),
        (LLAMA | {"hidden_act": "relu2"}, [], "`relu2`"),
        (LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 4}}, [], "`dynamic` scaling"),
        (LLAMA | {"partial_rotary_factor": 0.5}, [], "partial_rotary_factor"),
        (LLAMA, ["--resolution", "64"], "Use --length"),
        (LLAMA, ["--length", "0"], "`--length` must be at least 1"),
        (LLAMA, ["--system", "t4k"], "Did you mean `t3k`?"),
        (LLAMA, ["--system", "n300:2x4"], "not a part of n300"),
        (LLAMA, ["--name", "a: b"], "cannot be a name"),
        (SIZES | {"model_type": "gemma2"}, [], "attn_logit_softcapping"),
        (SIZES | {"model_type": "gemma3_text", "sliding_window": 32}, ["--length", "64"], "--length 32 or less"),
        (VAE | {"act_fn": "relu"}, [], "only SiLU"),
        (VAE | {"up_block_types": ["AttnUpDecoderBlock2D"] * 2}, [], "AttnUpDecoderBlock2D"),
        (VAE | {"sample_size": None}, [], "with --resolution"),
        (VAE, ["--resolution", "63"], "such as 62 or 64"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_what_cannot_be_computed_exactly_is_refused(config, options, cause, import_):
    result = import_(config, *options, "-o", "m.yaml")
    assert (result.exit_code, Path("m.yaml").exists()) == (2, False)
    assert cause in result.stderr
