"""`language_model` in plain torch, with no cache: every call computes a whole sequence."""

import torch

from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.manifest.kinds.transformer import AttentionSpec, MlpSpec
from shardwright.verify.reference import transformer
from shardwright.verify.reference.scope import Scope


def logits(spec: LanguageModelSpec, tokens: torch.Tensor, scope: Scope) -> torch.Tensor:
    """Of the token after each of one sequence's."""
    scope = scope.renamed(spec.keys)
    model = scope.child("model")

    def norm(x: torch.Tensor, scope: Scope, name: str) -> torch.Tensor:
        gamma = scope.gamma(f"{name}.weight", spec.features, centre=1 - spec.unit_offset) + spec.unit_offset
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + spec.eps) * gamma

    shape = (spec.vocabulary, spec.features)
    table = model.weight("embed_tokens.weight", shape, gain=spec.features**0.5 / spec.embedding_scale)
    x = table[tokens][None] * spec.embedding_scale
    mlp = MlpSpec(
        kind="mlp", hidden_features=spec.hidden_features, activation=spec.activation, gated=True, bias=spec.mlp_bias
    )
    for number in range(spec.depth):
        layer = model.child(f"layers.{number}")
        y = _attention(spec, number, norm(x, layer, "input_layernorm"), layer.child("self_attn"))
        if spec.post_norms:
            x = x + norm(y, layer, "post_attention_layernorm")
            y = transformer.mlp(mlp, norm(x, layer, "pre_feedforward_layernorm"), layer.child("mlp"))
            x = x + norm(y, layer, "post_feedforward_layernorm")
        else:
            x = x + y
            x = x + transformer.mlp(mlp, norm(x, layer, "post_attention_layernorm"), layer.child("mlp"))
    return norm(x[0], model, "norm") @ (table if spec.tied else scope.weight("lm_head.weight", shape)).T


def _attention(spec: LanguageModelSpec, number: int, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    sliding = spec.sliding
    if sliding and sliding.layers is not None and number not in sliding.layers:
        sliding = None
    fields = {name: getattr(spec, name) for name in ("heads", "kv_heads", "head_dim", "scale")}
    plain = AttentionSpec(kind="attention", **fields, qk_norm=spec.head_norm, bias=spec.attention_bias)
    q, k, v = transformer.heads_of(plain, x, scope, "", spec.head_size)
    q, k = (transformer.rotate(its, (sliding and sliding.rope) or spec.rope, scope, "", 0) for its in (q, k))
    k, v = (its.repeat_interleave(spec.heads // its.shape[1], 1) for its in (k, v))
    tokens = x.shape[1]
    seen = torch.ones(tokens, tokens, dtype=torch.bool).tril().triu(1 - (sliding.window if sliding else tokens))
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=seen, scale=spec.scale)
    is_biased = spec.attention_bias is True or "o_proj" in (spec.attention_bias or ())
    return scope.linear("o_proj", y.transpose(1, 2).flatten(2), spec.features, is_biased)
