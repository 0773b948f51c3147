"""What the functions of a `forward` have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import OwnDType
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.hardware import Layout
from shardwright.target.placement import AxisPlacement, Replicate, Shard, TensorSpec

Operands = tuple[TensorSpec, ...]


class Function(ABC):
    operands_read: ClassVar[int | None] = None  # of any after these, only the type counts
    options_read: ClassVar[int | None] = None  # any after these serve `infer` alone, and so do not tell calls apart

    @abstractmethod
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        """The types of the results."""

    @abstractmethod
    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """The placements in which it can take its operands, given how they are placed now. The likeliest is first."""

    @abstractmethod
    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        """The operands are placed as one of the strategies says."""

    def taken(self, call: FunctionCall) -> tuple[TensorType, ...]:
        """The types of the operands that it reads, with any limit to their values."""
        return call.operands[: self.operands_read]

    def result_dtype(self, call: FunctionCall, given: Sequence[OwnDType | None]) -> OwnDType | None:
        """From the operands' own dtypes. With float32, `strategies` and `lower` get a context of that dtype."""
        if "ids" in given:
            raise PlanError(f"`{call.name}` takes no ids. Look them up in an `embedding` first.")
        return "float32" if set(given) == {"float32"} else None

    def largest_id(self, call: FunctionCall) -> int:
        """That its result can have, if that is ids."""
        raise NotImplementedError(call.name)

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        """What the layer before should yield, if it can choose. None: whatever the next layer wants."""
        return None

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        """The multiple that an operand's shards of `dim` should be, for the result's to be multiples of `after`."""
        return 1


def context_of(call: FunctionCall, context: Context) -> Context:
    return replace(context, dtype="float32") if call.dtype == "float32" else context


def in_dram(spec: TensorSpec, context: Context) -> TensorSpec:
    """In the graph's dtype, and with whatever its padding holds."""
    return replace(spec, dtype=context.dtype, l1=None).in_layout(spec.layout).soiled()


def carried_over(spec: TensorSpec, source: TensorType, target: TensorType) -> TensorSpec:
    """A tensor of the type `target`, split and padded as `spec` is in each dim that has the same name and size."""
    sizes = target.sizes
    moves = {
        slot: target.slot(name)
        for name, size, slot in zip(source.names, source.shape, source.slots, strict=True)
        if sizes.get(name) == size
    }
    padded = list(target.device_shape)
    for old, new in moves.items():
        padded[new] = spec.padded[old]

    def moved(on: AxisPlacement) -> AxisPlacement:
        if isinstance(on, Shard):
            return Shard(moves[on.dim]) if on.dim in moves else Replicate()
        return on

    placement = tuple(map(moved, spec.placement))
    dirty = frozenset(moves[dim] for dim in spec.dirty if dim in moves)
    return replace(spec, shape=target.device_shape, padded=tuple(padded), placement=placement, dirty=dirty)
