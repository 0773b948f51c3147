"""Moves a parameter's values, with their padding, between torch and the mesh. A pipeline's own serve too."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import ttnn

from .tensors import upload


def split_of(parameter: Any) -> list[int | None]:
    """The dim that each mesh axis splits."""
    axes = tuple(parameter.mesh_axes)
    return [axes.index(axis) if axis in axes else None for axis in (0, 1)]


def upload_like(parameter: Any, tensor: torch.Tensor) -> ttnn.Tensor:
    """`tensor`, laid out as `parameter` keeps it."""
    return upload(
        tensor,
        parameter.device,
        split=split_of(parameter),
        dtype=parameter.dtype,
        layout=parameter.layout,
        memory_config=None if parameter.on_host else ttnn.DRAM_MEMORY_CONFIG,
    )


def whole_of(tensor: ttnn.Tensor, split: Sequence[int | None], mesh_shape: Sequence[int]) -> torch.Tensor:
    shards = ttnn.get_device_tensors(tensor)

    def join(axis: int, part: Callable[[int], torch.Tensor]) -> torch.Tensor:
        dim = split[axis]
        return part(0) if dim is None else torch.cat([part(index) for index in range(mesh_shape[axis])], dim)

    whole = join(0, lambda row: join(1, lambda column: ttnn.to_torch(shards[row * mesh_shape[1] + column])))
    return whole.as_subclass(torch.Tensor).float()
