"""Fields that no importer reads: those that cannot change a module's result, and those that always rule a model out."""

from typing import Any

from shardwright.importers.config import Config

BOOKKEEPING = (
    *("_name_or_path", "name_or_path", "_commit_hash", "_from_model_config", "transformers_version"),
    *("_diffusers_version", "_ignore_files", "dtype", "torch_dtype"),
)

# transformers 4 saved these with every model, and still does with the parts of a multimodal one.
_GENERATION = (
    *("bad_words_ids", "begin_suppress_tokens", "cache_implementation", "diversity_penalty", "do_sample"),
    *("early_stopping", "encoder_no_repeat_ngram_size", "exponential_decay_length_penalty", "length_penalty"),
    *("max_length", "min_length", "no_repeat_ngram_size", "num_beam_groups", "num_beams", "num_return_sequences"),
    *("output_scores", "remove_invalid_values", "repetition_penalty", "return_dict_in_generate", "suppress_tokens"),
    *("temperature", "top_k", "top_p", "typical_p", "use_cache"),
)
_HOW_TORCH_RUNS_IT = (
    *("_attn_implementation", "_attn_implementation_autoset", "attn_implementation", "chunk_size_feed_forward"),
    *("output_attentions", "output_hidden_states", "pretraining_tp", "return_dict", "tf_legacy_loss", "torchscript"),
    *("use_bfloat16", "is_decoder", "is_encoder_decoder", "add_cross_attention", "cross_attention_hidden_size"),
)
_TRAINING = ("attention_dropout", "finetuning_task", "gradient_checkpointing", "initializer_range")
_EMBEDDING_AND_HEAD = (
    *("vocab_size", "tie_word_embeddings", "tie_encoder_decoder", "final_logit_softcapping", "tokenizer_class"),
    *("id2label", "label2id", "num_labels", "problem_type", "task_specific_params", "prefix"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "decoder_start_token_id"),
    *("forced_bos_token_id", "forced_eos_token_id"),
)
OUTSIDE_DECODER_LAYERS = (*BOOKKEEPING, *_GENERATION, *_HOW_TORCH_RUNS_IT, *_TRAINING, *_EMBEDDING_AND_HEAD)

VISION = (
    *("vision_config", "mm_tokens_per_image", "image_token_index", "boi_token_index", "eoi_token_index"),
    *("image_token_id", "boi_token_id", "eoi_token_id"),
)

# The encoder's, and the pipeline's own work on latents.
OUTSIDE_VAE_DECODER = (
    *BOOKKEEPING,
    *("in_channels", "down_block_types", "use_quant_conv", "sample_size", "force_upcast"),
    *("scaling_factor", "shift_factor", "latents_mean", "latents_std"),
)
OUTSIDE_FLUX2_DECODER = ("batch_norm_eps", "batch_norm_momentum", "patch_size")

_QUANTISED = (
    "says that the weights are quantised, and generated layers load only plain floats. "
    "Import the unquantised model; --weight-dtype bfloat8_b halves its weights."
)
_RULE_OUT = {
    "quantization_config": _QUANTISED,
    "compression_config": _QUANTISED,
    "quantization": _QUANTISED,  # as MLX writes it
    "per_layer_config": "gives layers settings of their own. Import a copy of the config for each kind of layer.",
    "pruned_heads": "removes heads from some layers. Write a manifest with a module for each number of heads.",
    "configuration_files": "tells transformers to read another file. Import that file.",
}
# The released configs still name the code that they first came with.
_NOW_IN_TRANSFORMERS = {"phi3": ("configuration_phi3.Phi3Config", "modeling_phi3.Phi3ForCausalLM")}


def refuse_other_models(config: Config) -> None:
    """Those that only look like a model that we know."""
    for key, reason in _RULE_OUT.items():
        if config.get(key, Any, None):
            raise config.refusal(f"`{config.prefix}{key}` {reason}")
    classes = config.get("auto_map", dict[str, Any] | None, None) or {}
    absorbed = _NOW_IN_TRANSFORMERS.get(str(config.entries.get("model_type")), ())
    if any(name.startswith(("AutoModel", "AutoConfig")) and code not in absorbed for name, code in classes.items()):
        raise config.refusal(
            f"`{config.prefix}auto_map` names the model's own code, which may compute anything. If the library's class "
            "serves, without `trust_remote_code`, import a copy of the config without that field."
        )
