"""Frees a helper's own tensors as soon as they have been read."""

from collections.abc import Callable
from typing import Any

import ttnn


def consume(op: Callable[..., ttnn.Tensor], given: Any, /, *args: Any, **kwargs: Any) -> ttnn.Tensor:
    """Calls `op`, which must make a new tensor, and frees its first argument: a tensor, or a list of them."""
    result = op(given, *args, **kwargs)
    for tensor in given if isinstance(given, list) else [given]:
        ttnn.deallocate(tensor)
    return result
