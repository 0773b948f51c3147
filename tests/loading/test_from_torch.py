"""`from_torch` gives the module's result, or refuses it."""

import random
from collections import OrderedDict

import pytest
import torch
import transformers
from diffusers import AutoencoderKL
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import Attention
from diffusers.models.resnet import ResnetBlock2D
from torch import nn
from transformers import GPT2Config, LlamaConfig, LlamaModel
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP
from transformers.models.t5.modeling_t5 import T5LayerNorm

from loading.layers import CONV, DECODER, DIFFUSERS, MLP, built, input_of, randomised, result_of
from support import relative_error

TOKENS = [1, 12, 64]
ACTIVATIONS = [nn.SiLU, nn.ReLU, nn.ReLU6, nn.GELU, nn.LeakyReLU, nn.Tanh, nn.Mish, nn.Identity]
CONV_SETTINGS = {
    "cls": [nn.Conv2d, nn.ConvTranspose2d],
    "stride": [1, 2, (1, 2)],
    "padding": [1, 0, 2, "same", (1, 0)],
    "padding_mode": ["zeros", "reflect", "replicate", "circular"],
    "dilation": [1, 2],
    "groups": [1, 2],
}


def on_images(module):
    return module, lambda x: module(x.movedim(-1, 1)).movedim(1, -1)


def conv(cls, **settings):
    return on_images(cls(32, 32, 3, **settings))


def nested(first, last, norm_groups, eps, norm, scale, mode, extra, **settings):
    inner = OrderedDict(norm=norm(norm_groups, 32, eps), act=first(), conv=conv(**settings)[0], extra=extra())
    up = nn.Upsample(scale_factor=scale, mode=mode)
    return on_images(nn.Sequential(nn.Sequential(inner), up, nn.Conv2d(32, 8, 1), last()))


def instance_norm(groups, channels, eps):
    return nn.InstanceNorm2d(channels, eps, affine=True)


class Written(nn.Module):
    def __init__(self, first, second, eps):
        super().__init__()
        self.a, self.first, self.second = nn.Linear(64, 64), first(), second()
        self.norm = nn.LayerNorm(64, eps, elementwise_affine=False)
        self.b = nn.Linear(64, 64)

    def forward(self, x):
        return self.second(self.b(self.norm(self.first(self.a(x)))))


def itself(make):
    return lambda **settings: (module := make(**settings), module)


def multihead(**settings):
    module = nn.MultiheadAttention(64, batch_first=True, **settings)
    return module, lambda x: module(x, x, x)[0]


def llama(heads, theta, factor, **settings):
    rope = {"rope_theta": theta} | ({"rope_type": "linear", "factor": factor} if factor else {"rope_type": "default"})
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 8}
    model = LlamaModel(LlamaConfig(num_attention_heads=heads, rope_parameters=rope, **sizes, **settings))
    model.norm = nn.Identity()
    return model.layers[0], lambda x: model(inputs_embeds=x).last_hidden_state


def resnet(**settings):
    module = ResnetBlock2D(in_channels=32, groups=4, eps=1e-5, temb_channels=None, **settings)
    return module, on_images(lambda x: module(x, None))[1]


def vae(**settings):
    module = AutoencoderKL(block_out_channels=[32], use_post_quant_conv=False, **settings)
    return module, on_images(module.decoder)[1]


def activation(function):
    return {"kind": "activation", "function": function}


INNER_CONV = {name: value for name, value in CONV.items() if name != "input"}
SILU_NORM = {"kind": "group_norm", "groups": 4, "activation": "silu"}
RMS = {"kind": "rms_norm", "eps": 1e-6}
# The manifest's module, what makes torch's, and the values of each setting. The first values are the manifest's.
FAMILIES = {
    "conv": (CONV, conv, CONV_SETTINGS),
    "nested": (
        {
            "kind": "sequential",
            "input": CONV["input"],
            "layers": {
                "0": {
                    "kind": "sequential",
                    "layers": {
                        "norm": {"kind": "group_norm", "groups": 4},
                        "act": activation("silu"),
                        "conv": INNER_CONV,
                    },
                },
                "1": {"kind": "upsample"},
                "2": {"kind": "conv2d", "out_channels": 8, "kernel_size": 1, "activation": "relu"},
            },
        },
        nested,
        {
            **CONV_SETTINGS,
            "first": ACTIVATIONS,
            "last": [nn.ReLU, nn.SiLU, nn.Identity],
            "eps": [1e-5, 0.1],
            "norm_groups": [4, 8],
            "norm": [nn.GroupNorm, instance_norm],
            "scale": [2, 3, (2, 1)],
            "mode": ["nearest", "bilinear"],
            "extra": [nn.Identity, nn.Dropout, nn.SiLU, lambda: nn.AvgPool2d(3, 1, 1)],
        },
    ),
    "written": (
        {
            "kind": "sequential",
            "input": TOKENS,
            "layers": {
                "a": {"kind": "linear", "out_features": 64},
                "first": activation("silu"),
                "norm": {"kind": "layer_norm", "affine": False},
                "b": {"kind": "linear", "out_features": 64},
                "second": activation("relu"),
            },
        },
        itself(Written),
        {"first": ACTIVATIONS, "second": [nn.ReLU, nn.SiLU], "eps": [1e-5, 0.1]},
    ),
    "activation": (activation("silu") | {"input": TOKENS}, itself(lambda cls: cls()), {"cls": ACTIVATIONS}),
    "norm": (
        RMS | {"input": TOKENS},
        itself(lambda cls, eps: cls(64, eps=eps)),
        {
            "cls": [nn.RMSNorm, T5LayerNorm, GemmaRMSNorm, lambda *size, eps: nn.LayerNorm(size, eps, bias=False)],
            "eps": [1e-6, 0.1],
        },
    ),
    "multihead": (
        {
            "kind": "attention",
            "input": TOKENS,
            "heads": 2,
            "bias": True,
            "keys": {"qkv_proj.weight": "in_proj_weight", "qkv_proj.bias": "in_proj_bias", "o_proj": "out_proj"},
        },
        multihead,
        {"num_heads": [2, 1, 4], "add_zero_attn": [False, True], "dropout": [0.0, 0.5]},
    ),
    "diffusers_attention": (
        {"kind": "attention", "input": TOKENS, "heads": 2, "bias": True, "keys": DIFFUSERS},
        itself(lambda heads, **settings: Attention(64, heads=heads, dim_head=64 // heads, **settings)),
        {
            "heads": [2, 4],
            "scale_qk": [True, False],
            "bias": [True, False],
            "rescale_output_factor": [1.0, 2.0],
            "residual_connection": [False, True],
            "qk_norm": [None, "l2"],
        },
    ),
    "pointwise_conv": (
        CONV | {"kernel_size": 1, "padding": 0},
        lambda **settings: on_images(nn.Conv2d(32, 32, 1, **settings)),
        {"dilation": [1, 2], "stride": [1, 2]},
    ),
    "instance_norm": (
        {"kind": "group_norm", "input": CONV["input"], "groups": 32},
        lambda **settings: on_images(nn.InstanceNorm2d(32, affine=True, **settings)),
        {"eps": [1e-5, 0.1]},
    ),
    "resnet": (
        {
            "kind": "sequential",
            "input": CONV["input"],
            "layers": {"norm1": SILU_NORM, "conv1": INNER_CONV, "norm2": SILU_NORM, "conv2": INNER_CONV},
            "residual": True,
        },
        resnet,
        {"output_scale_factor": [1.0, 2.0], "non_linearity": ["silu", "relu"]},
    ),
    "feed_forward": (
        MLP | {"activation": "gelu", "keys": {"gate_up_proj": "net.0.proj", "down_proj": "net.2"}},
        itself(lambda **settings: FeedForward(64, inner_dim=64, **settings)),
        {"activation_fn": ["geglu", "swiglu", "gelu"], "dropout": [0.0, 0.5]},
    ),
    "gpt2_mlp": (
        {
            **MLP,
            "gated": False,
            "activation": "gelu_tanh",
            "keys": {
                ours: {"name": name, "transposed": True}
                for ours, name in (("up_proj", "c_fc"), ("down_proj", "c_proj"))
            },
        },
        itself(lambda **settings: GPT2MLP(64, GPT2Config(n_embd=64, **settings))),
        {"activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "quick_gelu", "relu2"]},
    ),
    "llama": (
        {
            "kind": "sequential",
            "input": TOKENS,
            "layers": {
                "input_layernorm": RMS,
                "self_attn": {"kind": "attention", "heads": 2, "causal": True, "rope": {"theta": 100}},
                "post_attention_layernorm": RMS,
                "mlp": {"kind": "mlp", "hidden_features": 64, "gated": True},
            },
            "residual": [["input_layernorm", "self_attn"], ["post_attention_layernorm", "mlp"]],
        },
        llama,
        {
            "heads": [2, 4],
            "theta": [100.0, 1e4],
            "factor": [None, 4.0],
            "rms_norm_eps": [1e-6, 0.1],
            "hidden_act": ["silu", "swish", "gelu", "relu"],
            "mlp_bias": [False, True],
        },
    ),
    "vae": (DECODER, vae, {"norm_num_groups": [4, 8], "act_fn": ["silu", "swish", "relu"]}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_with_one_setting_changed_the_result_is_right_or_refused(device, family):
    """Each other value is tried, on seeded weights. The planned module, and any that equals it, must be taken."""
    module, make, settings = FAMILIES[family]
    layer_class, planned = built(module), {name: values[0] for name, values in settings.items()}
    x, refusals = input_of(layer_class), 0
    changes = [{name: value} for name, values in settings.items() for value in values[1:]]
    for change in [{}, *random.Random(0).sample(changes, len(changes))]:
        theirs, forward = make(**planned | change)
        randomised(theirs)
        try:
            layer = layer_class.from_torch(theirs, device)
        except ValueError as error:
            assert change and type(error).__name__ == "LoadingError", error
            refusals += 1
            try:
                unchecked = layer_class.from_state_dict(theirs.state_dict(), device)
            except ValueError:
                continue
            result, expected = result_of(unchecked), forward(x)
            assert result.shape != expected.shape or relative_error(result, expected) > 1e-5, error
        else:
            assert relative_error(result_of(layer), forward(x)) < 1e-4, change
    assert refusals


def test_the_error_names_the_place_the_setting_and_the_way_out(device):
    module, make, settings = FAMILIES["nested"]
    theirs, _ = make(**{name: values[0] for name, values in settings.items()} | {"dilation": 2})
    with pytest.raises(
        ValueError, match=r"`0\.conv` has `dilation` \[2, 2\], and the manifest \[1, 1\].*from_state_dict"
    ):
        built(module).from_torch(theirs, device)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("Granite", {"residual_multiplier": 0.22, "attention_multiplier": 32**-0.5}, "`residual_multiplier` 0.22"),
        ("SmolLM3", {"no_rope_layers": [0], "bos_token_id": 1, "eos_token_id": 1}, "`rope_theta` none"),
        ("Olmo", {"clip_qkv": 8.0}, "`clip_qkv` 8.0"),
    ],
)
def test_a_model_that_has_only_llamas_tensors(device, model, settings, message):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 8, "pad_token_id": 0}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    rope = {"rope_type": "default", "rope_theta": 100.0}
    config = getattr(transformers, f"{model}Config")(rope_parameters=rope, **sizes, **settings)
    theirs, module = getattr(transformers, f"{model}Model")(config).layers[0], FAMILIES["llama"][0]
    if model == "Olmo":  # whose norms have no weights
        theirs, module = theirs.self_attn, module["layers"]["self_attn"] | {"input": TOKENS}
    with pytest.raises(ValueError, match=message):
        built(module).from_torch(theirs, device)


@pytest.mark.parametrize(("model", "pairs"), [("Llama", "halves"), ("Helium", "adjacent"), ("Ernie4_5", "adjacent")])
def test_which_values_of_a_head_turn_together(device, model, pairs):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 8, "pad_token_id": 0}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "initializer_range": 0.2}
    config = getattr(transformers, f"{model}Config")(
        rope_parameters={"rope_type": "default", "rope_theta": 100.0}, **sizes
    )
    theirs = getattr(transformers, f"{model}Model")(config)
    attention = theirs.layers[0].self_attn
    right, wrong = (
        built({"kind": "attention", "input": TOKENS, "heads": 2, "causal": True, "rope": {"theta": 100, "pairs": its}})
        for its in (pairs, "halves" if pairs == "adjacent" else "adjacent")
    )
    x = input_of(right)
    expected, _ = attention(x, theirs.rotary_emb(x, torch.arange(TOKENS[1])[None]), None)
    assert relative_error(result_of(right.from_torch(attention, device)), expected) < 1e-4
    with pytest.raises(ValueError, match=f"`rope_pairs` {pairs}"):
        wrong.from_torch(attention, device)


def test_layers_in_another_order(device):
    linear = {"kind": "linear", "out_features": 64}
    theirs = nn.Sequential(OrderedDict(b=nn.Linear(64, 64), a=nn.Linear(64, 64)))
    with pytest.raises(ValueError, match="`a` comes later than in the manifest"):
        built({"kind": "sequential", "input": TOKENS, "layers": {"a": linear, "b": linear}}).from_torch(theirs, device)


def test_a_square_weight_that_is_stored_transposed(device):
    module = MLP | {"gated": False, "activation": "gelu_tanh", "keys": {"up_proj": "c_fc", "down_proj": "c_proj"}}
    with pytest.raises(ValueError, match="`c_fc` has `transposed` true, and the manifest false"):
        built(module).from_torch(GPT2MLP(64, GPT2Config(n_embd=64)), device)


def test_a_stated_order_that_the_module_contradicts(device):
    keys = {"gate_up_proj": {"name": "net.0.proj", "order": ["gate_proj", "up_proj"]}, "down_proj": "net.2"}
    with pytest.raises(ValueError, match=r"`net\.0` has `order` \[up_proj, gate_proj\]"):
        built(MLP | {"activation": "gelu", "keys": keys}).from_torch(FeedForward(64, inner_dim=64), device)


def test_padding_that_is_a_module_of_its_own(device):
    theirs, forward = on_images(nn.Sequential(nn.ZeroPad2d((0, 1, 1, 0)), nn.Conv2d(32, 32, 3)))
    right, wrong = (
        built({"kind": "sequential", "layers": {"1": CONV | {"padding": sides}}})
        for sides in ([1, 0, 0, 1], [0, 1, 0, 1])
    )
    assert relative_error(result_of(right.from_torch(theirs, device)), forward(input_of(right))) < 1e-4
    with pytest.raises(ValueError, match="`padding`"):
        wrong.from_torch(theirs, device)


@pytest.mark.parametrize("names", [("0", "1"), ("up", "conv")])
def test_an_upsampling_that_a_conv_takes_in_is_still_compared(device, names):
    conv = {name: value for name, value in CONV.items() if name != "input"} | {"op": "auto"}
    layers = dict(zip(names, ({"kind": "upsample"}, conv), strict=True))
    layer_class = built({"kind": "sequential", "input": CONV["input"], "layers": layers})

    def chain(first):
        return on_images(nn.Sequential(OrderedDict(zip(names, (first, nn.Conv2d(32, 32, 3, padding=1)), strict=True))))

    theirs, forward = chain(nn.Upsample(scale_factor=2))
    layer = layer_class.from_torch(theirs, device)
    assert len(list(layer.named_children())) == 1
    assert relative_error(result_of(layer), forward(input_of(layer))) < 1e-4
    for other in (nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample(scale_factor=3), nn.Identity()):
        with pytest.raises(ValueError, match="planned for another module"):
            layer_class.from_torch(chain(other)[0], device)


def test_a_weight_norm_over_another_dim_is_not_advised_to_be_squeezed(device):
    module = {"kind": "conv1d", "input": [1, 40, 32], "out_channels": 32, "kernel_size": 3, "weight_norm": True}
    with pytest.raises(ValueError, match="Remove the model's weight norm"):
        built(module).from_torch(nn.utils.parametrizations.weight_norm(nn.Conv1d(32, 32, 3), dim=1), device)


def test_a_pool_with_a_divisor_of_its_own_is_named(device):
    layer_class = built({"kind": "avg_pool2d", "input": CONV["input"], "kernel_size": 2})
    with pytest.raises(ValueError, match="divisor_override"):
        layer_class.from_torch(nn.AvgPool2d(2, divisor_override=1), device)


class StandardisedConv(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, self.weight - self.weight.mean((1, 2, 3), keepdim=True), self.bias)


class EqualisedLinear(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, weight=self.weight / self.in_features**0.5, bias=self.bias)


class CastingConv(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x.double(), self.weight.double(), self.bias.double())


def test_a_subclass_that_computes_its_weight_is_refused(device):
    conv = built({"kind": "conv2d", "input": [1, 8, 8, 8], "out_channels": 8, "kernel_size": 3})
    linear = built({"kind": "linear", "input": [1, 8, 8], "out_features": 8})
    for layer_class, module in ((conv, StandardisedConv(8, 8, 3)), (linear, EqualisedLinear(8, 8))):
        with pytest.raises(ValueError, match="it computes with another weight than it stores"):
            layer_class.from_torch(module, device)
    conv.from_torch(CastingConv(8, 8, 3), device)
