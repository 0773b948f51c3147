"""The attributes of a generated class, and how the checkpoint's tensors become its parameters."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardwright.emit.buckets import BUCKET, configs_by_bucket
from shardwright.emit.literal import resolved
from shardwright.emit.trees import rewritten
from shardwright.emit.views import DEVICE, MANAGER, SEMAPHORES, Assignment, Conversion
from shardwright.passes.plan import Specialisation
from shardwright.steps.records import CheckpointTensor, Child, Constant, Member, Parameter, Resident
from shardwright.target.expressions import (
    MESH_DEVICE,
    DictOf,
    Expression,
    Index,
    Name,
    Symbol,
    Unpack,
    call,
    dtype_name,
    layout_name,
    leaves,
    list_of,
    symbols,
)


class Members:
    """Members that differ between a class's cases get the label of the first case that has each.

    Saved weights go by the parameters' names, so those always take theirs from `sizes`.
    """

    def __init__(self, layer: Specialisation, labels: Sequence[str], sizes: Sequence[str]) -> None:
        self._layer = layer
        variants = Counter(member.name for member in layer.members)
        children = {name.partition(".")[0] for name in layer.children}
        self._by_bucket = configs_by_bucket(layer.cases)
        self._names: dict[Member, str] = {
            member: f"{name}s" for name, configs in self._by_bucket.items() for member in configs.values()
        }
        for case, label, size in zip(layer.cases, labels, sizes, strict=True):
            for member in (member for member in case.members if member not in self._names):
                suffix = size if isinstance(member, Parameter) else label
                name = member.name if variants[member.name] == 1 else f"{member.name}_{suffix}"
                while name in self._names.values() or name in children:
                    name = f"next_{name}"
                self._names[member] = name

    def meaning(self, symbol: Symbol) -> Expression:
        if isinstance(symbol, CheckpointTensor):
            return _argument(symbol)
        if isinstance(symbol, Child):
            name, _, item = symbol.name.partition(".")
            return Index(Name(f"self.{name}"), int(item)) if item else Name(f"self.{name}")
        assert isinstance(symbol, Member)
        attribute = Name(f"self.{self._names[symbol]}")
        return Index(attribute, BUCKET) if symbol.name in self._by_bucket else attribute

    def assignments(self) -> Iterator[Assignment]:
        if banks := self._semaphore_banks():
            yield Assignment(SEMAPHORES, call("runtime.Semaphores", DEVICE, MANAGER, *banks))
        for member in sorted(self._layer.members, key=lambda member: not isinstance(member, Parameter)):
            if member.name not in self._by_bucket:
                expression = rewritten(resolved(_construction(member), self.meaning), _device_argument)
                yield Assignment(Name(f"self.{self._names[member]}"), expression, member.comment)
        for name, configs in self._by_bucket.items():
            table = DictOf(tuple((tokens, config.value) for tokens, config in configs.items()))
            yield Assignment(Name(f"self.{name}s"), resolved(table, self.meaning))

    def conversions(self) -> Iterator[Conversion]:
        for parameter in (member for member in self._layer.members if isinstance(member, Parameter)):
            sources = dict.fromkeys(part for part in symbols(parameter.value) if isinstance(part, CheckpointTensor))
            value = resolved(parameter.value, self.meaning)
            yield Conversion(self._names[parameter], tuple(map(_argument, sources)), value)

    def _semaphore_banks(self) -> list[str]:
        parts = (part for case in self._layer.cases for step in case.steps for part in leaves(step.expression))
        used = (part.path for part in parts if isinstance(part, Name))
        return sorted({name.rpartition(".")[2] for name in used if name.startswith(f"{SEMAPHORES.path}.")})


def _device_argument(node: object) -> Name | None:
    """A constructor has the device as an argument."""
    if isinstance(node, Name) and f"{node.path}.".startswith(f"{MESH_DEVICE.path}."):
        return Name(node.path.removeprefix("self."))
    return None


def _argument(tensor: CheckpointTensor) -> Name:
    """The runtime knows a conversion's tensors by these names."""
    return Name(tensor.key.replace(".", "_"))


def _construction(member: Member) -> Expression:
    if isinstance(member, Constant):
        return member.value
    if isinstance(member, Resident):
        method = Name("self.in_turn" if member.in_turn else "self.resident")
        return replace(member.make, function=method, arguments=(member.make.function, *member.make.arguments))
    assert isinstance(member, Parameter)
    settings: dict[str, Expression] = {"total_shape": member.total_shape, "device": DEVICE}
    as_host_rows = member.on_host and member.layout == "row_major"
    if member.layout != "tile" and not as_host_rows:
        settings["layout"] = layout_name(member.layout)
    if member.dtype != "bfloat16":
        settings["dtype"] = dtype_name(member.dtype)
    if any(axis is not None for axis in member.mesh_axes):
        settings["mesh_axes"] = list_of(*member.mesh_axes)
    if member.on_host and not as_host_rows:
        settings["on_host"] = True
    return call("Parameter", *([Unpack(Name("runtime.ROWS_ON_HOST"))] if as_host_rows else []), **settings)
