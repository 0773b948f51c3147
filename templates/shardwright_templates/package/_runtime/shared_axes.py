"""A mesh on which two roles share an axis is viewed with four: the outer parts of its two, and then the inner parts."""

from collections.abc import Sequence
from itertools import product

import torch


def chip_number(view: Sequence[int], position: Sequence[int]) -> int:
    """Its place among the mesh's chips, row by row. `view` may also be a mesh's own shape."""
    number = 0
    for axis in (0, 2, 1, 3) if len(view) == 4 else (0, 1):
        number = number * view[axis] + position[axis]
    return number


def stacked_shards(tensor: torch.Tensor, split: Sequence[int | None], view: Sequence[int]) -> torch.Tensor:
    """Every chip's shard, in the chips' order along dim 0."""
    shards = {}
    for position in product(*map(range, view)):
        shard = tensor
        for dim, chips, index in zip(split, view, position, strict=True):
            shard = shard if dim is None else shard.chunk(chips, dim)[index]
        shards[chip_number(view, position)] = shard
    return torch.cat([shards[number] for number in sorted(shards)])
