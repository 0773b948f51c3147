"""What depends on where in the sequence a chip's tokens lie: rotary tables, and the bounds of causal attention."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
import ttnn

from ._runtime import pad_to, upload

Pairs = Literal["halves", "adjacent"]


def frequencies(dims: int, *, theta: float, factor: float = 1.0) -> torch.Tensor:
    """The angle per token of each pair, as transformers computes it. `factor` is its linear scaling."""
    return torch.reciprocal(theta ** (torch.arange(0, dims, 2, dtype=torch.float32) / dims)) / factor


def llama3_scaled(plain: torch.Tensor, *, factor: float, low: float, high: float, context: int) -> torch.Tensor:
    """Slows pairs that turn fewer than `low` times in the original `context`, keeps those above `high`, and blends."""
    turns = context * plain / (2 * math.pi)
    return torch.lerp(plain / factor, plain, ((turns - low) / (high - low)).clamp(0, 1))


def rotary_table(
    device: ttnn.MeshDevice,
    function: Callable[[torch.Tensor], torch.Tensor],
    frequencies: torch.Tensor,
    *,
    shape: tuple[int, int],
    pairs: Pairs = "halves",
    start: int = 0,
    axes: Sequence[int] = (),
) -> ttnn.Tensor:
    """`function` of the angles, as [1, 1, tokens, head size] with the tokens split over `axes`.

    Values beyond the rotated ones get an angle of zero, which leaves them as they are.
    """
    angles = torch.outer(torch.arange(start, start + shape[0], dtype=torch.float32), frequencies)
    angles = angles.repeat(1, 2) if pairs == "halves" else angles.repeat_interleave(2, dim=1)
    table = function(pad_to(angles, (1, 1, *shape)))
    return upload(table, device, split=_split(2, axes), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)


def quarter_turn(device: ttnn.MeshDevice, *, dims: int, size: int, pairs: Pairs) -> ttnn.Tensor:
    """A square matrix of `size` that turns each pair (a, b) among a row's first `dims` values into (-b, a)."""
    indices = torch.arange(dims)
    firsts, seconds = indices.view(2, -1) if pairs == "halves" else indices.view(-1, 2).T
    matrix = torch.zeros(1, 1, size, size)
    matrix[0, 0, seconds, firsts], matrix[0, 0, firsts, seconds] = -1, 1
    return upload(matrix, device, split=(None, None), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)


def token_indices(device: ttnn.MeshDevice, indices: Sequence[int], *, axes: Sequence[int] = ()) -> ttnn.Tensor:
    """A row of integers. Split over `axes`, it gives each chip its own."""
    values, split = torch.tensor(indices, dtype=torch.int32), _split(0, axes)
    if len(axes) == 2:  # one dim for each axis, since a row has no other to be folded into
        values, split = values.view(device.shape[0], -1), [0, 1]
    return upload(values, device, split=split, dtype=ttnn.int32, layout=ttnn.ROW_MAJOR_LAYOUT)


def _split(dim: int, axes: Sequence[int]) -> list[int | None]:
    return [dim if axis in axes else None for axis in (0, 1)]
