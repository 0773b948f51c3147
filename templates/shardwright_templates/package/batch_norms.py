"""In inference, a batch norm multiplies each channel by one number and adds another."""

import torch


def scale(variance: torch.Tensor, weight: torch.Tensor | None, *, eps: float) -> torch.Tensor:
    return (variance + eps).rsqrt() * (1 if weight is None else weight)


def shift(
    scale: torch.Tensor, mean: torch.Tensor, bias: torch.Tensor | None, earlier_bias: torch.Tensor | float = 0
) -> torch.Tensor:
    """`earlier_bias` is that of the conv into which the norm is folded."""
    return (earlier_bias - mean) * scale + (0 if bias is None else bias)
