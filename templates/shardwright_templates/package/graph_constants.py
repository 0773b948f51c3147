"""The tensors whose values a manifest lists."""

import math
from collections.abc import Sequence

import torch
import ttnn

from ._runtime import upload


def make(
    device: ttnn.MeshDevice, values: Sequence[float], *, shape: Sequence[int], dtype: ttnn.DataType, layout: ttnn.Layout
) -> ttnn.Tensor:
    """On every chip. One value stands for all."""
    tensor = torch.tensor(values, dtype=torch.int32 if dtype == ttnn.uint32 else torch.float32)
    return upload(
        tensor.expand(math.prod(shape)).reshape(shape), device, split=(None, None), dtype=dtype, layout=layout
    )
