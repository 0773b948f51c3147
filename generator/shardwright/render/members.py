"""The attributes of a generated class, and how the checkpoint's tensors become its parameters."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shardwright.planning.expressions import (
    Call,
    Expression,
    Index,
    Name,
    Symbol,
    call,
    dtype_name,
    layout_name,
    leaves,
    list_of,
    symbols,
)
from shardwright.planning.plan import Specialisation
from shardwright.planning.steps import CheckpointTensor, Child, Constant, Member, Parameter, Resident
from shardwright.render.literal import resolved

DEVICE, MANAGER = Name("mesh_device"), Name("ccl_manager")
SEMAPHORES = "self.semaphores"


@dataclass(frozen=True)
class Assignment:
    target: Name
    expression: Expression
    comment: str | None = None
    copies: int = 0  # a ModuleList of so many


@dataclass(frozen=True)
class Conversion:
    parameter: str
    arguments: tuple[Name, ...]  # the checkpoint's tensors
    value: Expression


class Members:
    """Members that differ between a class's cases get the label of the first case that has each."""

    def __init__(self, layer: Specialisation, labels: Sequence[str]) -> None:
        self._layer = layer
        variants = Counter(member.name for member in layer.members)
        self._names: dict[Member, str] = {}
        for case, label in zip(layer.cases, labels, strict=True):
            for member in (member for member in case.members if member not in self._names):
                name = member.name if variants[member.name] == 1 else f"{member.name}_{label}"
                while name in self._names.values():
                    name = f"next_{name}"
                self._names[member] = name

    def meaning(self, symbol: Symbol) -> Expression:
        if isinstance(symbol, CheckpointTensor):
            return _argument(symbol)
        if isinstance(symbol, Child):
            name, _, item = symbol.name.partition(".")
            return Index(Name(f"self.{name}"), int(item)) if item else Name(f"self.{name}")
        assert isinstance(symbol, Member)
        return Name(f"self.{self._names[symbol]}")

    def assignments(self, class_of_child: Mapping[str, str]) -> Iterator[Assignment]:
        if banks := self._semaphore_banks():
            yield Assignment(Name(SEMAPHORES), call("runtime.Semaphores", DEVICE, MANAGER, *banks))
        for member in sorted(self._layer.members, key=lambda member: not isinstance(member, Parameter)):
            expression = resolved(_construction(member), self.meaning)
            yield Assignment(Name(f"self.{self._names[member]}"), expression, member.comment)
        items: dict[str, list[Call]] = {}
        for name, class_name in class_of_child.items():
            items.setdefault(name.partition(".")[0], []).append(call(class_name, DEVICE, MANAGER))
        for name, made in items.items():
            target = Name(f"self.{name}")
            if name in class_of_child:
                yield Assignment(target, made[0])
            elif len(made) > 1 and len(set(made)) == 1:
                yield Assignment(target, made[0], copies=len(made))
            else:
                yield Assignment(target, call("ModuleList", list_of(*made)))

    def conversions(self) -> Iterator[Conversion]:
        for parameter in (member for member in self._layer.members if isinstance(member, Parameter)):
            sources = dict.fromkeys(part for part in symbols(parameter.value) if isinstance(part, CheckpointTensor))
            value = resolved(parameter.value, self.meaning)
            yield Conversion(self._names[parameter], tuple(map(_argument, sources)), value)

    def _semaphore_banks(self) -> list[str]:
        parts = (part for case in self._layer.cases for step in case.steps for part in leaves(step.expression))
        used = (part.path for part in parts if isinstance(part, Name))
        return sorted({name.rpartition(".")[2] for name in used if name.startswith(f"{SEMAPHORES}.")})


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
    if member.layout != "tile":
        settings["layout"] = layout_name(member.layout)
    if member.dtype != "bfloat16":
        settings["dtype"] = dtype_name(member.dtype)
    if any(axis is not None for axis in member.mesh_axes):
        settings["mesh_axes"] = list_of(*member.mesh_axes)
    if member.on_host:
        settings["on_host"] = True
    return call("Parameter", **settings)
