"""The values of a tensor on each chip, and arithmetic over them that treats equal chips once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

# In the mesh's row-major order. Chips with the same data share one torch tensor, so none is ever changed in place.
Shards = tuple[torch.Tensor, ...]


def per_chip(function: Callable[..., Any], *operands: Any) -> tuple[Any, ...]:
    """`function` of each chip's operands. An operand is Shards, of all chips or of one, or a constant."""
    chips = max((len(operand) for operand in operands if isinstance(operand, tuple)), default=1)
    done: dict[tuple[int, ...], Any] = {}
    results = []
    for chip in range(chips):
        own = [operand[chip % len(operand)] if isinstance(operand, tuple) else operand for operand in operands]
        key = tuple(map(id, own))
        if key not in done:
            done[key] = function(*own)
        results.append(done[key])
    return tuple(results)


def share_equal(seen: list[torch.Tensor], shard: torch.Tensor) -> torch.Tensor:
    """The tensor in `seen` that equals `shard`, which is added if there is none."""
    sample = slice(None, None, shard.numel() // 61 + 1)
    for other in seen:
        if torch.equal(other.flatten()[sample], shard.flatten()[sample]) and torch.equal(other, shard):
            return other
    seen.append(shard)
    return shard


def corner(shape: Sequence[int], start: Sequence[int] | None = None) -> tuple[slice, ...]:
    """The index of a box of `shape`."""
    return tuple(slice(first, first + size) for first, size in zip(start or [0] * len(shape), shape, strict=True))


def embed(values: torch.Tensor, shape: Sequence[int], fill: float, start: Sequence[int] | None = None) -> torch.Tensor:
    """`values` inside a larger tensor of `shape`, whose rank may be higher."""
    values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    if values.shape == tuple(shape):
        return values
    whole = values.new_full(tuple(shape), fill)
    whole[corner(values.shape, start)] = values
    return whole
