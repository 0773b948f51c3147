"""`keys` says how a tensor is stored. Each form is compared with the library that stores it so."""

import pytest
import torch
from diffusers.models.attention import FeedForward
from safetensors.torch import save_file
from torch import nn
from transformers import GPT2Config, GPTNeoXConfig
from transformers.models.gpt2.modeling_gpt2 import GPT2Attention
from transformers.models.gpt_neox.modeling_gpt_neox import GPTNeoXAttention

from loading.layers import ATTENTION, CONV, MESH, MLP, built, input_of, random_state, randomised, result_of
from shardwright.errors import ShardwrightError
from shardwright.verify.examples import read_weights
from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Scope
from shardwright.verify.subject import Subject
from shardwright.verify.weights import Checkpoint
from support import import_plan, module_plan, plan_of, relative_error, verified

GEGLU = MLP | {"activation": "gelu", "keys": {"up_proj": "net.0.proj", "gate_proj": "net.0.proj", "down_proj": "net.2"}}
CAUSAL = {"kind": "attention", "input": [1, 20, 64], "heads": 2, "bias": True, "causal": True}
MASK = torch.full((20, 20), -torch.inf).triu(1)[None, None]


def geglu():
    theirs = FeedForward(64, inner_dim=64, activation_fn="geglu")
    return GEGLU, theirs, theirs


def swiglu_in_a_stated_order():
    theirs = nn.ModuleDict({"fc1": nn.Linear(64, 128), "down_proj": nn.Linear(64, 64)})

    def forward(x):
        value, gate = theirs.fc1(x).chunk(2, -1)
        return theirs.down_proj(value * nn.functional.silu(gate))

    return MLP | {"keys": {"gate_up_proj": {"name": "fc1", "order": ["up_proj", "gate_proj"]}}}, theirs, forward


def gpt2():
    theirs = GPT2Attention(GPT2Config(n_embd=64, n_head=2, attn_implementation="eager"), layer_idx=0)
    keys = {"qkv_proj": {"name": "c_attn", "transposed": True}, "o_proj": {"name": "c_proj", "transposed": True}}
    return CAUSAL | {"keys": keys}, theirs, lambda x: theirs(x, attention_mask=MASK)[0]


def gpt_neox():
    theirs = GPTNeoXAttention(GPTNeoXConfig(hidden_size=64, num_attention_heads=2, attn_implementation="eager"), 0)
    tables, keys = (torch.ones(1, 20, 8), torch.zeros(1, 20, 8)), {"o_proj": "dense"}
    keys["qkv_proj"] = {"name": "query_key_value", "interleave": 2}
    return CAUSAL | {"keys": keys}, theirs, lambda x: theirs(x, MASK, position_embeddings=tables)[0]


def linear_as_conv():
    theirs = nn.Linear(32, 24)
    fields = {"out_channels": 24, "kernel_size": 1, "padding": 0, "keys": {"weight": {"squeezed": True}}}
    return CONV | fields, theirs, theirs


def conv_as_linear():
    theirs = nn.Conv2d(32, 24, 1)
    module = {"kind": "linear", "input": CONV["input"], "out_features": 24, "keys": {"weight": {"squeezed": True}}}
    return module, theirs, lambda x: theirs(x.movedim(-1, 1)).movedim(1, -1)


def slices():
    theirs = nn.ModuleDict({"first": nn.Linear(64, 200), "second": nn.Linear(96, 64)})
    keys = {name: {"name": "first", "rows": [at, at + 64]} for name, at in (("gate_proj", 100), ("up_proj", 8))}
    keys["down_proj"] = {"name": "second", "columns": [32, 96]}

    def forward(x):
        wide = theirs.first(x)
        return theirs.second(nn.functional.pad(nn.functional.silu(wide[..., 100:164]) * wide[..., 8:72], (32, 0)))

    return MLP | {"keys": keys}, theirs, forward


def fused_without_keys():
    theirs = nn.ModuleDict({"gate_up_proj": nn.Linear(64, 128, bias=False), "down_proj": nn.Linear(64, 64)})

    def forward(x):
        gate, value = theirs.gate_up_proj(x).chunk(2, -1)
        return theirs.down_proj(value * nn.functional.silu(gate))

    return MLP, theirs, forward


FORMS = [geglu, swiglu_in_a_stated_order, gpt2, gpt_neox, linear_as_conv, conv_as_linear, slices, fused_without_keys]


@pytest.mark.parametrize("form", FORMS)
def test_the_layer_and_verifys_reference_each_read_the_form_rightly(device, tmp_path, form):
    module, theirs, forward = form()
    plan, path = plan_of(module, MESH), tmp_path / "model.safetensors"
    save_file({f"model.{name}": tensor for name, tensor in randomised(theirs).state_dict().items()}, path)
    layer_class = import_plan(plan).Layer
    x = input_of(layer_class)
    for layer in (layer_class.from_state_dict(theirs.state_dict(), device), layer_class.from_checkpoint(path, device)):
        assert relative_error(result_of(layer), forward(x)) < 1e-4

    planned = plan.meshes[0].modules[0]
    subject = object.__new__(Subject)
    shapes = {tensor.key: tensor.shape for tensor in planned.checkpoint}
    vars(subject).update(stored=Checkpoint(path, None).locate(planned), weight_shapes=shapes)
    reference = evaluate(planned.spec, x, Scope(read_weights(subject), torch.Generator()))["x"]
    assert relative_error(reference, forward(x)) < 1e-4


@pytest.mark.parametrize("form", [geglu, gpt2, gpt_neox, linear_as_conv, slices])
def test_verify_makes_up_weights_in_the_form(form):
    verified(form()[0], MESH)


def test_verify_says_that_it_cannot_check_an_order(tmp_path):
    save_file(random_state(GEGLU), tmp_path / "model.safetensors")
    checkpoint = Checkpoint(tmp_path, None)
    checkpoint.locate(module_plan(GEGLU))
    assert "reads `net.0.proj.weight` as up_proj, gate_proj. A checkpoint does not show" in checkpoint.notes[-1]


@pytest.mark.parametrize(
    ("module", "keys", "message"),
    [
        (ATTENTION, {"qkv_proj": {"name": "query_key_value", "transposed": True}}, "in which order.*interleave"),
        (MLP, {"gate_up_proj": {"order": ["up_proj", "up_proj"]}}, "each of gate_proj, up_proj once"),
        (MLP, {"down_proj": {"order": ["up_proj", "gate_proj"]}}, "for a fused projection"),
        (ATTENTION, {"qkv_proj": {"interleave": 3}}, "3 runs do not divide the 20 rows of k_proj"),
        (MLP, {"up_proj": {"rows": [8, 64]}}, r"Write \[8, 72\]"),
        (MLP, {"up_proj": {"rows": [0, 64], "columns": [0, 64]}}, "not both"),
        (MLP, {"up_proj": "w", "down_proj": "w"}, "two tensors the name `w.weight`"),
        (ATTENTION, {"k_proj": "kv", "v_proj": "kv"}, "two tensors the name `kv.weight`.*`rows`"),
        ({"kind": "sequential", "layers": {"a": MLP}}, {"a.gate_up_proj": "net.0.proj"}, "has no `a.gate_up_proj`"),
        ({"kind": "sequential", "layers": {"a": MLP}}, {"a": {"transposed": True}}, "`keys` of its own layer"),
    ],
)
def test_what_keys_cannot_mean_is_refused(module, keys, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(module | {"keys": keys})


@pytest.mark.parametrize(
    "module",
    [
        ATTENTION | {"bias": False, "keys": dict.fromkeys(["q_proj.bias", "k_proj.bias", "v_proj.bias"], "unused")},
        ATTENTION | {"bias": False, "keys": {"qkv_proj.weight": "in_proj_weight", "qkv_proj.bias": "in_proj_bias"}},
        {
            "kind": "sequential",
            "layers": {"a": ATTENTION | {"keys": {"qkv_proj": "to_qkv", "q_proj": "to_q"}}},
            "keys": {"a.to_qkv": "fused"},
        },
    ],
)
def test_keys_may_name_a_fused_tensor_that_the_layer_does_not_need(device, module):
    assert built(module).from_state_dict(random_state(module), device).is_loaded()


def test_our_own_names_load_too_unless_keys_gives_them_to_another_tensor(device):
    state, plain = random_state(MLP), built(MLP)
    renamed = built(MLP | {"keys": {"gate_proj": "w1"}}).from_state_dict(state, device)
    assert torch.equal(result_of(renamed), result_of(plain.from_state_dict(state, device)))
    swapped = built(MLP | {"keys": {"gate_proj": "up_proj", "up_proj": "gate_proj"}})
    with pytest.raises(ValueError, match=r"lacks up_proj\.weight"):
        swapped.from_state_dict({name: tensor for name, tensor in state.items() if "up" not in name}, device)


def test_a_misshapen_tensor_that_a_form_would_explain(device):
    module = {"kind": "linear", "input": [1, 32, 64], "out_features": 32, "bias": False}
    for shape, advice in [((64, 32), "`transposed: true`"), ((32, 64, 1, 1), "`squeezed: true`")]:
        with pytest.raises(ValueError, match=advice):
            built(module).from_state_dict({"weight": torch.zeros(shape)}, device)
