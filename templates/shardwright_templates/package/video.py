"""Weights and tables for layers on videos."""

from collections.abc import Sequence
from math import prod

import torch
import ttnn

from ._runtime import pad_to, upload


def conv3d_matrix(
    weight: torch.Tensor, *, outputs: int, block: int, groups: int = 1, chips: int = 1, shard: int | None = None
) -> torch.Tensor:
    """torch's weight as conv3d takes it: rows run over blocks of input channels, then taps, then a block's channels.

    Each of `chips` takes `shard` input channels, padded to whole blocks.
    """
    weight = weight.flatten(2)
    if groups > 1:
        own = torch.eye(groups, dtype=weight.dtype, device=weight.device)[:, None, :, None, None]
        weight = (weight.unflatten(0, (groups, -1, 1)) * own).flatten(2, 3).flatten(0, 1)
    taps, shard = weight.shape[2], shard or weight.shape[1]
    shards = pad_to(weight, (outputs, chips * shard, taps)).reshape(outputs, chips, shard, taps)
    blocks = pad_to(shards, (outputs, chips, shard + -shard % block, taps)).reshape(outputs, -1, block, taps)
    return blocks.permute(1, 3, 2, 0).reshape(-1, outputs)


def selection(
    device: ttnn.MeshDevice, *, sizes: Sequence[int], order: Sequence[int], repeats: int, dtype: ttnn.DataType
) -> ttnn.Tensor:
    """The matrix that repeats each channel, views them as `sizes`, and permutes those dims by `order`."""
    sources = torch.arange(prod(sizes)).reshape(*sizes).permute(*order).flatten() // repeats
    matrix = torch.arange(prod(sizes) // repeats)[:, None] == sources
    return upload(matrix.bfloat16(), device, split=(None, None), dtype=dtype, layout=ttnn.TILE_LAYOUT)
