"""The user's own language model, with its head."""

from pathlib import Path
from typing import Any

import torch

from shardwright.importers import source
from shardwright.importers.config import read_config
from shardwright.importers.examples import Sizes


def causal_lm(text: str, seed: int) -> Any:
    """In float32. A config with no checkpoint beside it gets random weights."""
    if source.names_code(text):
        return next(iter(source.load_source(text, Sizes(), weights=True).values()))[0].module.float().eval()
    from transformers import AutoConfig, AutoModelForCausalLM

    path = read_config(Path(text)).path
    config = AutoConfig.from_pretrained(path)
    if any(path.parent.glob("*.safetensors")):
        return AutoModelForCausalLM.from_pretrained(path.parent, config=config, dtype=torch.float32)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model: Any = AutoModelForCausalLM
        return model.from_config(config).float().eval()
