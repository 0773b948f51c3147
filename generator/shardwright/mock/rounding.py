"""Rounds values to what a ttnn dtype can hold."""

from typing import Any

import torch
import torch.nn.functional as F
import ttnn

from shardwright.mock.errors import UnwrappedOp

BLOCK = 16  # neighbours in a row that share an exponent
MANTISSA_BITS = {ttnn.bfloat8_b: 7, ttnn.bfloat4_b: 3}
INTEGERS = (ttnn.int32, ttnn.uint32, ttnn.uint16, ttnn.uint8)


def as_stored(values: torch.Tensor, dtype: Any, rounding: bool) -> torch.Tensor:
    """Integers are kept as int64, and all else as float32."""
    if dtype in INTEGERS:
        return values.long()
    values = values.float()
    if not rounding or dtype == ttnn.float32:
        return values
    if dtype == ttnn.bfloat16:
        return values.bfloat16().float()
    if dtype in MANTISSA_BITS:
        return _round_blocks(values, MANTISSA_BITS[dtype])
    raise UnwrappedOp(f"the mock cannot round to {dtype}: open it with rounding=False")


def _round_blocks(values: torch.Tensor, bits: int) -> torch.Tensor:
    rows = values.reshape(values.shape or 1)
    width = rows.shape[-1]
    blocks = torch.unflatten(F.pad(rows, (0, -width % BLOCK)), -1, (-1, BLOCK))
    finite = blocks.isfinite()
    _, exponent = torch.frexp(blocks.abs().where(finite, 0).amax(-1, keepdim=True))
    step = torch.exp2((exponent - bits).clamp(min=-126).float())
    largest = 2**bits - 1
    rounded = (blocks / step).round().clamp(-largest, largest) * step
    return torch.where(finite, rounded, blocks).flatten(-2)[..., :width].reshape(values.shape)
