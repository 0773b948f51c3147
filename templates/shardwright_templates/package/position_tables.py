"""Position tables, cut or computed for one input's size."""

from collections.abc import Sequence

import torch
import ttnn

from ._runtime import pad_to, upload
from ._runtime.tensors import split_over


def cropped(
    weight: torch.Tensor, *, grid: Sequence[int], start: Sequence[int], size: Sequence[int], shape: Sequence[int]
) -> torch.Tensor:
    """`weight` has a row for each place of `grid`. The result is padded to `shape`."""
    window = tuple(slice(first, first + length) for first, length in zip(start, size, strict=True))
    return pad_to(weight.reshape(*grid, -1)[window], shape)


def sincos(
    device: ttnn.MeshDevice,
    size: Sequence[int],
    *,
    span: float,
    shape: Sequence[int],
    split: Sequence[int | None],
    dtype: ttnn.DataType,
) -> ttnn.Tensor:
    """Of [height, width, features]: the column's sines and cosines, then the row's. Each side runs from 0 to `span`."""
    height, width, features = size
    speeds = 10000 ** -(torch.arange(features // 4, dtype=torch.float64) / (features // 4))
    rows, columns = torch.meshgrid(*(torch.arange(side) * span / side for side in (height, width)), indexing="ij")
    waves = [wave(place[..., None] * speeds) for place in (columns, rows) for wave in (torch.sin, torch.cos)]
    table = pad_to(torch.cat(waves, -1).float(), shape)
    return upload(table, device, split=split, dtype=dtype, layout=ttnn.TILE_LAYOUT)


def token_numbers(device: ttnn.MeshDevice, tokens: int, *, axes: Sequence[int] = ()) -> ttnn.Tensor:
    """[1, 1, tokens, 1] of float32, split over `axes`."""
    numbers = torch.arange(tokens).float().view(1, 1, -1, 1)
    return upload(numbers, device, split=split_over(2, axes), dtype=ttnn.float32, layout=ttnn.TILE_LAYOUT)
