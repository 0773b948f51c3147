"""A layer for given inputs, with the type of every tensor. Equal layers are one object, and so are planned once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from shardwright.errors import FieldPath
from shardwright.graph.blueprint import Blueprint
from shardwright.graph.types import TensorType
from shardwright.manifest.functions import Option
from shardwright.manifest.layer import LayerSpec, OwnDType
from shardwright.target.decisions import Decision

Types = Mapping[str, TensorType]


@dataclass(frozen=True, eq=False)
class Primitive:
    """A layer that an op lowers."""

    spec: LayerSpec
    inputs: Types
    results: Types


@dataclass(frozen=True)
class HeldTensor:
    """A graph's own constant, which has `values`, or parameter."""

    name: str
    type: TensorType
    values: tuple[float, ...] = ()
    stored: tuple[int, ...] = ()
    permute: tuple[int, ...] = ()


@dataclass(frozen=True)
class FunctionCall:
    """It is no layer, and so becomes statements of its graph's own `forward`."""

    name: str
    options: tuple[tuple[str, Option], ...]
    operands: tuple[TensorType, ...]
    results: tuple[TensorType, ...] = ()
    dtype: OwnDType | None = None  # of the results. The types above have none
    held: HeldTensor | None = None  # what a call without operands gives

    def __getitem__(self, option: str) -> Option:
        return dict(self.options).get(option)

    def integer(self, option: str) -> int:
        value = self[option]
        assert isinstance(value, int)
        return value


@dataclass(frozen=True)
class Node:
    op: "Primitive | Graph | FunctionCall"
    operands: tuple[int, ...]  # tensors, in the order of the op's inputs
    results: tuple[int, ...]
    at: FieldPath  # where the manifest calls it, from its graph
    name: str = ""  # of a layer, as the manifest has it
    attribute: str = ""  # of a layer in the generated class: a name, or `name.index` for an item of a list
    folded: str = ""  # the layer whose weights this one's have taken in


@dataclass(frozen=True, eq=False)
class Graph:
    """Tensors are numbers."""

    spec: LayerSpec
    blueprint: Blueprint
    arguments: Mapping[str, int]
    state: Mapping[str, tuple[int, int]]  # each as a call finds it, and as it leaves it
    nodes: tuple[Node, ...]
    returned: Mapping[str, int]
    types: Mapping[int, TensorType]
    variables: Mapping[int, str]
    renames: Mapping[str, str]  # the checkpoint's name for each attribute that has another
    decisions: tuple[Decision, ...] = ()

    @cached_property
    def inputs(self) -> Types:
        return {name: replace(self.types[its], limit=self.limit(its)) for name, its in self.arguments.items()}

    def limit(self, tensor: int) -> int | None:
        """The least that any reader has for its values."""
        if not self.types[tensor].dtype:
            return None
        limits: list[int] = []
        for node in (node for node in self.nodes if tensor in node.operands):
            taken = node.op.operands if isinstance(node.op, FunctionCall) else node.op.inputs.values()
            limits += (its.limit for one, its in zip(node.operands, taken, strict=True) if one == tensor and its.limit)
            if isinstance(inner := node.op, Graph):  # which may pass the tensor on
                given = dict(zip(inner.arguments.values(), node.operands, strict=True))
                passed = zip(node.results, inner.returned.values(), strict=True)
                limits += filter(None, (self.limit(result) for result, its in passed if given.get(its) == tensor))
        return min(limits, default=None)

    @cached_property
    def results(self) -> Types:
        return {name: self.types[tensor] for name, tensor in self.returned.items()}

    @cached_property
    def last_uses(self) -> Mapping[int, int]:
        """The index of each tensor's last node, or the number of nodes if it outlives them."""
        uses = {tensor: index for index, node in enumerate(self.nodes) for tensor in node.operands}
        kept = (*self.returned.values(), *(new for _, new in self.state.values()))
        return uses | dict.fromkeys(kept, len(self.nodes))

    def distinct(self) -> "list[Graph]":
        """This graph and each one inside it, once."""
        found = {self: None}
        for inner in dict.fromkeys(node.op for node in self.nodes if isinstance(node.op, Graph)):
            found |= dict.fromkeys(inner.distinct())
        return list(found)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        def typed(tensors: tuple[int, ...]) -> str:
            return ", ".join(f"%{tensor}: {self.types[tensor]}" for tensor in tensors)

        yield f"{self.blueprint.class_name}({typed(tuple(self.arguments.values()))})"
        for node in self.nodes:
            called = node.op.name if isinstance(node.op, FunctionCall) else node.name
            yield f"  {typed(node.results)} = {called}({', '.join(f'%{tensor}' for tensor in node.operands)})"
        yield f"  return {', '.join(f'%{tensor}' for tensor in self.returned.values())}"


Layer = Primitive | Graph
