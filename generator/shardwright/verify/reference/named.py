"""Torch tensors with the names of their dims, as the manual describes them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

_SPELLINGS = {
    "batch": ("b", "n"),
    "sequence": ("s", "tokens"),
    "time": ("t", "frames"),
    "height": ("h",),
    "width": ("w",),
    "features": ("c", "d", "channels"),
}
_OF_LISTS = ((), ("batch",), ("batch", "sequence"), ("batch", "height", "width"), ("batch", "time", "height", "width"))


class Named(NamedTuple):
    tensor: torch.Tensor
    names: tuple[str, ...]

    def position(self, dim: int | str) -> int:
        return dim % len(self.names) if isinstance(dim, int) else self.names.index(usual_name(dim))

    def long_dims(self) -> list[str]:
        return [name for name, size in zip(self.names, self.tensor.shape, strict=True) if size > 1]

    def under(self, names: Sequence[str]) -> torch.Tensor:
        """With a dim for each of `names`, which has its long ones in their order."""
        sizes = dict(zip(self.names, self.tensor.shape, strict=True))
        return self.tensor.reshape([sizes.get(name, 1) for name in names])


def usual_name(name: str) -> str:
    return next((usual for usual, others in _SPELLINGS.items() if name.lower() in others), name.lower())


def names_for(shape: Sequence[int] | Mapping[str, int]) -> tuple[str, ...]:
    leading = map(usual_name, list(shape)[:-1]) if isinstance(shape, Mapping) else _OF_LISTS[len(shape) - 1]
    return (*leading, "features")


def named(tensor: torch.Tensor, shape: Sequence[int] | Mapping[str, int]) -> Named:
    return Named(tensor, names_for(shape))
