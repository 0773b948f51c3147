"""The decoder layers of transformers' language models. Defaults are those of their config classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shardwright.importers.config import Config
from shardwright.importers.known_fields import OUTSIDE_DECODER_LAYERS, VISION, refuse_other_models
from shardwright.importers.rotary import gemma3_rope, shared_rope
from shardwright.importers.writing import AS_IN_THE_MODEL, ModuleOptions, flow, input_lines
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
    positions: int = 8192
    eps: float = 1e-6
    window: int | None = None  # of a family whose layers all slide by default
    vocabulary: int = 32000
    stop_token: int | None = None
    pad_token: int | None = None


_WITHOUT_BIASES = ("mistral", "ministral", "phi3")  # in transformers' classes, whatever their configs say
_GEMMA: dict[str, Any] = {"head_dim": 256, "stop_token": 1, "pad_token": 0}

FAMILIES = {
    "llama": Family(positions=2048, stop_token=2),
    "mistral": Family(kv_heads=8, positions=131072, window=4096, stop_token=2),
    "ministral": Family(kv_heads=8, positions=131072, window=4096, stop_token=2),
    "phi3": Family(positions=4096, eps=1e-5, vocabulary=32064, stop_token=32000, pad_token=32000),
    "qwen2": Family(kv_heads=32, positions=32768, vocabulary=151936),
    "qwen3": Family(kv_heads=32, head_dim=128, positions=32768, vocabulary=151936),
    "gemma": Family(gemma=1, kv_heads=16, layers=28, vocabulary=256000, **_GEMMA),
    "gemma2": Family(gemma=2, kv_heads=4, layers=26, vocabulary=256000, **_GEMMA),
    "gemma3_text": Family(gemma=3, kv_heads=4, layers=26, positions=131072, vocabulary=262208, **_GEMMA),
}


def text_model(config: Config) -> Config:
    """Of a multimodal Gemma 3."""
    config.ignore(*OUTSIDE_DECODER_LAYERS, *VISION)
    _check_class(config, "gemma3")
    if not config.get("is_causal", bool, True):
        raise config.refusal("`is_causal` is false outside `text_config`. If it is meant for the text, move it there.")
    text = config.section("text_config")
    text.ignore("model_type")
    refuse_other_models(text)
    return text


def language_modules(
    config: Config, model_type: str, lengths: Sequence[int], batch: int, options: ModuleOptions = AS_IN_THE_MODEL
) -> list[str]:
    """One decoder layer, or one for each way in which the model's layers attend."""
    window, types = layer_types(config, model_type)
    lengths = lengths or [min(DEFAULT_LENGTH, window or DEFAULT_LENGTH)]
    if window and max(lengths) > window:
        message = f"its layers attend within a `sliding_window` of {window} tokens, which `attention` cannot do."
        raise config.refusal(f"{message} Up to that length the window changes nothing: use --length {window} or less.")
    shapes = [[batch, length, config.get("hidden_size", Size)] for length in lengths]
    inputs = input_lines(shapes, ["batch, tokens, features"] * len(shapes))

    blocks = {kind: _block(config, model_type, kind) for kind in dict.fromkeys(types)}
    is_uniform = len(set(map(tuple, blocks.values()))) == 1
    lines = ["# For prefill, with no KV cache. The embedding, the last norm and the head are left to the caller."]
    lines.append("# What the caller keeps on the chips belongs in each mesh's `dram_reserve`.")
    if config.prefix:
        lines.append("# Exact for text only: the tokens of an image also attend to those after them.")
    if window:
        lines.append(f"# Exact up to {window} tokens only: beyond that, the model attends within a sliding window.")
    for kind, block in list(blocks.items())[: 1 if is_uniform else None]:
        name = "DecoderLayer" if is_uniform else f"{kind.partition('_')[0].title()}DecoderLayer"
        numbers = [number for number, other in enumerate(types) if is_uniform or other == kind]
        which = f"{', '.join(map(str, numbers[:8]))}{', ...' if numbers[8:] else ''}"
        lines.append(
            f"{name}:  # load one from each of {f'the {len(types)} layers' if is_uniform else f'layers {which}'}"
        )
        lines += (f"  {line}" for line in ("kind: sequential", *options.lines(len(numbers)), *inputs, *block))
    return lines


def _check_class(config: Config, family: str) -> None:
    """Embedding models often keep a family's `model_type`, and change its attention in a class of their own."""
    for name in config.get("architectures", tuple[str, ...] | None, None) or ():
        if not re.fullmatch(rf"{family}(Text)?(Model|For\w+)", name, re.IGNORECASE):
            config.warn(
                f"`{config.prefix}architectures` names {show(name)}, and the manifest follows transformers' own "
                f"`{family}`. Check that the two have the same decoder layers."
            )


def layer_types(config: Config, model_type: str) -> tuple[int | None, Sequence[LayerType]]:
    """The sliding window, if any layer has one, and how each layer attends."""
    config.ignore(*OUTSIDE_DECODER_LAYERS, "max_position_embeddings")
    _check_class(config, model_type.removesuffix("_text"))
    family = FAMILIES[model_type]
    gemma, count = family.gemma, config.get("num_hidden_layers", Count, family.layers)
    if gemma >= 2:
        period = config.get("sliding_window_pattern", Count, 6) if gemma == 3 else 2
        slides = [(number + 1) % period > 0 for number in range(count)]
        has_window = True
    elif model_type in ("mistral", "ministral", "phi3"):
        window = config.get("sliding_window", Size | None, family.window)
        slides, has_window = [bool(window)] * count, True
        if model_type == "phi3":  # a Mistral may list its `layer_types`, and transformers then loads a Ministral
            return window, ["sliding_attention" if window else "full_attention"] * count
    elif model_type in ("qwen2", "qwen3"):
        has_window = config.get("use_sliding_window", bool, False)
        first_sliding = config.get("max_window_layers", int, 28)
        slides = [has_window and number >= first_sliding for number in range(count)]
    else:
        return None, ["full_attention"] * count
    config.ignore("sliding_window")
    types: Sequence[LayerType] = ["sliding_attention" if does else "full_attention" for does in slides]
    if (listed := config.get("layer_types", tuple[LayerType, ...] | None, None)) is not None:
        types = listed
        config.ignore("_sliding_window_pattern")  # saved beside the list that was made from it
    if len(types) != count:
        raise config.refusal(f"it has {len(types)} `layer_types` and {count} `num_hidden_layers`. Make them agree.")
    if "sliding_attention" not in types:
        return None, types
    if not has_window:
        raise config.refusal("`layer_types` has sliding layers, but `use_sliding_window` is false. Make them agree.")
    window = config.get("sliding_window", Size | None, 4096)
    if window and _is_bidirectional_gemma3(config, family):  # half of the window lies on each side of a token
        window = window // 2 + 1
    return window, types


def _is_bidirectional_gemma3(config: Config, family: Family) -> bool:
    return family.gemma == 3 and bool(config.get("use_bidirectional_attention", bool | None, None))


def layer_parts(config: Config, model_type: str, layer_type: LayerType) -> tuple[dict[str, Any], ...]:
    """The fields of a decoder layer's norms, its attention and its MLP."""
    gemma, eps = FAMILIES[model_type].gemma, FAMILIES[model_type].eps
    scaling = {"eps": config.get("rms_norm_eps", PositiveNumber, eps), **({"unit_offset": True} if gemma else {})}
    norm = {"kind": "rms_norm", **scaling}
    has_head_norms = gemma == 3 or model_type == "qwen3"
    attention = _attention(config, model_type, layer_type) | ({"qk_norm": scaling} if has_head_norms else {})
    mlp = {
        "kind": "mlp",
        "hidden_features": config.get("intermediate_size", Size),
        "gated": True,
        "activation": _activation(config, gemma),
        "bias": model_type == "llama" and config.get("mlp_bias", bool, False),
    }
    return norm, attention, mlp


def _block(config: Config, model_type: str, layer_type: LayerType) -> list[str]:
    norm, attention, mlp = layer_parts(config, model_type, layer_type)
    halves = [{"input_layernorm": norm, "self_attn": attention}, {"post_attention_layernorm": norm, "mlp": mlp}]
    if FAMILIES[model_type].gemma >= 2:  # each half ends in a norm too
        halves[0]["post_attention_layernorm"] = norm
        halves[1] = {"pre_feedforward_layernorm": norm, "mlp": mlp, "post_feedforward_layernorm": norm}

    lines = ["layers:"]
    for name, layer in (halves[0] | halves[1]).items():
        if layer is attention:
            lines += [f"  {name}:", *(f"    {field}: {flow(value)}" for field, value in layer.items())]
        else:
            lines.append(f"  {name}: {flow(layer)}")
    return [*lines, f"residual: {flow([[next(iter(half)), next(reversed(half))] for half in halves])}"]


def _attention(config: Config, model_type: str, layer_type: LayerType) -> dict[str, Any]:
    family = FAMILIES[model_type]
    default_cap = 50.0 if family.gemma == 2 else None
    if family.gemma >= 2 and config.get("attn_logit_softcapping", float | None, default_cap) is not None:
        message = "`attn_logit_softcapping` caps the attention scores, which `attention` cannot do."
        raise config.refusal(
            f"{message} If results without the cap will serve, set it to null in a copy of the config."
        )
    if family.gemma and config.get("use_bidirectional_attention", bool | None, None) and family.gemma < 3:
        message = "`use_bidirectional_attention` is set, whose mask depends on how transformers runs the model."
        raise config.refusal(f"{message} For attention to all tokens, import a copy with `is_causal: false` instead.")
    # Gemma 3's multimodal configs leave out every default, and other configs have at least their sizes.
    heads = config.get("num_attention_heads", Count, *([8] if family.gemma == 3 else []))
    head_dim = config.get("head_dim", Size | None, family.head_dim) or config.get("hidden_size", Size) // heads
    if family.gemma == 3:
        rope = gemma3_rope(config, layer_type, family.positions)
    else:
        rope = shared_rope(config, family.positions, phi3_head=head_dim if model_type == "phi3" else None)
    fields = {
        "kind": "attention",
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads", Count | None, family.kv_heads) or heads,
        "head_dim": head_dim,
        "causal": config.get("is_causal", bool, True) and not _is_bidirectional_gemma3(config, family),
        "rope": rope,
    }
    if family.gemma >= 2:
        fields["scale"] = config.get("query_pre_attn_scalar", PositiveNumber, 256) ** -0.5
    if model_type == "qwen2":
        fields["bias"] = ["q_proj", "k_proj", "v_proj"]
    elif model_type in _WITHOUT_BIASES:
        config.ignore("resid_pdrop", "embd_pdrop", "original_max_position_embeddings")
        config.ignore(*(key for key in ("attention_bias", "mlp_bias", "lm_head_bias") if not config.entries.get(key)))
    elif config.get("attention_bias", bool, False):
        fields["bias"] = True
    return fields


def _activation(config: Config, gemma: int) -> str:
    key, other_key = ("hidden_activation", "hidden_act") if gemma >= 2 else ("hidden_act", "hidden_activation")
    name = config.get(key, str, "gelu_pytorch_tanh" if gemma else "silu").lower()
    if name not in _ACTIVATIONS:
        raise config.refusal(f"`{key}` is {show(name)}, and `mlp` has only {either(_ACTIVATIONS)}.")
    if gemma == 1 and name == "gelu":  # which is what Gemma 1 meant by it
        name = "gelu_pytorch_tanh"
    if config.entries.get(other_key) in (None, name):  # Gemma's released configs have both
        config.ignore(other_key)
    return _ACTIVATIONS[name]
