"""Converts one module's result for the next, where they split the same tensor alike and pad it differently.

Each module chooses its own padding, and no manifest field sets it, so a refusal would leave the user nothing to change.
"""

from collections.abc import Callable
from typing import Any

import ttnn

from . import labels
from .tensors import Spread


def can_repad(tensor: ttnn.Tensor, target: Spread) -> bool:
    """Whether only the length of each chip's shard is not as planned."""
    label = labels.of(tensor)
    if label is None or target.mesh_view or (label.shape, label.split) != (target.label.shape, target.split):
        return False
    dims = _differing_dims(tensor, target)
    form = (tensor.dtype, tensor.layout, tensor.is_sharded())
    is_alike = form == (target.dtype, target.layout, target.memory_config.is_sharded())
    return is_alike and bool(dims) and all(dim in target.split for dim in dims)


def repad(tensor: ttnn.Tensor, target: Spread) -> ttnn.Tensor:
    """A new tensor that `target` holds. Each dim is gathered and cut again, in rows, which can be cut anywhere."""
    x = tensor

    def apply(op: Callable[..., ttnn.Tensor], *args: Any, **kwargs: Any) -> None:
        nonlocal x
        source, x = x, op(x, *args, **kwargs)
        if source.buffer_unique_id() not in (tensor.buffer_unique_id(), x.buffer_unique_id()):
            ttnn.deallocate(source)

    apply(ttnn.to_memory_config, ttnn.DRAM_MEMORY_CONFIG)
    apply(ttnn.to_layout, ttnn.ROW_MAJOR_LAYOUT)
    for dim in _differing_dims(tensor, target):
        axes = [axis for axis, split in enumerate(target.split) if split == dim]
        real, padded = target.label.shape[dim], target.local[dim]
        for axis in reversed(axes):  # axis 0 makes the coarser cut
            apply(ttnn.all_gather, dim=dim, cluster_axis=axis)
            padded *= tensor.device().shape[axis]
        if x.shape[dim] > real:
            apply(
                ttnn.slice, [0] * len(x.shape), [real if index == dim else size for index, size in enumerate(x.shape)]
            )
        if padded > real:
            apply(ttnn.pad, [(0, padded - real if index == dim else 0) for index in range(len(x.shape))], value=0.0)
        for axis in axes:
            apply(ttnn.mesh_partition, dim=dim, cluster_axis=axis)
    apply(ttnn.to_layout, target.layout)
    if x.dtype != target.dtype:  # a block float became bfloat16 in rows
        apply(ttnn.typecast, target.dtype)
    apply(ttnn.to_memory_config, target.memory_config)
    return x


def _differing_dims(tensor: ttnn.Tensor, target: Spread) -> list[int]:
    return [dim for dim, size in enumerate(target.local) if tensor.shape[dim] != size]
