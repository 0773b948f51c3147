"""Generated layers against transformers' and diffusers' own code, loaded from those modules' state dicts."""

from pathlib import Path

import pytest
import torch
import yaml
from diffusers.models.attention_processor import Attention, JointAttnProcessor2_0
from diffusers.models.transformers.transformer_flux import FluxAttention, FluxAttnProcessor, FluxPosEmbed
from transformers import AutoModel, LlamaConfig, LlamaModel, Phi3Config, Phi3Model, Qwen2Config, Qwen2Model

from support import relative_error

SHAPES = Path(__file__).parents[2] / "shapes"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TENSOR, MIXED = ((1, 8), {"tensor": 1}), ((2, 4), {"sequence": 0, "tensor": 1})
SMALL = {"intermediate_size": 200, "num_hidden_layers": 1, "vocab_size": 8, "pad_token_id": 0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def randomised(module):
    """Libraries start biases at 0 and norms at 1, which would hide a lost one."""
    for parameter in module.parameters():
        parameter.normal_(0, parameter.shape[-1] ** -0.5 if parameter.ndim == 2 else 0.7)
    return module.eval()


def positions(model, x):
    return model.rotary_emb(x, torch.arange(x.shape[1])[None])


def attended(model, x):
    mask = torch.full((x.shape[1], x.shape[1]), -torch.inf).triu(1)[None, None]
    return model.layers[0].self_attn(x, position_embeddings=positions(model, x), attention_mask=mask)[0]


def attention_of(config, **fields):
    sizes = {"heads": config.num_attention_heads, "kv_heads": config.num_key_value_heads}
    return (
        {"kind": "attention", "causal": True, "rope": {"theta": config.rope_parameters["rope_theta"]}} | sizes | fields
    )


def mlp_of(config, **fields):
    return {"kind": "mlp", "hidden_features": config.intermediate_size, "gated": True, "bias": False} | fields


@pytest.mark.parametrize("mesh", [TENSOR, MIXED])
@pytest.mark.parametrize("scaling", [LLAMA3, {"rope_type": "linear", "factor": 4.0}])
def test_llama(run, mesh, scaling):
    sizes = {"hidden_size": 120, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 48, **SMALL}
    config = LlamaConfig(attention_bias=True, rope_parameters={"rope_theta": 500.0, **scaling}, **sizes)
    model, x = randomised(LlamaModel(config)), torch.randn(2, 75, 120)
    layer = model.layers[0]
    module = attention_of(config, head_dim=48, bias=True, rope={"theta": 500, "scaling": scaling})
    assert relative_error(run(module, *mesh, layer.self_attn.state_dict(), x), attended(model, x)) < 1e-4
    assert relative_error(run(mlp_of(config), *mesh, layer.mlp.state_dict(), x), layer.mlp(x)) < 1e-4


@pytest.mark.parametrize("bias", [True, ["q_proj", "k_proj", "v_proj"]])
def test_qwen2_with_28_and_4_heads_on_8_chips(run, bias):
    config = Qwen2Config(hidden_size=896, num_attention_heads=28, num_key_value_heads=4, **SMALL)
    model, x = randomised(Qwen2Model(config)), torch.randn(1, 50, 896)
    layer = model.layers[0]
    y = run(attention_of(config, bias=bias), *TENSOR, layer.self_attn.state_dict(), x)
    assert relative_error(y, attended(model, x)) < 1e-4
    assert relative_error(run(mlp_of(config), *TENSOR, layer.mlp.state_dict(), x), layer.mlp(x)) < 1e-4


def test_the_caller_may_pass_transformers_tables_for_a_padded_head(run):
    config = LlamaConfig(hidden_size=120, num_attention_heads=3, num_key_value_heads=1, **SMALL)
    model, x = randomised(LlamaModel(config)), torch.randn(1, 75, 120)
    module, state = attention_of(config, rope={"tables": True}), model.layers[0].self_attn.state_dict()
    assert relative_error(run(module, *MIXED, state, x, *positions(model, x)), attended(model, x)) < 1e-4


def test_phi3_with_fused_projections_and_partial_rotation(run):
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
    config = Phi3Config(hidden_size=192, num_attention_heads=6, num_key_value_heads=3, rope_parameters=rope, **SMALL)
    model, x = randomised(Phi3Model(config)), torch.randn(1, 40, 192)
    layer, module = model.layers[0], attention_of(config, rope={"theta": 100, "dims": 16})
    assert relative_error(run(module, *TENSOR, layer.self_attn.state_dict(), x), attended(model, x)) < 1e-4
    assert relative_error(run(mlp_of(config), *TENSOR, layer.mlp.state_dict(), x), layer.mlp(x)) < 1e-4


def shrunk(manifest, **fields):
    """The layer that shapes/ has, with other sizes."""
    module = yaml.safe_load((SHAPES / manifest).read_text())["modules"]["JointAttention"]
    return {name: value for name, value in module.items() if name != "input"} | fields


@pytest.mark.parametrize("mesh", [MIXED, ((2, 4), {"batch": 0, "tensor": 1})])
@pytest.mark.parametrize("is_last_block", [False, True])
def test_sd3_joint_attention(run, mesh, is_last_block):
    sizes = {"query_dim": 320, "added_kv_proj_dim": 320, "out_dim": 320, "heads": 5, "dim_head": 64}
    options = {"bias": True, "qk_norm": "rms_norm", "eps": 1e-6, "context_pre_only": is_last_block}
    theirs = randomised(Attention(**sizes, **options, processor=JointAttnProcessor2_0()))
    x, prompt = torch.randn(2, 100, 320), torch.randn(2, 13, 320)
    module = shrunk("sd35_attention.yaml", heads=5, joint={"tokens": 13, "output": not is_last_block})
    if is_last_block:
        del module["keys"]["add_o_proj"]
    results = run(module, *mesh, theirs.state_dict(), x, prompt)
    for y, expected in zip([results] if is_last_block else results, theirs(x, prompt), strict=not is_last_block):
        assert relative_error(y, expected) < 1e-4


def test_flux_joint_attention(run):
    sizes = {"query_dim": 192, "added_kv_proj_dim": 192, "out_dim": 192, "heads": 3, "dim_head": 64}
    theirs = randomised(FluxAttention(**sizes, bias=True, eps=1e-6, processor=FluxAttnProcessor()))
    x, prompt = torch.randn(1, 128, 192), torch.randn(1, 32, 192)
    cos, sin = FluxPosEmbed(100, [16, 24, 24])(torch.randint(16, (160, 3)))
    tables = [table[None, part] for part in (slice(32, None), slice(32)) for table in (cos, sin)]
    results = run(shrunk("flux1_attention.yaml", heads=3, joint=32), *MIXED, theirs.state_dict(), x, prompt, *tables)
    for y, expected in zip(results, theirs(x, prompt, image_rotary_emb=(cos, sin)), strict=True):
        assert relative_error(y, expected) < 1e-4


@pytest.fixture(scope="module", params=["trained", "random"])
def smollm(request):
    """A decoder layer from the middle of the model, what enters it, and what leaves it."""
    torch.manual_seed(0)
    if request.param == "trained":
        try:
            model = AutoModel.from_pretrained(SMOLLM, dtype=torch.float32, num_hidden_layers=6)
        except OSError as error:
            pytest.skip(f"{SMOLLM} cannot be downloaded: {error}")
    else:
        sizes = {"hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3, "num_hidden_layers": 2}
        with torch.no_grad():
            model = randomised(LlamaModel(LlamaConfig(**SMALL | sizes)))
    with torch.no_grad():
        states = model(torch.randint(model.config.vocab_size, (1, 77)), output_hidden_states=True).hidden_states
    return model.config, model.layers[-2], states[-3], states[-2]


@pytest.mark.parametrize("chips", [2, 4, 8])
def test_a_smollm2_decoder_layer(run, smollm, chips):
    config, layer, x, expected = smollm
    norm = {"kind": "rms_norm", "eps": config.rms_norm_eps}
    layers = {
        "input_layernorm": norm,
        "self_attn": attention_of(config),
        "post_attention_layernorm": dict(norm),
        "mlp": mlp_of(config),
    }
    residual = [["input_layernorm", "self_attn"], ["post_attention_layernorm", "mlp"]]
    module = {"kind": "sequential", "layers": layers, "residual": residual}
    arguments = (module, (1, chips), {"tensor": 1}, layer.state_dict(), x)
    # What the layer adds, since the residual alone would pass.
    assert relative_error(run(*arguments) - x, expected - x) < 1e-4
    assert relative_error(run(*arguments, rounding=True), expected) < 0.03
