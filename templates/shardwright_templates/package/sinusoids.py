"""The speeds of sinusoidal embeddings: for each column of their input, the angle per unit in each of their features."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
import ttnn

from ._runtime import pad_to, upload


def timestep_speeds(channels: int, *, columns: int, shift: float, scale: float, max_period: float) -> torch.Tensor:
    """Each column has `channels` features of its own. Of an odd number, the last stays zero."""
    half = channels // 2
    speeds = scale * torch.exp(-math.log(max_period) * torch.arange(half, dtype=torch.float32) / (half - shift))
    return torch.kron(torch.eye(columns), pad_to(speeds.repeat(2), (1, channels)))


def timestep_phases(channels: int, *, columns: int, cos_first: bool) -> torch.Tensor:
    """What turns the sines of half of each column's features into cosines."""
    phases = torch.tensor([math.pi / 2, 0] if cos_first else [0, math.pi / 2]).repeat_interleave(channels // 2)
    return pad_to(phases, (channels,)).repeat(columns)


def rotary_speeds(axes_dims: Sequence[int], *, theta: float, pairs: Literal["halves", "adjacent"]) -> torch.Tensor:
    """Each axis turns pairs of its own."""
    by_axis = [theta ** -(torch.arange(0, dims, 2, dtype=torch.float64) / dims) for dims in axes_dims]
    speeds = torch.zeros(len(by_axis), sum(axes_dims) // 2)
    for axis, own in enumerate(by_axis):
        start = sum(axes_dims[:axis]) // 2
        speeds[axis, start : start + len(own)] = own
    return speeds.repeat(1, 2) if pairs == "halves" else speeds.repeat_interleave(2, dim=1)


def row(device: ttnn.MeshDevice, values: torch.Tensor) -> ttnn.Tensor:
    """[1, 1, 1, features] of float32, on every chip."""
    return upload(values.view(1, 1, 1, -1), device, split=(None, None), dtype=ttnn.float32, layout=ttnn.TILE_LAYOUT)
