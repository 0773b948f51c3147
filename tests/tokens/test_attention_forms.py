"""Cross attention, masks, biases, missing projections and position tables, on shards that nothing divides."""

import pytest
import torch

from shardwright.errors import ShardwrightError
from support import generated_class, module_plan, plan_of, relative_error, verified

pytest.importorskip("ttnn")

from shardwright.testing import mock_mesh

UNEVEN = {"shape": [2, 4], "parallel": {"sequence": 0, "tensor": 1}}
BATCHES = {"shape": [2, 2], "parallel": {"batch": 0, "sequence": 1}}
ATTENTION = {"kind": "attention", "input": [3, 45, 60], "heads": 3}


def graph(inputs, forward, dtypes=None, **layers):
    return {"kind": "graph", "inputs": inputs, "dtypes": dtypes or {}, "layers": layers, "forward": forward}


def run(module, source, *inputs):
    with mock_mesh("t3k", UNEVEN["shape"], rounding=False) as device, torch.no_grad():
        layer = generated_class(module, UNEVEN).from_torch(source, device)
        return layer.gather_output(layer(*map(layer.shard_input, inputs, layer.CASES[0].inputs)))


@pytest.mark.parametrize(
    ("fields", "mesh"),
    [
        ({"cross": {"tokens": 7, "features": 40}, "bias": True, "qk_norm": True, "mask": True}, UNEVEN),
        ({"cross": 45, "out_features": 50, "heads": 6, "kv_heads": 2}, UNEVEN),
        ({"mask": True, "causal": True, "rope": {"tables": True}}, BATCHES),
        ({"mask": True, "score_bias": True, "scale": 0.3}, UNEVEN),
        ({"output": False, "head_dim": 32, "bias": True, "dtype": "float32"}, UNEVEN),
        ({"output": False, "heads": 6, "kv_heads": 2}, UNEVEN),
        ({"projections": False, "input": [1, 45, 96], "causal": True, "rope": {"theta": 100}}, UNEVEN),
        ({"projections": False, "heads": 6, "kv_heads": 2, "mask": True}, UNEVEN),
        ({"input": [2, 5, 7, 60], "cross": 7, "out_features": 8}, {"shape": [2, 2], "parallel": {"height": [0, 1]}}),
    ],
    ids=lambda value: "-".join(value),
)
def test_a_form_matches_its_reference(fields, mesh):
    results, _ = verified(ATTENTION | fields, mesh)
    assert [result.programs for result in results] == [module_plan(ATTENTION | fields, mesh).cases[0].programs]


def test_prompts_of_several_lengths_share_the_weights():
    inputs = {"x": [2, 45, 64], "text": [[2, 7, 40], [2, 8, 40]], "mask": [[2, 7], [1, 8]]}
    forward = "x, text = joint(x, text)\nreturn cross(x, text, mask, score_bias=2 * mask)"
    layers = {
        "joint": {"kind": "attention", "heads": 2, "joint": True},
        "cross": {"kind": "attention", "heads": 2, "cross": True, "mask": True, "score_bias": True},
    }
    module = graph(inputs, forward, {"mask": "mask"}, **layers)
    assert len(verified(module, UNEVEN)[0]) == 2
    first, second = module_plan(module, UNEVEN).cases
    assert all(first.children[name].parameters == second.children[name].parameters for name in layers)


def test_cross_attention_is_that_of_diffusers():
    source = pytest.importorskip("diffusers.models.attention_processor").Attention(60, 40, heads=3, dim_head=20)
    keys = {"q_proj": "to_q", "k_proj": "to_k", "v_proj": "to_v", "o_proj": "to_out.0"}
    module = ATTENTION | {"cross": {"tokens": 7, "features": 40}, "mask": True, "bias": ["o_proj"], "keys": keys}
    x, context, mask = torch.randn(3, 45, 60), torch.randn(3, 7, 40), torch.arange(7) < torch.tensor([[7], [3], [1]])
    expected = source(x, context, (mask[:, None].float() - 1) * 1e4)
    assert relative_error(run(module, source, x, context, mask.float()), expected) < 1e-4


def test_a_residual_within_an_attention_on_images_is_refused():
    attention = pytest.importorskip("diffusers.models.attention_processor").Attention
    keys = {"q_proj": "to_q", "k_proj": "to_k", "v_proj": "to_v", "o_proj": "to_out.0"}
    module, x = ATTENTION | {"input": [1, 3, 5, 60], "bias": ["o_proj"], "keys": keys}, torch.randn(1, 3, 5, 60)
    source = attention(60, heads=3, dim_head=20)
    assert relative_error(run(module, source, x), source(x.movedim(-1, 1)).movedim(1, -1)) < 1e-4
    with pytest.raises(Exception, match="residual_connection"):
        run(module, attention(60, heads=3, dim_head=20, residual_connection=True), x)


def test_the_gated_mlps_of_t5_and_diffusers_need_only_keys():
    t5 = pytest.importorskip("transformers.models.t5.modeling_t5")
    mlp, x = {"kind": "mlp", "input": [1, 45, 60], "hidden_features": 100, "gated": True}, torch.randn(1, 45, 60)
    source = t5.T5DenseGatedActDense(t5.T5Config(d_model=60, d_ff=100, feed_forward_proj="gated-gelu")).eval()
    keys = {"gate_proj": "wi_0", "up_proj": "wi_1", "down_proj": "wo"}
    assert (
        relative_error(run(mlp | {"activation": "gelu_tanh", "bias": False, "keys": keys}, source, x), source(x)) < 1e-4
    )
    source = pytest.importorskip("diffusers.models.attention").FeedForward(60, inner_dim=100, activation_fn="geglu")
    keys = {"gate_up_proj": "net.0.proj", "down_proj": "net.2"}
    assert relative_error(run(mlp | {"activation": "gelu", "keys": keys}, source, x), source(x)) < 1e-4


def test_the_relative_bias_is_that_of_t5():
    t5 = pytest.importorskip("transformers.models.t5.modeling_t5")
    config = t5.T5Config(d_model=60, d_kv=8, num_heads=3, relative_attention_max_distance=32)
    source = t5.T5Attention(config, has_relative_attention_bias=True).eval()
    keys = {f"{name}_proj": name for name in "qkvo"}
    attention = {"kind": "attention", "heads": 3, "head_dim": 8, "scale": 1, "score_bias": True, "keys": keys}
    bias = {"kind": "relative_bias", "heads": 3, "max_distance": 32}
    layers = {"attn": attention, "attn.relative_attention_bias": bias}
    module = graph({"x": [2, 45, 60]}, "return attn(x, attn.relative_attention_bias(x))", **layers)
    x, whole = torch.randn(2, 45, 60), torch.nn.ModuleDict({"attn": source})
    assert relative_error(run(module, whole, x), source(x)[0]) < 1e-4
    bias["max_distance"] = 64
    with pytest.raises(Exception, match="has `max_distance` 32, and the manifest 64"):
        run(module, whole, x)


@pytest.mark.parametrize(
    ("size", "table"),
    [(9, {"size": [9, 9], "crop": "centre", "stored": "bare"}), (None, {"sincos": {"base_size": 4}})],
    ids=["cropped", "computed"],
)
def test_position_tables_are_those_of_diffusers(size, table):
    embeddings = pytest.importorskip("diffusers.models.embeddings")
    source = embeddings.PatchEmbed(8, 8, 2, 3, 40, pos_embed_max_size=size)
    layers = {"proj": {"kind": "conv2d", "out_channels": 40, "kernel_size": 2, "stride": 2}}
    layers["pos_embed"] = {"kind": "position_table", **table}
    module, x = graph({"x": [2, 6, 10, 3]}, "return to_tokens(pos_embed(proj(x)))", **layers), torch.randn(2, 6, 10, 3)
    assert relative_error(run(module, source, x), source(x.movedim(-1, 1))) < 1e-4
    module = graph({"x": [[2, 5, 7, 40], [2, 3, 3, 40]]}, "return table(x)", table=layers["pos_embed"])
    verified(module, {"shape": [2, 2], "parallel": {"height": 0, "tensor": 1}})


@pytest.mark.parametrize(
    "module",
    [
        {"kind": "position_table", "size": 50, "offset": 2},
        {"kind": "relative_bias", "heads": 3, "buckets": 8, "max_distance": 20},
        {"kind": "relative_bias", "heads": 3, "bidirectional": False},
    ],
    ids=lambda module: module["kind"],
)
def test_tables_for_several_lengths(module):
    verified({**module, "input": [[2, 45, 100], [2, 46, 100]]}, UNEVEN)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (ATTENTION | {"cross": True}, "`cross` needs the number of `tokens`"),
        (ATTENTION | {"cross": 7, "causal": True}, "`causal` needs a key for each query"),
        (ATTENTION | {"joint": 7, "mask": True}, "joint attention takes no `mask`"),
        (ATTENTION | {"output": False, "out_features": 8}, "there is no `o_proj`"),
        (ATTENTION | {"heads": 6, "kv_heads": 2, "padded_heads": 12, "score_bias": True}, "padding falls between"),
        ({"kind": "position_table", "input": [1, 9, 8], "size": 10, "offset": 2}, "the table has 10, less 2"),
        (
            graph({"x": [1, 9, 8], "m": [1, 8]}, "return f(x, m)", f={"kind": "attention", "heads": 1, "mask": True}),
            r"`mask` must be \[batch 1, features 9\]",
        ),
    ],
)
def test_what_cannot_be_computed_is_refused(module, message):
    with pytest.raises(ShardwrightError, match=message):
        plan_of(module, {"shape": [1, 3], "parallel": {"tensor": 1}})
