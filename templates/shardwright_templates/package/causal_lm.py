"""Finds the part of transformers' causal language model that a generated one computes."""

import copy
import math
from typing import Any

from torch import nn

from ._runtime import LoadingError


def text_model(module: Any, embedding_scale: float) -> Any:
    """It shares the weights of `module`, and has no vision tower and a plain embedding."""
    inner: Any = getattr(module, "model", None)
    inner = getattr(inner, "language_model", inner)
    if not isinstance(embedding := getattr(inner, "embed_tokens", None), nn.Embedding):
        return module  # loading will say what it lacks
    if cap := getattr(getattr(inner, "config", None), "final_logit_softcapping", None):
        raise LoadingError(f"this model has a `final_logit_softcapping` of {cap}, and soft-capping is not computed.")
    if not math.isclose(theirs := getattr(embedding, "scalar_embed_scale", 1), embedding_scale, rel_tol=1e-2):
        raise LoadingError(
            f"this model has an `embedding_scale` of {theirs}, and the manifest {embedding_scale}. Change the "
            "manifest, and generate again."
        )
    return _with_child(
        module, "model", _with_child(inner, "embed_tokens", nn.Embedding.from_pretrained(embedding.weight))
    )


def _with_child(module: nn.Module, name: str, child: nn.Module) -> nn.Module:
    twin = copy.copy(module)
    twin._modules = {**module._modules, name: child}
    return twin
