"""Gathers, reductions, all-to-alls and partitions along a mesh axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.ops.exchange import (
    BYTES_PER_1024,
    Axis,
    as_list,
    asks_for_ring,
    check_output_buffer,
    communicate,
    resized,
    stored_bytes,
)
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards
from shardwright.mock.store import Traits
from shardwright.target.hardware import TILE

ROUTE = "num_links topology"  # `communicate` reads these


def _is_last(tensor: Tensor, dim: int) -> bool:
    return dim in (-1, len(tensor.shape) - 1)


def _total(parts: Shards) -> torch.Tensor:
    return sum(parts[1:], parts[0])


def _cut_traits(call: Call, tensor: Tensor, dim: int, axis: Axis) -> Traits:
    traits = call.traits(tensor)
    if not _is_last(tensor, dim):
        return traits
    # Of rows that were split before, nothing tells along which axis, so the count is no longer known.
    return Traits(row_chips=axis.length if traits.row_chips == 1 else 1)


def _check_divides(call: Call, tensor: Tensor, dim: int, axis: Axis) -> None:
    length = tensor.shape[dim]
    if length % axis.length:
        raise call.hazard(
            f"cuts a length of {length} among {axis.length} chips. Silicon would drop the last "
            f"{length % axis.length}: pad dim {dim} to a multiple of {axis.length}"
        )


@rule("all_gather", "experimental.all_gather_async", ignore=f"{ROUTE} use_broadcast")
def all_gather(
    call: Call,
    tensor: Tensor,
    /,
    dim: int,
    cluster_axis: int | None = None,
    multi_device_global_semaphore: Any = None,
    barrier_semaphore: Any = None,
    persistent_output_buffer: Tensor = None,
    persistent_output_tensor: Tensor = None,
    output_tensor: Tensor = None,
) -> Tensor:
    axis = Axis(call, tensor, cluster_axis)
    buffers = as_list(persistent_output_buffer) + as_list(persistent_output_tensor)
    for buffer in buffers + as_list(output_tensor):
        check_output_buffer(call, buffer, tensor, resized(tensor.shape, dim, tensor.shape[dim] * axis.length))
    result = communicate(
        call,
        tensor,
        axis,
        stored_bytes(tensor) * (axis.length - 1),
        semaphores=as_list(multi_device_global_semaphore),
        barrier=barrier_semaphore,
        buffers=buffers,
        needs_barrier=multi_device_global_semaphore is not None,
    )
    shards = axis.each_line(lambda parts: [torch.cat(parts, dim)] * axis.length, call.values(tensor))
    traits = call.traits(tensor)
    if _is_last(tensor, dim):
        traits = Traits(row_chips=max(traits.row_chips // axis.length, 1))
    return call.store(result, shards, traits, rounded=True)


@rule("reduce_scatter", "experimental.reduce_scatter_minimal_async", ignore=ROUTE)
def reduce_scatter(
    call: Call,
    tensor: Tensor,
    /,
    dim: int,
    cluster_axis: int | None,
    multi_device_global_semaphore: Sequence[Any] | None = None,
    barrier_semaphore: Any = None,
    persistent_output_buffers: Sequence[Tensor] | None = None,
    output_tensor: Tensor = None,
) -> Tensor:
    axis = Axis(call, tensor, cluster_axis)
    _check_divides(call, tensor, dim, axis)
    buffers = [buffer for buffer in persistent_output_buffers or () if buffer is not None]
    for buffer in buffers[1:2] + as_list(output_tensor):
        check_output_buffer(call, buffer, tensor, resized(tensor.shape, dim, tensor.shape[dim] // axis.length))
    if buffers:
        _check_intermediate(call, buffers[0], tensor, axis)
    result = communicate(
        call,
        tensor,
        axis,
        stored_bytes(tensor) * (axis.length - 1) // axis.length,
        semaphores=as_list(multi_device_global_semaphore),
        barrier=barrier_semaphore,
        buffers=buffers,
        needs_barrier=multi_device_global_semaphore is not None,
    )
    shards = axis.each_line(lambda parts: _total(parts).chunk(axis.length, dim), call.values(tensor))
    return call.store(result, shards, _cut_traits(call, tensor, dim, axis))


def _check_intermediate(call: Call, buffer: Tensor, tensor: Tensor, axis: Axis) -> None:
    """A line keeps partial sums for each of its two directions."""
    ring = ttnn.Topology.Ring
    on_ring = asks_for_ring(call, tensor, axis) and ttnn.get_usable_topology(tensor, ring, axis.index) == ring
    if on_ring and buffer.layout != tensor.layout:  # ttnn's own staging buffer, whose size ttnn checks
        return
    needed = stored_bytes(tensor) * (1 if on_ring else 2)
    if stored_bytes(buffer) < needed:
        raise call.hazard(
            f"needs an intermediate of {needed} bytes, and its persistent buffer of {stored_bytes(buffer)} is too "
            "small, so silicon would write out of bounds: allocate it like the input, with dim 0 doubled on a line"
        )


@rule("all_reduce", "experimental.all_reduce_async", ignore=f"{ROUTE} num_devices")
def all_reduce(
    call: Call,
    tensor: Tensor,
    /,
    cluster_axis: int | None = None,
    math_op: Any = None,
    barrier_semaphores: Sequence[Any] | None = None,
    rs_global_semaphores: Sequence[Any] | None = None,
    ag_global_semaphores: Sequence[Any] | None = None,
) -> Tensor:
    if math_op not in (None, ttnn.ReduceType.Sum):
        raise call.unwrapped(f"math_op={math_op}")
    axis = Axis(call, tensor, cluster_axis)
    semaphores = as_list(barrier_semaphores) + as_list(rs_global_semaphores) + as_list(ag_global_semaphores)
    received = 2 * stored_bytes(tensor) * (axis.length - 1) // axis.length  # a reduce-scatter, then a gather
    result = communicate(call, tensor, axis, received, semaphores=semaphores)
    shards = axis.each_line(lambda parts: [_total(parts)] * axis.length, call.values(tensor))
    traits = call.traits(tensor)
    return call.store(result, shards, replace(traits, padding=traits.padding * axis.length))


@rule("experimental.all_to_all_async_generic", ignore=ROUTE)
def all_to_all(
    call: Call,
    tensor: Tensor,
    /,
    in_dim: int,
    out_dim: int,
    cluster_axis: int | None = None,
    persistent_output_buffer: Tensor = None,
) -> Tensor:
    """It always waits at a barrier of its own, so one buffer may serve back to back. ttnn checks its shape."""
    axis = Axis(call, tensor, cluster_axis)
    _check_pieces(call, tensor, in_dim, out_dim, axis)
    result = communicate(call, tensor, axis, stored_bytes(tensor) * (axis.length - 1) // axis.length)
    shards = axis.each_line(lambda parts: torch.cat(parts, in_dim).chunk(axis.length, out_dim), call.values(tensor))
    traits = _cut_traits(call, tensor, out_dim, axis)
    if _is_last(tensor, in_dim):
        traits = Traits(row_chips=max(traits.row_chips // axis.length, 1))
    return call.store(result, shards, traits, rounded=True)


def _check_pieces(call: Call, tensor: Tensor, in_dim: int, out_dim: int, axis: Axis) -> None:
    """ttnn allows pieces that end in half a tile of rows, which its kernels take to be half of the tile's bytes."""
    if in_dim == out_dim:
        raise call.unwrapped("`in_dim` equal to `out_dim`")
    piece_rows = {in_dim: tensor.shape[-2], out_dim: tensor.shape[-2] // axis.length}.get(len(tensor.shape) - 2, 0)
    if piece_rows % TILE == TILE // 2 and tensor.dtype in BYTES_PER_1024:
        raise call.hazard(
            f"moves pieces of {piece_rows} rows in {tensor.dtype.name}, whose tiles cannot be halved. Silicon would "
            f"give wrong values: pad each piece to a multiple of {TILE} rows, or cast to bfloat16"
        )


@rule("mesh_partition")
def mesh_partition(call: Call, tensor: Tensor, dim: int, cluster_axis: int | None, /) -> Tensor:
    axis = Axis(call, tensor, cluster_axis)
    result = call.run()
    _check_divides(call, tensor, dim, axis)
    shards = axis.each_line(
        lambda parts: [part.chunk(axis.length, dim)[position] for position, part in enumerate(parts)],
        call.values(tensor),
    )
    return call.store(result, shards, _cut_traits(call, tensor, dim, axis), rounded=True)
