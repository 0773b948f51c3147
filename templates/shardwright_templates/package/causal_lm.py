"""Checks transformers' causal language models and their checkpoints against a generated one."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ._runtime import Checkpoint, LoadingError
from ._runtime.checkpoint_files import read_checkpoint

TIED = ("lm_head.weight", "model.embed_tokens.weight")
# Families that have Llama's tensors, such as Granite, keep these in their configs alone.
_FACTORS = ("embedding_multiplier", "logits_scaling", "logit_scale", "lm_head_multiplier", "output_multiplier")


def text_model(module: Any, embedding_scale: float) -> Any:
    """It shares the weights of `module`, and has no vision tower and a plain embedding."""
    inner: Any = getattr(module, "model", None)
    inner = getattr(inner, "language_model", inner)
    if not isinstance(embedding := getattr(inner, "embed_tokens", None), nn.Embedding):
        return module  # loading will say what it lacks
    config = getattr(inner, "config", None)
    if cap := getattr(config, "final_logit_softcapping", None):
        raise LoadingError(f"this model has a `final_logit_softcapping` of {cap}, and soft-capping is not computed.")
    factors = {name: factor for name in _FACTORS if (factor := getattr(config, name, None)) not in (None, 1)}
    theirs = getattr(embedding, "scalar_embed_scale", 1) * factors.pop("embedding_multiplier", 1)
    for name, factor in factors.items():
        raise LoadingError(
            f"this model has a `{name}` of {factor}, and logits are not scaled. Fold it into the head's weight, and "
            "use `from_state_dict`."
        )
    if not math.isclose(theirs, embedding_scale, rel_tol=1e-2):
        raise LoadingError(
            f"this model has an `embedding_scale` of {theirs}, and the manifest {embedding_scale}. Change the "
            "manifest, and generate again."
        )
    return _with_child(
        module, "model", _with_child(inner, "embed_tokens", nn.Embedding.from_pretrained(embedding.weight))
    )


def require_tied(head: Any, embedding: Any) -> None:
    """Some checkpoints of tied models have the one weight under both names."""
    has_both = all(isinstance(weight, torch.Tensor) and not weight.is_meta for weight in (head, embedding))
    if has_both and not torch.equal(head, embedding):
        raise LoadingError("the manifest says `tied`, and this head's weight is not the embedding's. Drop `tied`.")


def require_tied_files(path: Path, shape: tuple[int, int], prefix: str | None) -> None:
    try:
        found = read_checkpoint(Checkpoint(dict.fromkeys(TIED, shape)).table({}), path, prefix, True, "")
    except LoadingError:  # it lacks one of the two, or has a fault that loading will report
        return
    require_tied(*(found[name].read() for name in TIED))


def _with_child(module: nn.Module, name: str, child: nn.Module) -> nn.Module:
    twin = copy.copy(module)
    twin._modules = {**module._modules, name: child}
    return twin
