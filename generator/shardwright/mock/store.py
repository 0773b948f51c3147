"""The side table: what each tensor would hold, had its kernels run."""

import math
import sys
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import ttnn

from shardwright.mock.shards import Shards, corner, embed, per_chip

SWEEP_BYTES = 32 << 20  # written between two searches for tensors that were dropped

Place = tuple[int, Any, int]  # mesh, kind of memory, address


@dataclass(frozen=True)
class Prepared:
    """Prepared conv weights are opaque, so they stand for the raw ones and the conv that they suit."""

    raw: Shards | None
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Traits:
    """What the hazard checks know of a tensor, with or without its values."""

    padding: float = 0.0  # in the columns that fill up a row's last tile
    row_chips: int = 1  # how many chips the last dim is known to be split over
    prepared: Prepared | None = None


@dataclass(frozen=True)
class Contents:
    shards: Shards | None = None  # None: unknown
    traits: Traits = field(default_factory=Traits)


@dataclass(frozen=True)
class Entry:
    """A buffer's contents, in the shape of the tensor that last wrote it."""

    contents: Contents
    padded_shape: tuple[int, ...]
    buffer_ids: frozenset[int]  # an address is reused, an id never; some views get an id of their own

    def seen_as(self, tensor: Any) -> Shards | None:
        shards, shape = self.contents.shards, tuple(tensor.shape)
        if shards is None or shards[0].shape == shape:
            return shards
        if shards[0].numel() == math.prod(shape):
            return per_chip(lambda shard: shard.reshape(shape), shards)
        return per_chip(lambda shard: _logical_part(self.with_padding(shard, tensor), shape).reshape(shape), shards)

    def with_padding(self, shard: torch.Tensor, view: Any) -> torch.Tensor:
        return embed(shard, self.padded_shape, self.contents.traits.padding).reshape(tuple(view.padded_shape))


def _logical_part(padded: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return padded[corner((1,) * (padded.ndim - len(shape)) + shape)]


def on_device(tensor: Any) -> bool:
    return bool(tensor.storage_type() == ttnn.StorageType.DEVICE)


def is_live(tensor: Any) -> bool:
    """A view whose base was freed still claims `is_allocated()`, though its memory goes to the next tensor."""
    return tensor.buffer_unique_id() is not None


def place_of(tensor: Any) -> Place:
    return tensor.device().id(), tensor.memory_config().buffer_type, tensor.buffer_address()


class DeviceStore:
    """Tensors take neither attributes nor weak references, and holding one would keep its memory allocated."""

    def __init__(self) -> None:
        self._entries: dict[Place, Entry] = {}
        self._unswept_bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, tensor: Any) -> Entry:
        entry = self._entries.get(place_of(tensor))
        if entry is None or tensor.buffer_unique_id() not in entry.buffer_ids:
            return Entry(Contents(), tuple(tensor.padded_shape), frozenset([tensor.buffer_unique_id()]))
        return entry

    def write(self, tensor: Any, contents: Contents, shared: Entry | None = None) -> None:
        """`shared` is the buffer's entry so far, if other tensors still see that buffer."""
        ids = frozenset([tensor.buffer_unique_id()])
        if shared is not None:
            ids |= shared.buffer_ids
            contents = replace(contents, shards=_overlay(shared, tensor, contents.shards))
        self._entries[place_of(tensor)] = Entry(contents, tuple(tensor.padded_shape), ids)
        if contents.shards is not None:
            self._unswept_bytes += sum(shard.nbytes for shard in set(contents.shards))
            if self._unswept_bytes > SWEEP_BYTES:
                self._sweep(tensor.device())

    def forget(self, place: Place) -> None:
        self._entries.pop(place, None)

    def _sweep(self, device: Any) -> None:
        mesh = device.id()
        live = {(mesh, buffer.buffer_type, buffer.address) for buffer in ttnn._ttnn.reports.get_buffers(device)}
        self._entries = {place: entry for place, entry in self._entries.items() if place in live or place[0] != mesh}
        self._unswept_bytes = 0


def _overlay(shared: Entry, view: Any, shards: Shards | None) -> Shards | None:
    """A view that leaves out part of a buffer's tiles does not erase that part."""
    earlier = shared.contents.shards
    if shards is None or earlier is None or shards[0].numel() == earlier[0].numel():
        return shards

    def overlay(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        whole = shared.with_padding(old, view).clone()
        _logical_part(whole, new.shape).copy_(new)
        return whole

    return per_chip(overlay, earlier, shards)


class HostStore:
    """The unrounded values of host tensors, for `rounding=False`. Each is held until nobody else refers to it."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[Any, Shards]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def find(self, tensor: Any) -> Shards | None:
        held = self._held.get(id(tensor))
        return None if held is None else held[1]

    def write(self, tensor: Any, shards: Shards) -> None:
        unused = (object(), None)
        alone = sys.getrefcount(unused[0])
        self._held = {key: held for key, held in self._held.items() if sys.getrefcount(held[0]) > alone}
        self._held[id(tensor)] = (tensor, shards)
