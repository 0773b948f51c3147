"""The hazards that all collectives share: links, topology, and semaphores and buffers that are still in use."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ttnn

from shardwright.mock.errors import Hazard


@dataclass(frozen=True)
class Exchange:
    """One collective, as the fabric sees it."""

    op: str
    device: Any
    axes: frozenset[int]
    links: Sequence[int | None] = ()
    ring: bool = False
    semaphores: Sequence[Any] = ()
    barrier: Any = None
    buffers: Sequence[Any] = ()  # persistent ones, which turn the barrier off
    needs_barrier: bool = False


@dataclass(frozen=True)
class Use:
    op: str
    mesh: int
    axes: frozenset[int]


@dataclass
class Fabric:
    """Chips run apart, so a fast one starts the next collective while a slow one is still in the last.

    What a collective used is therefore taken until another has run along the same axis, which no chip finishes before
    its peers have left the first, or until the host has waited for all chips.
    """

    links: int
    is_ring: bool
    idle: bool = False  # the host has waited for the device, and has given it no work since
    _taken: dict[Hashable, Use] = field(default_factory=dict)
    _partial: set[Hashable] = field(default_factory=set)  # semaphores that some worker cores lack

    def add_semaphore(self, device: Any, semaphore: Any, cores: Any) -> None:
        key = _semaphore_key(device, semaphore)
        self._taken.pop(key, None)  # its address may be that of one that was dropped
        self._partial.discard(key)
        grid = device.compute_with_storage_grid_size()
        if sum(core.x < grid.x and core.y < grid.y for core in ttnn.corerange_to_cores(cores)) < grid.x * grid.y:
            self._partial.add(key)

    def synchronize(self) -> None:
        self._taken.clear()
        self.idle = True

    def check(self, exchange: Exchange) -> None:
        if problem := self._route_problem(exchange) or self._semaphore_problem(exchange) or self._race(exchange):
            raise Hazard(f"{exchange.op} {problem}")

    def record(self, exchange: Exchange) -> None:
        use = Use(exchange.op, exchange.device.id(), exchange.axes)
        self._taken = {key: old for key, old in self._taken.items() if old.mesh != use.mesh or not old.axes & use.axes}
        self._taken.update(dict.fromkeys([*_semaphores_in_use(exchange), *_buffer_keys(exchange)], use))
        self.idle = False

    def _route_problem(self, exchange: Exchange) -> str | None:
        links = max((count for count in exchange.links if count is not None), default=1)
        if links > self.links:
            return (
                f"asks for {links} links, and this system has {self.links} between neighbours. Silicon would hang: "
                "lower num_links, or give mock_mesh the `links` that your machine has"
            )
        if exchange.ring and not self.is_ring:
            return (
                "uses Topology.Ring, and the fabric is a line (FABRIC_1D). Silicon would deadlock: "
                "pass topology=ttnn.Topology.Linear, or open the mesh with a ring fabric"
            )
        return None

    def _semaphore_problem(self, exchange: Exchange) -> str | None:
        given = [*exchange.semaphores, *([] if exchange.barrier is None else [exchange.barrier])]
        keys = [_semaphore_key(exchange.device, semaphore) for semaphore in given]
        if len(set(keys)) < len(keys):
            return "has one semaphore in two roles. Silicon would hang or corrupt data: give each role its own"
        if self._partial.intersection(keys):
            return (
                "has a semaphore that is not on all worker cores. Silicon would hang or corrupt L1: "
                "create it on the whole of compute_with_storage_grid_size()"
            )
        if earlier := self._user_of(_semaphores_in_use(exchange)):
            return (
                f"reuses a semaphore of the {earlier} before it, back to back. A slower chip may still be waiting on "
                "it, so silicon would hang or corrupt data: take two banks of semaphores in turn"
            )
        return None

    def _race(self, exchange: Exchange) -> str | None:
        if earlier := self._user_of(_buffer_keys(exchange)):
            return (
                f"reuses the persistent buffer of the {earlier} before it, back to back. Such a buffer turns the "
                "barrier off, so on silicon this is a race with chips that still read it: use two buffers in turn"
            )
        if exchange.needs_barrier and exchange.barrier is None and not exchange.buffers and not self.idle:
            return (
                "has neither a barrier semaphore nor a persistent buffer. On silicon this is a race, as a fast chip "
                "writes to memory that a slow one still uses: pass either, or call synchronize_device right before"
            )
        return None

    def _user_of(self, keys: Sequence[Hashable]) -> str | None:
        return next((self._taken[key].op for key in keys if key in self._taken), None)


def _semaphore_key(device: Any, semaphore: Any) -> Hashable:
    return "semaphore", device.id(), ttnn.get_global_semaphore_address(semaphore)


def _semaphores_in_use(exchange: Exchange) -> list[Hashable]:
    barrier = [] if exchange.barrier is None or exchange.buffers else [exchange.barrier]
    return [_semaphore_key(exchange.device, semaphore) for semaphore in (*exchange.semaphores, *barrier)]


def _buffer_keys(exchange: Exchange) -> list[Hashable]:
    return [("buffer", buffer.buffer_unique_id()) for buffer in exchange.buffers]
