"""Tensors with a value for each row or each column of an image, which pooling and interpolation multiply or mask by."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
import ttnn

from ._runtime import upload
from ._runtime.tensors import split_over


def real_limits(
    device: ttnn.MeshDevice, *, real: int, shard: int, left: int, window: int, limit: float, **form: Any
) -> ttnn.Tensor:
    """For each chip's `window`, which begins `left` before its shard: `limit` in the image, and -`limit` outside."""
    chips = prod(device.shape[axis] for axis in form["axes"])
    positions = (torch.arange(chips)[:, None] * shard + torch.arange(window) - left).flatten()
    return _along(torch.where((positions >= 0) & (positions < real), limit, -limit), device, **form)


def inverse_counts(
    device: ttnn.MeshDevice,
    *,
    outputs: int,
    kernel: int,
    stride: int,
    counted: tuple[int, int],
    scale: float,
    **form: Any,
) -> ttnn.Tensor:
    """`scale` over how much of each output's window lies in the range `counted` of the padded dim."""
    starts = torch.arange(outputs) * stride
    counts = (starts + kernel).clamp(max=counted[1]) - starts.clamp(min=counted[0])
    return _along(scale / counts.clamp(min=1), device, **form)


def blend_weights(
    device: ttnn.MeshDevice, *, real: int, outputs: int, factor: int, align_corners: bool, **form: Any
) -> list[ttnn.Tensor]:
    """How much each output takes of the input before the one that it lies in, of that one, and of the one after."""
    index = torch.arange(outputs, dtype=torch.float64)
    source = index * (real - 1) / max(factor * real - 1, 1) if align_corners else (index + 0.5) / factor - 0.5
    offsets = source.clamp(0, real - 1) - index // factor
    weights = ((1 - (offsets - neighbour).abs()).clamp(min=0) * (index < factor * real) for neighbour in (-1, 0, 1))
    return [_along(its.float(), device, **form) for its in weights]


def _along(
    values: torch.Tensor,
    device: ttnn.MeshDevice,
    *,
    dim: int,
    axes: Sequence[int],
    dtype: ttnn.DataType,
    layout: ttnn.Layout,
) -> ttnn.Tensor:
    tensor = values.reshape([-1 if index == dim else 1 for index in range(4)])
    return upload(tensor, device, split=split_over(dim, axes), dtype=dtype, layout=layout)
