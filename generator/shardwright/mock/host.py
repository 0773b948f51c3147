"""Converts between values and host tensors, which are real even on a mock."""

from typing import Any

import torch
import ttnn

from shardwright.mock.rounding import INTEGERS, as_stored
from shardwright.mock.shards import Shards, per_chip, share_equal


def read_host(tensor: Any) -> Shards:
    """One shard for a plain host tensor, and one for each chip if a mapper made it."""
    seen: list[torch.Tensor] = []
    shards = tuple(share_equal(seen, part.to_torch()) for part in ttnn.get_device_tensors(tensor))
    # A host tensor may borrow the memory of its torch source, which the caller is free to change.
    return per_chip(lambda shard: as_stored(shard, tensor.dtype, rounding=False).clone(), shards)


def build_host(shards: Shards, like: Any, mesh_shape: Any, exact: bool = False) -> Any:
    """A host tensor that is `like` but for its values. `exact` makes it float32 and row-major."""

    def convert(shard: torch.Tensor) -> Any:
        source = shard.to(torch.int32 if like.dtype in INTEGERS else torch.float32, copy=True).contiguous()
        return ttnn.from_torch(source) if exact else ttnn.from_torch(source, spec=like.spec)

    parts = per_chip(convert, shards)
    if len(parts) == 1:
        return parts[0]
    tensor = ttnn.from_host_shards(list(parts), mesh_shape)
    tensor.update_tensor_topology(like.tensor_topology())
    return tensor
