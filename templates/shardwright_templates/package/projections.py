"""Brings the forms in which checkpoints hold projections to one: separate, each with its bias."""

from collections.abc import Mapping

import torch

from ._runtime import LoadingError


def split_fused(state: dict[str, torch.Tensor], fused: str, rows: Mapping[str, int]) -> None:
    """Cuts the weight and the bias of `fused`, if they are there, into the projections that it stacks."""
    for leaf in ("weight", "bias"):
        if (tensor := state.pop(f"{fused}.{leaf}", None)) is None:
            continue
        if tensor.shape[:1] != (sum(rows.values()),):
            parts = ", ".join(f"{count} of {name}" for name, count in rows.items())
            found = f"`{fused}.{leaf}` has shape {list(tensor.shape)}"
            raise LoadingError(f"{found}, and its rows should be {parts}. Check the manifest's sizes.")
        state.update(zip((f"{name}.{leaf}" for name in rows), tensor.split(list(rows.values())), strict=True))


def zero_absent_biases(state: dict[str, torch.Tensor], *projections: str) -> None:
    for name in projections:
        if (weight := state.get(f"{name}.weight")) is not None:
            state.setdefault(f"{name}.bias", weight.new_zeros(weight.shape[:1]))
