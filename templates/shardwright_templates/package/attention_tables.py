"""Tables that attention adds to its scores, and matrices that move features to padded heads and back."""

import math
from collections.abc import Sequence

import torch
import ttnn

from ._runtime import pad_to, upload
from ._runtime.tensors import split_over


def row_offsets(
    device: ttnn.MeshDevice, *, queries: int, keys: int = 1, later: float = 0.0, axes: Sequence[int] = ()
) -> ttnn.Tensor:
    """[1, 1, queries, keys], with the queries split over `axes`: `later` for each key after its query, and else 0."""
    return _upload(torch.full((1, 1, queries, keys), later).triu(1), device, 2, axes)


def selection(
    device: ttnn.MeshDevice,
    order: Sequence[int | None],
    *,
    head_dim: int,
    features: int,
    to_heads: bool,
    axes: Sequence[int] = (),
) -> ttnn.Tensor:
    """[features, padded heads' values], or else its transpose. `order` gives the true head at each place."""
    matrix = torch.zeros(features, len(order), head_dim + -head_dim % ttnn.TILE_SIZE)
    for place, head in enumerate(order):
        if head is not None:
            matrix[head * head_dim : (head + 1) * head_dim, place, :head_dim] = torch.eye(head_dim)
    return _upload(matrix.flatten(1) if to_heads else matrix.flatten(1).T, device, int(to_heads), axes)


def relative_bias(
    weight: torch.Tensor, *, tokens: int, max_distance: int, bidirectional: bool, shape: Sequence[int]
) -> torch.Tensor:
    """T5's bias of [1, heads, queries, keys], padded to `shape`. `weight` has a row for each bucket of distances."""
    ahead = torch.arange(tokens) - torch.arange(tokens)[:, None]
    count = len(weight) // 2 if bidirectional else len(weight)
    distances = ahead.abs() if bidirectional else (-ahead).clamp(min=0)
    exact = count // 2  # the nearest distances each have a bucket, and the others share ever wider ones
    widths = torch.log(distances.clamp(min=exact).float() / exact) / math.log(max_distance / exact)
    buckets = torch.where(distances < exact, distances, exact + (widths * (count - exact)).long()).clamp(max=count - 1)
    if bidirectional:
        buckets += count * (ahead > 0)
    return pad_to(weight.T[:, buckets], shape)


def _upload(tensor: torch.Tensor, device: ttnn.MeshDevice, dim: int, axes: Sequence[int]) -> ttnn.Tensor:
    return upload(tensor, device, split=split_over(dim, axes), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)
