"""Reshapes torch tensors on their way to the mesh."""

from collections.abc import Sequence

import torch


def pad_to(tensor: torch.Tensor, shape: Sequence[int], filler: float = 0) -> torch.Tensor:
    """Adds leading dims, and then pads the end of each dim with the value `filler`."""
    tensor = tensor.reshape(*[1] * (len(shape) - tensor.ndim), *tensor.shape)
    amounts = [amount for old, new in zip(tensor.shape[::-1], shape[::-1], strict=True) for amount in (0, new - old)]
    return torch.nn.functional.pad(tensor, amounts, value=filler) if any(amounts) else tensor


def fold(tensor: torch.Tensor, *, dim: int, into: int, parts: int) -> torch.Tensor:
    """Lays the `parts` of `dim` along `into`, since a mesh mapper cannot split one dim over both axes."""
    return torch.cat(tensor.chunk(parts, dim), into)


def deal_chunks(tensor: torch.Tensor, *, chunks: int, chips: int, shard: int) -> torch.Tensor:
    """Orders the rows of a weight or a bias so that each chip gets `shard` of every chunk's, padded with zeros."""
    padded = pad_to(tensor.unflatten(0, (chunks, -1)), (chunks, chips * shard, *tensor.shape[1:]))
    return torch.unflatten(padded, 1, (chips, shard)).transpose(0, 1).flatten(0, 2)
