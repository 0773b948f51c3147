"""One wrapped call: the real op, and the values of its operands and results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import ttnn

from shardwright.mock.errors import FreedTensor, Hazard, MockError, UnwrappedOp
from shardwright.mock.host import read_host
from shardwright.mock.rounding import MANTISSA_BITS, as_stored
from shardwright.mock.session import Event, HostWork, Session
from shardwright.mock.shards import Shards, per_chip
from shardwright.mock.signatures import Arguments
from shardwright.mock.store import Contents, Entry, Traits, is_live, on_device, place_of

Tensor = Any  # ttnn has no type stubs


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, ttnn.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Call:
    """Operands are looked up before the op runs, since it may free or overwrite them."""

    arguments: Arguments

    def __init__(
        self, session: Session, op: str, real: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.session, self.op, self.real = session, op, real
        self.event = Event(op.rpartition(".")[2])
        self.operands = list(tensors_in([*args, *kwargs.values()]))
        self.device_operands = [tensor for tensor in self.operands if on_device(tensor)]
        self._args, self._kwargs = args, kwargs
        self._results: list[Any] = []
        allocated = [tensor for tensor in self.device_operands if is_live(tensor)]
        self._entries = {id(tensor): session.on_device.find(tensor) for tensor in allocated}
        self._places = [(tensor, place_of(tensor)) for tensor in allocated]

    def require_allocated(self) -> None:
        for tensor in self.device_operands:
            if id(tensor) not in self._entries:
                raise FreedTensor(
                    f"{self.op} got a tensor of shape {list(tensor.shape)} whose memory was freed. "
                    "A view, such as the result of a reshape or to_layout that moved nothing, is freed together with "
                    "its base, whichever of the two is deallocated"
                )
            if tensor.device().id() < self.session.device.id():  # meshes are numbered as they are opened
                raise FreedTensor(f"{self.op} got a tensor of a mesh that has been closed: upload it again")

    def run(self) -> Any:
        """The result of the real call, which is made once."""
        if not self._results:
            self._results.append(self.real(*self._args, **self._kwargs))
            for tensor, place in self._places:
                if not is_live(tensor):
                    self.session.on_device.forget(place)
        return self._results[0]

    def host_work(self, work: HostWork) -> None:
        self.session.permit(self.op, work)
        self.event = replace(self.event, host_work=work)

    def hazard(self, problem: str) -> Hazard:
        return Hazard(f"{self.op} {problem}")

    def unwrapped(self, what: str) -> UnwrappedOp:
        return UnwrappedOp(f"the mock has no wrapper for {self.op} with {what}, so it cannot tell the values")

    def traits(self, tensor: Tensor) -> Traits:
        entry = self._entries.get(id(tensor))
        return Traits() if entry is None else entry.contents.traits

    def values(self, tensor: Tensor) -> Shards | None:
        if not self.session.values:
            return None
        if id(tensor) in self._entries:
            return self._entries[id(tensor)].seen_as(tensor)
        return self.session.on_host.find(tensor) or read_host(tensor)

    def evaluate(self, function: Callable[..., Any], *operands: Any) -> tuple[Any, ...] | None:
        """`function` of each chip's values, or None if any are unknown. Other operands pass as they are."""
        known = []
        for operand in operands:
            known.append(self.values(operand) if isinstance(operand, ttnn.Tensor) else operand)
            if known[-1] is None and operand is not None:
                return None
        return per_chip(function, *known)

    def compute(self, function: Callable[..., Any], *operands: Any, traits: Traits | None = None) -> Any:
        """Runs the op, and gives its result the values of `function`. Several results take a sequence of values."""
        result = self.run()
        shards = self.evaluate(function, *operands)
        if isinstance(result, ttnn.Tensor):
            return self.store(result, shards, traits)
        for index, tensor in enumerate(result):
            self.store(tensor, shards and tuple(own[index] for own in shards), traits)
        return result

    def move(self, function: Callable[..., Any], *operands: Tensor, traits: Traits | None = None) -> Tensor:
        """As `compute`, for an op that only rearranges values, which need no rounding while the dtype stays."""
        result = self.run()
        rounded = result.dtype not in MANTISSA_BITS and all(operand.dtype == result.dtype for operand in operands)
        return self.store(result, self.evaluate(function, *operands), traits, rounded)

    def store(
        self, tensor: Tensor, shards: Shards | None, traits: Traits | None = None, rounded: bool = False
    ) -> Tensor:
        if shards is not None:
            rounding = self.session.rounding and not rounded
            shards = per_chip(lambda shard: as_stored(self._fit(shard, tensor), tensor.dtype, rounding), shards)
        if not on_device(tensor):
            if shards is not None and not self.session.rounding:
                self.session.on_host.write(tensor, shards)
            return tensor
        if shards is not None and len(shards) == 1:
            shards *= tensor.device().get_num_devices()
        self.session.on_device.write(tensor, Contents(shards, traits or Traits()), self.shared_entry(tensor))
        return tensor

    def shared_entry(self, tensor: Tensor) -> Entry | None:
        """The entry of the operand whose buffer `tensor` shares."""
        place = place_of(tensor)
        sharing = (operand for operand, where in self._places if where == place and is_live(operand))
        return next((self._entries[id(operand)] for operand in sharing), None)

    def _fit(self, shard: torch.Tensor, tensor: Tensor) -> torch.Tensor:
        shape = tuple(tensor.shape)
        if shard.numel() != math.prod(shape):
            raise MockError(f"{self.op} gave shape {list(shape)}, where its wrapper expects {list(shard.shape)}")
        return shard.reshape(shape)
