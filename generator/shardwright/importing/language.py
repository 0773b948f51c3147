"""transformers' Llama, Qwen2 and Gemma. Defaults are those of their config classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shardwright.importing.config import Config, flow, input_lines
from shardwright.manifest.fields import Count, PositiveNumber, Size
from shardwright.manifest.scalars import either, show

DEFAULT_LENGTH = 1024

LayerType = Literal["full_attention", "sliding_attention"]

_ACTIVATIONS = {
    **{name: name for name in ("silu", "relu", "gelu")},
    **{"swish": "silu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"},
}


@dataclass(frozen=True)
class Family:
    gemma: int = 0  # its generation, if it is one
    kv_heads: int | None = None
    head_dim: int | None = None
    layers: int = 32


FAMILIES = {
    "llama": Family(),
    "qwen2": Family(kv_heads=32),
    "gemma": Family(gemma=1, kv_heads=16, head_dim=256, layers=28),
    "gemma2": Family(gemma=2, kv_heads=4, head_dim=256, layers=26),
    "gemma3_text": Family(gemma=3, kv_heads=4, head_dim=256, layers=26),
}


def language_modules(config: Config, model_type: str, lengths: Sequence[int], batch: int) -> list[str]:
    """One decoder layer, or one for each way in which the model's layers attend."""
    window, types = _layer_types(config, model_type)
    lengths = lengths or [min(DEFAULT_LENGTH, window or DEFAULT_LENGTH)]
    if window and max(lengths) > window:
        message = f"its layers attend within a `sliding_window` of {window} tokens, which `attention` cannot do."
        raise config.refusal(f"{message} Up to that length the window changes nothing: use --length {window} or less.")
    shapes = [[batch, length, config.get("hidden_size", Size)] for length in lengths]
    inputs = input_lines(shapes, ["batch, tokens, features"] * len(shapes))

    blocks = {kind: _block(config, model_type, kind) for kind in dict.fromkeys(types)}
    is_uniform = len(set(map(tuple, blocks.values()))) == 1
    lines = ["# For prefill, with no KV cache. The embedding, the last norm and the head are left to the caller."]
    if window:
        lines.append(f"# Exact up to {window} tokens only: beyond that, the model attends within a sliding window.")
    for kind, block in list(blocks.items())[: 1 if is_uniform else None]:
        name = "DecoderLayer" if is_uniform else f"{kind.partition('_')[0].title()}DecoderLayer"
        numbers = [number for number, other in enumerate(types) if is_uniform or other == kind]
        which = f"{', '.join(map(str, numbers[:8]))}{', ...' if numbers[8:] else ''}"
        lines.append(
            f"{name}:  # load one from each of {f'the {len(types)} layers' if is_uniform else f'layers {which}'}"
        )
        lines += (f"  {line}" for line in ("kind: sequential", *inputs, *block))
    return lines


def _layer_types(config: Config, model_type: str) -> tuple[int | None, Sequence[LayerType]]:
    """The sliding window, if any layer has one, and how each layer attends."""
    family = FAMILIES[model_type]
    gemma, count = family.gemma, config.get("num_hidden_layers", Count, family.layers)
    if gemma >= 2:
        period = config.get("sliding_window_pattern", Count, 6) if gemma == 3 else 2
        slides = [(number + 1) % period > 0 for number in range(count)]
    elif model_type == "qwen2" and config.get("use_sliding_window", bool, False):
        slides = [number >= config.get("max_window_layers", int, 28) for number in range(count)]
    else:
        return None, ["full_attention"] * count
    types: Sequence[LayerType] = config.get("layer_types", tuple[LayerType, ...] | None, None) or [
        "sliding_attention" if does else "full_attention" for does in slides
    ]
    return config.get("sliding_window", Size | None, 4096) if "sliding_attention" in types else None, types


def _block(config: Config, model_type: str, layer_type: LayerType) -> list[str]:
    gemma = FAMILIES[model_type].gemma
    scaling = {"eps": config.get("rms_norm_eps", PositiveNumber, 1e-6), **({"unit_offset": True} if gemma else {})}
    norm = {"kind": "rms_norm", **scaling}
    attention = _attention(config, model_type, layer_type) | ({"qk_norm": scaling} if gemma == 3 else {})
    mlp = {
        "kind": "mlp",
        "hidden_features": config.get("intermediate_size", Size),
        "gated": True,
        "activation": _activation(config, gemma),
        "bias": model_type == "llama" and config.get("mlp_bias", bool, False),
    }
    halves = [{"input_layernorm": norm, "self_attn": attention}, {"post_attention_layernorm": norm, "mlp": mlp}]
    if gemma >= 2:  # each half ends in a norm too
        halves[0]["post_attention_layernorm"] = norm
        halves[1] = {"pre_feedforward_layernorm": norm, "mlp": mlp, "post_feedforward_layernorm": norm}

    lines = ["layers:"]
    for name, layer in (halves[0] | halves[1]).items():
        if layer is attention:
            lines += [f"  {name}:", *(f"    {flow({field: value})[1:-1]}" for field, value in layer.items())]
        else:
            lines.append(f"  {name}: {flow(layer)}")
    return [*lines, f"residual: {flow([[next(iter(half)), next(reversed(half))] for half in halves])}"]


def _attention(config: Config, model_type: str, layer_type: LayerType) -> dict[str, Any]:
    family = FAMILIES[model_type]
    if family.gemma >= 2 and config.get("attn_logit_softcapping", float | None, 50.0 if family.gemma == 2 else None):
        message = "`attn_logit_softcapping` caps the attention scores, which `attention` cannot do."
        raise config.refusal(
            f"{message} If results without the cap will serve, set it to null in a copy of the config."
        )
    if family.gemma and config.get("use_bidirectional_attention", bool | None, None):
        raise config.refusal("`use_bidirectional_attention` is set, and only causal models are imported.")
    # Gemma 3's multimodal configs leave out every default, and other configs have at least their sizes.
    heads = config.get("num_attention_heads", Count, *([8] if family.gemma == 3 else []))
    fields = {
        "kind": "attention",
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads", Count | None, family.kv_heads) or heads,
        "head_dim": config.get("head_dim", Size | None, family.head_dim) or config.get("hidden_size", Size) // heads,
        "causal": True,
        "rope": _rope(config, family, layer_type),
    }
    if family.gemma >= 2:
        fields["scale"] = config.get("query_pre_attn_scalar", PositiveNumber, 256) ** -0.5
    if model_type == "qwen2":
        fields["bias"] = ["q_proj", "k_proj", "v_proj"]
    elif config.get("attention_bias", bool, False):
        fields["bias"] = True
    return fields


def _activation(config: Config, gemma: int) -> str:
    key = "hidden_activation" if gemma >= 2 else "hidden_act"
    name = config.get(key, str, "gelu_pytorch_tanh" if gemma else "silu").lower()
    if name not in _ACTIVATIONS:
        raise config.refusal(f"`{key}` is {show(name)}, and `mlp` has only {either(_ACTIVATIONS)}.")
    return "gelu_tanh" if gemma == 1 and name == "gelu" else _ACTIVATIONS[name]  # which is what Gemma 1 meant by it


def _rope(config: Config, family: Family, layer_type: LayerType) -> dict[str, Any]:
    """transformers 4 has `rope_theta` and `rope_scaling`, and 5 has both in `rope_parameters`."""
    given, scaling = config.section("rope_parameters"), config.section("rope_scaling").entries
    theta = config.get("rope_theta", PositiveNumber, 1e6 if family.gemma == 3 else 1e4)
    if family.gemma == 3:
        given = given.section(layer_type)
        if layer_type == "sliding_attention":
            theta, scaling = config.get("rope_local_base_freq", PositiveNumber, 1e4), {}
    rope = Config(config.path, given.entries | scaling)
    for source in (config, rope):
        if source.get("partial_rotary_factor", float | None, None) not in (None, 1):
            raise config.refusal("`partial_rotary_factor` is not 1, and this family of models turns whole heads.")

    fields: dict[str, Any] = {"theta": rope.get("rope_theta", PositiveNumber, theta)}
    rope_type = rope.get("rope_type", str, rope.get("type", str, "default")).lower()
    if rope_type not in ("default", "linear", "llama3"):
        message = f"its rotary embeddings have {show(rope_type)} scaling, and only linear and llama3 are computed."
        raise config.refusal(
            f"{message} Import a copy without `rope_scaling`, and pass tables: `rope: {{tables: true}}`."
        )
    if rope_type != "default":
        fields["scaling"] = {"rope_type": rope_type, "factor": rope.get("factor", PositiveNumber)}
    if rope_type == "llama3":
        fields["scaling"] |= {name: rope.get(name, PositiveNumber) for name in ("low_freq_factor", "high_freq_factor")}
        fields["scaling"]["original_max_position_embeddings"] = rope.get("original_max_position_embeddings", Size)
    return fields
