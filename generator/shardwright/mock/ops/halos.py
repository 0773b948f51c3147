"""Collectives between neighbours: halo exchange and resharding."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.ops.exchange import (
    Axis,
    as_list,
    check_output_buffer,
    communicate,
    resized,
    stored_bytes,
)
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards, embed

PACKET_BYTES = 4352  # a pixel travels in one packet


def _check_halo(call: Call, tensor: Tensor, topology: Any) -> None:
    if topology == ttnn.Topology.Ring:
        raise call.hazard("has no Ring form. Silicon would deadlock: pass topology=ttnn.Topology.Linear")
    _check_packet(call, tensor)


def _check_packet(call: Call, tensor: Tensor) -> None:
    pixel = tensor.shape[-1] * tensor.element_size()
    if pixel > PACKET_BYTES:
        raise call.hazard(
            f"sends pixels of {pixel} bytes, and a packet holds {PACKET_BYTES}. Silicon would give wrong values: "
            "split the channels, or gather the borders instead"
        )


def _with_halos(dim: int, left: int, right: int, mode: str, parts: Shards) -> list[torch.Tensor]:
    length = parts[0].shape[dim]

    def border(position: int, width: int, side: int) -> torch.Tensor:
        """What lies before (-1) or after (1) the part at `position`."""
        if 0 <= position + side < len(parts):
            return parts[position + side].narrow(dim, 0 if side > 0 else length - width, width)
        edge = parts[position].narrow(dim, length - 1 if side > 0 else 0, 1)
        return (torch.zeros_like(edge) if mode == "zeros" else edge).repeat_interleave(width, dim)

    return [torch.cat([border(i, left, -1), part, border(i, right, 1)], dim) for i, part in enumerate(parts)]


@rule("experimental.neighbor_pad_async", ignore="num_links")
def neighbor_pad(
    call: Call,
    tensor: Tensor,
    /,
    dim: Sequence[int],
    padding_left: Sequence[int],
    padding_right: Sequence[int],
    padding_mode: str,
    cluster_axis: Sequence[int],
    neighbor_semaphore: Sequence[Any],
    barrier_semaphore: Sequence[Any],
    topology: Any,
    persistent_output_buffer: Tensor,
) -> Tensor:
    _check_halo(call, tensor, topology)
    if padding_mode not in ("zeros", "replicate"):
        raise call.unwrapped(f"padding_mode={padding_mode!r}")
    axes = [Axis(call, tensor, index) for index in cluster_axis]
    pads = list(zip(axes, dim, padding_left, padding_right, strict=True))
    shape = list(tensor.shape)
    received: Counter[int] = Counter()
    for axis, along, left, right in pads:  # the second dim's halo includes the corners
        layer = math.prod(resized(shape, along, 1)) * tensor.element_size()
        last = axis.length - 1
        layers = [(left if i > 0 else 0) + (right if i < last else 0) for i in range(axis.length)]
        received.update(axis.by_chip([layer * count for count in layers]))
        shape[along] += left + right
    check_output_buffer(call, persistent_output_buffer, tensor, shape)
    result = communicate(
        call,
        tensor,
        max(axes, key=lambda axis: axis.length),
        dict(received),
        axes=frozenset(cluster_axis),
        semaphores=neighbor_semaphore[: len(axes)],
        barrier=barrier_semaphore[0],
        buffers=as_list(persistent_output_buffer),
    )
    shards = call.values(tensor)
    for axis, along, left, right in pads:
        shards = axis.each_line(partial(_with_halos, along, left, right, padding_mode), shards)
    return call.store(result, shards, rounded=True)


def _rows_by_source(first: int, count: int, held: int, chips: int) -> list[int]:
    """How many of the rows from `first` on lie on each chip."""
    return [max(0, min(first + count, (chip + 1) * held) - max(first, chip * held)) for chip in range(chips)]


def _check_reshard_transport(call: Call, tensor: Tensor) -> None:
    if "2D" in (fabric := ttnn.get_fabric_config().name):
        raise call.hazard(
            f"gives its packets a count of hops, and {fabric} needs a route. Silicon would hang: "
            "open a 1-D fabric, or gather and partition instead"
        )
    _check_packet(call, tensor)
    pixel, alignment = tensor.shape[-1] * tensor.element_size(), ttnn.get_dram_alignment()
    if pixel % alignment and tensor.memory_config().buffer_type == ttnn.BufferType.DRAM:
        raise call.hazard(
            f"moves pixels of {pixel} bytes, which is no multiple of {alignment}. Silicon would make misaligned "
            "reads: pad the channels, or gather and partition instead"
        )


@rule("experimental.slice_reshard_async", ignore="num_links topology")
def slice_reshard(
    call: Call,
    tensor: Tensor,
    /,
    dim: int,
    output_dim_offset: int,
    output_dim_shape: int,
    cluster_axis: int,
    final_semaphore: Any,
    barrier_semaphore: Any,
) -> Tensor:
    axis = Axis(call, tensor, cluster_axis)
    held, count = tensor.shape[dim], output_dim_shape // axis.length
    if len(tensor.shape) != 4:
        raise call.hazard(f"got rank {len(tensor.shape)}. Silicon would give wrong values: reshape to rank 4")
    _check_reshard_transport(call, tensor)
    firsts = [output_dim_offset + chip * count for chip in range(axis.length)]
    received, kept = [], []
    for chip, first in enumerate(firsts):
        rows = _rows_by_source(first, count, held, axis.length)
        hops = max((abs(source - chip) for source, number in enumerate(rows) if number), default=0)
        if hops > 1:
            raise call.hazard(
                f"moves rows over {hops} hops to chip {chip}, and reaches only neighbours. Silicon would give wrong "
                "values: gather and partition instead"
            )
        kept.append(rows[chip])
        received.append((sum(rows) - rows[chip]) * stored_bytes(tensor) // held)
    if output_dim_offset >= count > 0:
        raise call.hazard(
            f"has an offset of {output_dim_offset}, which is not below the {count} rows of an output shard. Silicon "
            "would give wrong values: gather and partition instead"
        )
    if count and not all(kept):
        raise call.hazard(
            f"leaves chip {kept.index(0)} none of its own rows, and the kernel always copies some. Silicon would hang "
            "or write out of bounds: gather and partition instead"
        )
    result = communicate(
        call, tensor, axis, axis.by_chip(received), semaphores=[final_semaphore], barrier=barrier_semaphore
    )

    def recut(parts: Shards) -> list[torch.Tensor]:
        whole = torch.cat(parts, dim)
        whole = embed(whole, resized(whole.shape, dim, max(whole.shape[dim], firsts[-1] + count)), 0.0)
        return [whole.narrow(dim, first, count) for first in firsts]

    return call.store(result, axis.each_line(recut, call.values(tensor)), rounded=True)
