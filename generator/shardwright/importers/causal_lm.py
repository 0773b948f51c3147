"""A whole language model, with its embedding, its head and a KV cache."""

import re
from pathlib import Path
from typing import Any

from shardwright.importers.config import Config, read_config
from shardwright.importers.examples import Sizes
from shardwright.importers.known_fields import refuse_other_models
from shardwright.importers.language import DEFAULT_LENGTH, FAMILIES, layer_parts, layer_types, text_model
from shardwright.importers.writing import ModuleOptions, flow
from shardwright.manifest.fields import Amount, Size
from shardwright.manifest.kinds.language import MAX_USERS
from shardwright.manifest.scalars import show

SHARED_CACHE_TOKENS = 32768  # without --batch: a few GB on one chip for the largest models, and less for each chip more

_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")
_EXPERT_FAMILIES = re.compile(r"mixtral|gpt_oss|dbrx|deepseek_v\d|llama4(_text)?|\w*moe\w*")
# Of a generation config, those that change even greedy tokens, each with the value that does nothing.
_UNAPPLIED = {
    **{"repetition_penalty": 1, "no_repeat_ngram_size": 0, "num_beams": 1, "min_length": 0, "min_new_tokens": 0},
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id")),
}


def whole_language_model(config: Config, sizes: Sizes, options: ModuleOptions) -> list[str] | None:
    model_type = str(config.entries.get("model_type")).lower()
    _refuse_experts(config, model_type)
    if model_type not in (*FAMILIES, "gemma3") or not _has_a_head(config):
        return None
    config.ignore("model_type")
    refuse_other_models(config)
    if sizes.resolutions:
        raise config.refusal("this is a language model, which has no --resolution. Use --length.")
    text, model_type = (text_model(config), "gemma3_text") if model_type == "gemma3" else (config, model_type)
    fields = _layer_fields(text, model_type) | _end_fields(config, text, model_type)
    lines = [f"{name}: {flow(value)}" for name, value in fields.items()]
    serving = _serving_lines(text, model_type, sizes, is_scaled="scaling" in fields["rope"])
    lines = ["kind: language_model", *options.lines(), *serving, *lines]
    return ["modules:", "  Model:", *(f"    {line}" for line in lines)]


def _refuse_experts(config: Config, model_type: str) -> None:
    counts = (config.entries.get(key) for key in _EXPERTS)
    if _EXPERT_FAMILIES.fullmatch(model_type) or any(isinstance(count, int) and count > 1 for count in counts):
        raise config.refusal(f"{show(model_type)} is a mixture of experts, which no kind computes. Use a dense model.")


def _has_a_head(config: Config) -> bool:
    """A classifier or an encoder of the same family is traced, as any other model is."""
    names = config.get("architectures", tuple[str, ...] | None, None)
    return not names or any(name.endswith(("ForCausalLM", "ForConditionalGeneration")) for name in names)


def _layer_fields(config: Config, model_type: str) -> dict[str, Any]:
    window, types = layer_types(config, model_type)
    parts = {kind: layer_parts(config, model_type, kind) for kind in sorted(set(types))}
    norm, attention, mlp = next(iter(parts.values()))
    if not attention["causal"]:
        raise config.refusal("its attention is not causal, so it cannot decode with a cache. Leave --whole out.")
    fields = {"features": config.get("hidden_size", Size), "depth": len(types)}
    fields |= {name: attention.get(name) for name in ("heads", "kv_heads", "head_dim", "scale", "rope")}
    fields |= {"qk_norm": "qk_norm" in attention, "attention_bias": attention.get("bias")}
    if window:
        sliding = fields["sliding"] = {"window": window}
        if len(parts) > 1:
            sliding["layers"] = [number for number, kind in enumerate(types) if kind == "sliding_attention"]
        if (rope := parts["sliding_attention"][1]["rope"]) != attention["rope"]:
            sliding["rope"] = rope
    elif len({repr(its[1]["rope"]) for its in parts.values()}) > 1:
        raise config.refusal("it has sliding layers and no `sliding_window`. Give it one, however long.")
    fields |= {"hidden_features": mlp["hidden_features"], "activation": mlp["activation"], "mlp_bias": mlp["bias"]}
    fields |= {"eps": norm["eps"], "unit_offset": norm.get("unit_offset")}
    fields["post_norms"] = FAMILIES[model_type].gemma >= 2
    return {name: value for name, value in fields.items() if value}


def _end_fields(whole: Config, config: Config, model_type: str) -> dict[str, Any]:
    """The embedding and the head. `whole` is the file, of which `config` may be the text's part."""
    family = FAMILIES[model_type]
    if family.gemma >= 2 and config.get("final_logit_softcapping", float | None, 30.0 if family.gemma == 2 else None):
        raise config.refusal(
            "`final_logit_softcapping` caps the logits, and soft-capping is not computed. If results without the cap "
            "will serve, set it to null in a copy of the config."
        )
    fields: dict[str, Any] = {"vocabulary": config.get("vocab_size", Size, family.vocabulary)}
    if whole.get("tie_word_embeddings", bool | None, bool(family.gemma)):
        fields["tied"] = True
    if family.gemma:
        fields["embedding_scale"] = config.get("hidden_size", Size) ** 0.5
    sources = [*_generation_config(whole.path), whole, config]
    if unapplied := [f"`{key}`" for key, idle in _UNAPPLIED.items() if sources[0].entries.get(key) not in (None, idle)]:
        whole.warn(
            f"{sources[0].path.name} sets {', '.join(unapplied)}, which the model's `generate` does not apply, so its "
            "tokens may differ from transformers'. To apply such settings, choose from the logits of `decode`."
        )

    def token(key: str, annotation: Any, default: int | None) -> Any:
        return next((its for its in sources if key in its.entries), config).get(key, annotation, default)

    if (stops := token("eos_token_id", Amount | tuple[Amount, ...] | None, family.stop_token)) is not None:
        fields["stop_tokens"] = list(stops) if isinstance(stops, tuple) else [stops]
    if (pad := token("pad_token_id", int | None, family.pad_token)) is not None and pad >= 0:
        fields["pad_token"] = pad
    return fields


def _generation_config(beside: Path) -> list[Config]:
    """Chat models list their stop tokens there."""
    path = beside.with_name("generation_config.json")
    return [read_config(path)] if path.is_file() else []


def _serving_lines(config: Config, model_type: str, sizes: Sizes, *, is_scaled: bool) -> list[str]:
    trained = config.get("max_position_embeddings", Size, FAMILIES[model_type].positions)
    context = max(sizes.lengths, default=min(DEFAULT_LENGTH, trained))
    if context > trained and not is_scaled:
        config.warn(
            f"--length {context} is past its `{config.prefix}max_position_embeddings` of {trained}, where a model's "
            "answers usually fall apart. Use that length or less, or a config with rotary scaling."
        )
    if sizes.batch > MAX_USERS:
        raise config.refusal(f"a decode step serves {MAX_USERS} users at most. Use --batch {MAX_USERS} or less.")
    is_given = sizes.has_batch or sizes.batch > 1
    users = sizes.batch if is_given else MAX_USERS
    tokens = users * context if is_given else min(users * context, max(context, SHARED_CACHE_TOKENS))
    return [
        f"context: {context}  # the most tokens of one user",
        f"users: {users}  # that decode together",
        f"cache_tokens: {tokens}  # of all users together; `shardwright explain` says how many would fit",
    ]
