"""Small random models of transformers, and the classes that `import --whole` makes of their configs."""

import tempfile
from pathlib import Path

import torch
import transformers
import yaml

from shardwright.importers.causal_lm import whole_language_model
from shardwright.importers.config import read_config
from shardwright.importers.examples import Sizes
from shardwright.importers.writing import ModuleOptions
from support import generated_class

CONTEXT, BUCKET, VOCABULARY = 100, 64, 150
_SMALL = {
    **{"hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2, "vocab_size": VOCABULARY},
    **{"num_attention_heads": 3, "num_key_value_heads": 1, "max_position_embeddings": 128},
    **{"bos_token_id": None, "eos_token_id": None, "pad_token_id": None},
}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LONG = {"short_factor": [1 + i / 10 for i in range(9)], "long_factor": [2.0 + i for i in range(9)]}
_MIXED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}

# No mesh of several chips divides their heads.
FAMILIES = {
    "llama": {"rope_parameters": {**_LLAMA3, "rope_theta": 100.0, "original_max_position_embeddings": 32}},
    "qwen2": {
        **{"num_attention_heads": 9, "num_key_value_heads": 3, "hidden_size": 72, "tie_word_embeddings": True},
        **{"use_sliding_window": True, **_MIXED},
    },
    "qwen3": {
        **{"num_attention_heads": 5, "head_dim": 64},
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32},
    },
    "mistral": {"num_key_value_heads": 3, "sliding_window": 24},
    "phi3": {
        **{"hidden_size": 72, "original_max_position_embeddings": 64, "sliding_window": 48},
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75, **_LONG},
    },
    "gemma3_text": {"head_dim": 32, "query_pre_attn_scalar": 20, **_MIXED},
}


def torch_model(family, **fields):
    config = transformers.AutoConfig.for_model(family, **_SMALL | FAMILIES.get(family, {}) | fields)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            values = torch.randn_like(weight) * weight.shape[1] ** -0.5
        else:
            values = 0.3 * torch.randn_like(weight) + ("norm" in name and not family.startswith("gemma"))
        weight.data = values.bfloat16().float()
    return model


def imported(config, length=CONTEXT, users=3):
    """The module's fields."""
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        sizes = Sizes(lengths=[length], batch=users)
        lines = whole_language_model(read_config(Path(folder)), sizes, ModuleOptions())
    return yaml.safe_load("\n".join(lines))["modules"]["Model"]


def model_class(model, shape=(1, 1), **fields):
    axes = [axis for axis, chips in enumerate(shape) if chips > 1]
    mesh = {"shape": shape, **({"parallel": {"tensor": axes}} if axes else {})}
    return generated_class({**imported(model.config), "buckets": [BUCKET], "page_size": 32, **fields}, mesh)


def prompts(*lengths):
    return [torch.randint(VOCABULARY, (length,)) for length in lengths]


def last_logits(model, sequences):
    return torch.stack([model(sequence[None]).logits[0, -1] for sequence in sequences])
