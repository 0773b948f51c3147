"""The shapes in which a chip may hold tokens: [B, 1, S, D] as planned, or [B, S, D] and [1, B, S, D] as in tt_dit.

They differ only before the last two dims, so each is a view of the others, and costs no program.
"""

from collections.abc import Sequence

import ttnn


def planned_shape(shape: Sequence[int]) -> tuple[int, ...]:
    match tuple(shape):
        case (batch, tokens, features) | (1, batch, tokens, features):
            return batch, 1, tokens, features
    return tuple(shape)


def as_planned(tensor: ttnn.Tensor) -> ttnn.Tensor:
    shape = planned_shape(tensor.shape)
    return tensor if shape == tuple(tensor.shape) else ttnn.reshape(tensor, shape)


def shaped_like(result: ttnn.Tensor, given: Sequence[int]) -> ttnn.Tensor:
    """`result` has the planned form, and `given` is the shape that the caller gave an input."""
    if planned_shape(given) == tuple(given):
        return result
    batch, _, tokens, features = result.shape
    return ttnn.reshape(result, (batch, tokens, features) if len(given) == 3 else (1, batch, tokens, features))
