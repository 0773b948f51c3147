"""What `torch.export` gives, as one flat list of ops with their arguments by name."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.fx.node import map_aggregate

from shardwright.errors import Location
from shardwright.importers.known import Unsupported


class Call(NamedTuple):
    """One call of a module."""

    key: str
    path: str
    cls: str
    is_member: bool  # of a list of modules, and with several of its own. Such calls can become blocks


Scope = tuple[Call, ...]  # outermost first, without the model itself


class Site(NamedTuple):
    """Where the model's code does something."""

    scope: Scope = ()
    variables: tuple[str, ...] = ()  # that its statement assigns to
    location: Location | None = None

    @property
    def path(self) -> str:
        return self.scope[-1].path if self.scope else ""

    @property
    def members(self) -> Scope:
        return tuple(call for call in self.scope if call.is_member)


@dataclass(eq=False)
class Node:
    op: str  # aten's name without a trailing underscore, or: input, stored, literal, getitem, known
    site: Site
    example: Any  # its result, with shapes and no values
    target: Any = None  # what to call; for an input or a stored tensor its name; for a literal its value
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    named: Mapping[str, Any] = field(default_factory=dict)  # all arguments, with the defaults
    inputs: tuple["Node", ...] = ()
    users: list["Node"] = field(default_factory=list)
    is_in_place: bool = False

    def __getitem__(self, name: str) -> Any:
        return self.named[name]

    def __repr__(self) -> str:
        return self.op

    @property
    def first(self) -> Any:
        return self.args[0]

    @property
    def shape(self) -> tuple[int, ...]:
        if not isinstance(self.example, torch.Tensor) or not all(type(size) is int for size in self.example.shape):
            raise Unsupported("its result has no fixed shape.")
        return tuple(self.example.shape)

    def run(self, values: Mapping["Node", Any]) -> Any:
        args, kwargs = map_aggregate(
            (self.args, dict(self.kwargs)), lambda its: values[its] if isinstance(its, Node) else its
        )
        return self.target(*args, **kwargs)


@dataclass(frozen=True)
class Trace:
    nodes: list[Node]
    inputs: dict[str, Node]  # by the argument's path, such as `added_cond_kwargs.time_ids`
    results: list[Node]
    returns: Any  # the results' positions, in lists and mappings as the model returns them
    modules: Mapping[str, nn.Module]


def ancestors(node: Node, is_start: Any) -> Iterator[Node]:
    """With the node itself, each after its inputs. The search ends at nodes for which `is_start` holds."""
    seen, stack = {node}, [(node, iter(() if is_start(node) else node.inputs))]
    while stack:
        if (its := next(stack[-1][1], None)) is None:
            yield stack.pop()[0]
        elif its not in seen:
            seen.add(its)
            stack.append((its, iter(() if is_start(its) else its.inputs)))


def join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def parent(path: str) -> str:
    return path.rpartition(".")[0]


def is_within(path: str, prefix: str) -> bool:
    return not prefix or f"{path}.".startswith(f"{prefix}.")


def relative(path: str, prefix: str) -> str:
    return path[len(prefix) :].removeprefix(".")
