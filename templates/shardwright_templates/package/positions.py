"""What depends on where in the sequence a chip's tokens lie: rotary tables, and the bounds of causal attention."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
import ttnn

from ._runtime import pad_to, upload
from ._runtime.tensors import split_over

Pairs = Literal["halves", "adjacent"]


def frequencies(dims: int, *, theta: float, factor: float = 1.0) -> torch.Tensor:
    """The angle per token of each pair, as transformers computes it. `factor` is its linear scaling."""
    return torch.reciprocal(theta ** (torch.arange(0, dims, 2, dtype=torch.float32) / dims)) / factor


def llama3_scaled(plain: torch.Tensor, *, factor: float, low: float, high: float, context: int) -> torch.Tensor:
    """Slows pairs that turn fewer than `low` times in the original `context`, keeps those above `high`, and blends."""
    turns = context * plain / (2 * math.pi)
    return torch.lerp(plain / factor, plain, ((turns - low) / (high - low)).clamp(0, 1))


def yarn_scaled(plain: torch.Tensor, *, factor: float, first: float, last: float) -> torch.Tensor:
    """Keeps the pairs up to the `first`, slows those from the `last` on, and blends."""
    return torch.lerp(plain, plain / factor, ((torch.arange(len(plain)) - first) / (last - first)).clamp(0, 1))


def slowed(plain: torch.Tensor, factors: Sequence[float]) -> torch.Tensor:
    """LongRoPE gives each pair a factor of its own."""
    return plain / torch.tensor(factors)


def rotary_table(
    device: ttnn.MeshDevice,
    function: Callable[[torch.Tensor], torch.Tensor],
    frequencies: torch.Tensor,
    *,
    shape: tuple[int, int],
    pairs: Pairs = "halves",
    start: int = 0,
    axes: Sequence[int] = (),
    magnitude: float = 1,
) -> ttnn.Tensor:
    """`function` of the angles, as [1, 1, tokens, head size] with the tokens split over `axes`.

    Values beyond the rotated ones get an angle of zero, which leaves them as they are.
    """
    table = _rotary_values(function, frequencies, range(start, start + shape[0]), shape[1], pairs, magnitude)
    return upload(table, device, split=split_over(2, axes), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)


def rotary_rows(
    device: ttnn.MeshDevice,
    function: Callable[[torch.Tensor], torch.Tensor],
    *parts: tuple[torch.Tensor, int],
    width: int,
    pairs: Pairs = "halves",
    magnitude: float = 1,
) -> ttnn.Tensor:
    """The same in rows, to look positions up in. Each part has its own frequencies, and so many positions from 0."""
    tables = [_rotary_values(function, its, range(length), width, pairs, magnitude) for its, length in parts]
    return upload(torch.cat(tables, 2), device, split=(None, None), dtype=ttnn.bfloat16, layout=ttnn.ROW_MAJOR_LAYOUT)


def _rotary_values(
    function: Callable[[torch.Tensor], torch.Tensor],
    frequencies: torch.Tensor,
    positions: range,
    width: int,
    pairs: Pairs,
    magnitude: float,
) -> torch.Tensor:
    angles = torch.outer(torch.arange(positions.start, positions.stop, dtype=torch.float32), frequencies)
    angles = angles.repeat(1, 2) if pairs == "halves" else angles.repeat_interleave(2, dim=1)
    table = function(pad_to(angles, (1, 1, len(positions), width)))
    table[..., : angles.shape[1]] *= magnitude
    return table


def quarter_turn(device: ttnn.MeshDevice, *, dims: int, size: int, pairs: Pairs) -> ttnn.Tensor:
    """A square matrix of `size` that turns each pair (a, b) among a row's first `dims` values into (-b, a)."""
    indices = torch.arange(dims)
    firsts, seconds = indices.view(2, -1) if pairs == "halves" else indices.view(-1, 2).T
    matrix = torch.zeros(1, 1, size, size)
    matrix[0, 0, seconds, firsts], matrix[0, 0, firsts, seconds] = -1, 1
    return upload(matrix, device, split=(None, None), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)


def token_indices(device: ttnn.MeshDevice, indices: Sequence[int], *, axes: Sequence[int] = ()) -> ttnn.Tensor:
    """A row of integers. Split over `axes`, it gives each chip its own."""
    values, split = torch.tensor(indices, dtype=torch.int32), split_over(0, axes)
    if len(axes) == 2:  # one dim for each axis, since a row has no other to be folded into
        values, split = values.view(device.shape[0], -1), [0, 1]
    return upload(values, device, split=split, dtype=ttnn.int32, layout=ttnn.ROW_MAJOR_LAYOUT)
