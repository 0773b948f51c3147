"""What the rules of collectives share: the chips along an axis, their traffic, and persistent buffers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.fabric import Exchange
from shardwright.mock.shards import Shards
from shardwright.target.costs import links as links_model

BYTES_PER_1024 = {ttnn.bfloat8_b: 1088, ttnn.bfloat4_b: 576}
RINGS = (ttnn.Topology.Ring, ttnn.Topology.Torus)


class Axis:
    """The lines of chips that a collective joins. A `cluster_axis` of None joins the whole mesh."""

    def __init__(self, call: Call, tensor: Tensor, cluster_axis: int | None) -> None:
        self.device = tensor.device()
        if cluster_axis not in (None, 0, 1):
            raise call.unwrapped(f"cluster_axis={cluster_axis}, where a mesh has the axes 0 and 1")
        chips = torch.arange(self.device.get_num_devices()).reshape(tuple(self.device.shape))
        lines = chips.reshape(1, -1) if cluster_axis is None else chips.movedim(cluster_axis, -1)
        self.index = cluster_axis
        self.lines: list[list[int]] = lines.tolist()
        self.length = len(self.lines[0])
        self.mesh_axes = frozenset((0, 1) if cluster_axis is None else (cluster_axis,))

    def each_line(self, function: Callable[[Shards], Sequence[torch.Tensor]], shards: Shards | None) -> Shards | None:
        """`function` turns the shards of a line into the result on each of its chips. Equal lines are done once."""
        if shards is None:
            return None
        done: dict[tuple[int, ...], Sequence[torch.Tensor]] = {}
        results: dict[int, torch.Tensor] = {}
        for line in self.lines:
            parts = tuple(shards[chip] for chip in line)
            key = tuple(map(id, parts))
            if key not in done:
                done[key] = function(parts)
            results.update(zip(line, done[key], strict=True))
        return tuple(results[chip] for chip in sorted(results))

    def by_chip(self, by_position: Sequence[int]) -> dict[int, int]:
        ids = self.device.get_device_ids()
        return {ids[chip]: amount for line in self.lines for chip, amount in zip(line, by_position, strict=True)}


def stored_bytes(tensor: Tensor) -> int:
    """On one chip, with tile padding, since whole tiles are sent."""
    values = math.prod(tensor.padded_shape)
    if tensor.dtype in BYTES_PER_1024:
        return int(values * BYTES_PER_1024[tensor.dtype] // 1024)
    return int(values * tensor.element_size())


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def asks_for_ring(call: Call, tensor: Tensor, axis: Axis) -> bool:
    """Ring is the default of the async ops. Left at that, it matters only where ttnn does not fall back to a line."""
    topology = call.arguments.values.get("topology")
    if topology is not None and "topology" not in call.arguments.given:
        topology = ttnn.get_usable_topology(tensor, topology, axis.index)
    return topology in RINGS


def communicate(call: Call, tensor: Tensor, axis: Axis, received: int | dict[int, int], **details: Any) -> Any:
    """Runs a collective, unless it is a hazard. `details` are fields of Exchange, and `received` is in bytes."""
    if axis.length == 1:  # ttnn refuses this, or stays on the chip
        return call.run()
    links = call.arguments.values.get("num_links", call.arguments.values.get("num_preferred_links"))
    exchange = Exchange(call.op, axis.device, axis.mesh_axes, as_list(links), asks_for_ring(call, tensor, axis))
    exchange = replace(exchange, **details)
    call.session.fabric.check(exchange)
    result = call.run()
    call.session.fabric.record(exchange)
    by_chip = axis.by_chip([received] * axis.length) if isinstance(received, int) else received
    index = axis.index if len(exchange.axes) == 1 else None
    call.event = replace(call.event, axis=index, received=by_chip, path=_path(call, tensor, axis, exchange))
    return result


def _path(call: Call, tensor: Tensor, axis: Axis, exchange: Exchange) -> links_model.Axis:
    """Unless it is told otherwise, ttnn takes the fabric's topology and all links. `ttnn.all_gather` always does."""
    ignores_both, is_ring = call.event.op == "all_gather", exchange.ring
    if ignores_both or call.arguments.values.get("topology") is None:
        is_ring = ttnn.get_usable_topology(tensor, None, axis.index) in RINGS
    links = min(filter(None, () if ignores_both else exchange.links), default=call.session.fabric.links)
    return links_model.Axis(axis.length, "ring" if is_ring else "line", links)


def resized(shape: Sequence[int], dim: int, length: int) -> list[int]:
    sizes = list(shape)
    sizes[dim] = length
    return sizes


def check_output_buffer(call: Call, buffer: Tensor, source: Tensor, shape: Sequence[int]) -> None:
    if buffer is None or (list(buffer.shape), buffer.dtype, buffer.layout) == (shape, source.dtype, source.layout):
        return
    too_small = math.prod(buffer.shape) < math.prod(shape)
    effect = "is too small, so silicon would write out of bounds" if too_small else "would get wrong values on silicon"
    raise call.hazard(
        f"yields {shape} ({source.dtype.name}, {source.layout.name}). Its persistent buffer of {list(buffer.shape)} "
        f"({buffer.dtype.name}, {buffer.layout.name}) {effect}: allocate it like the result"
    )
