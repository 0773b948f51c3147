"""Remembers which whole tensor a device tensor holds, and how it is split. ttnn knows only each chip's shape.

A ttnn tensor takes neither attributes nor weak references, so labels are kept by the id of its buffer, which is never
reused. A tensor that a hand-written op made has no label.
"""

from collections.abc import Hashable
from typing import Literal, NamedTuple

import ttnn

Shape = tuple[int, ...]
Split = tuple[int | Literal["sum"] | None, ...]


class Label(NamedTuple):
    shape: Shape  # whole and without padding, of the device's rank
    local: Shape
    split: Split


# Each generated package has its own copy of this file, and all must see one table, so it is kept on ttnn's module.
# Packages from different releases meet there: a change to what it holds needs a new name.
_labels: dict[int, tuple[Shape, Shape, Split]]
_buffer_at: dict[Hashable, int]
_labels, _buffer_at = vars(ttnn).setdefault("_shardwright_labels_v1", ({}, {}))


def attach(tensor: ttnn.Tensor, label: Label) -> None:
    """Drops the label of the buffer that last had this address, so that a loop does not grow the table."""
    place = (tensor.device().id(), tensor.memory_config().buffer_type, tensor.buffer_address())
    if place in _buffer_at:
        _labels.pop(_buffer_at[place], None)
    _buffer_at[place] = buffer = tensor.buffer_unique_id()
    _labels[buffer] = label


def of(tensor: ttnn.Tensor) -> Label | None:
    """A view of another shape shares the buffer, but not the label."""
    found = _labels.get(tensor.buffer_unique_id())
    return Label(*found) if found and found[1] == tuple(tensor.shape) else None


def describe_split(split: Split) -> str:
    parts = [
        f"summed over axis {axis}" if dim == "sum" else f"split on dim {dim} over axis {axis}"
        for axis, dim in enumerate(split)
        if dim is not None
    ]
    return " and ".join(parts) or "replicated"
