"""Python expressions as data. Planners build them, and one literal filter turns them into source.

A plain `str` is always a string literal. Only a `Name` becomes code, and it can hold nothing but dotted
identifiers, so manifest text cannot turn into code.
"""

import keyword
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Union

from shardwright.target.hardware import DType, Layout


@dataclass(frozen=True)
class Name:
    """A variable, or a dotted path from one: `x`, `self.weight.data`, `ttnn.bfloat16`."""

    path: str

    def __post_init__(self) -> None:
        if not all(part.isidentifier() and not keyword.iskeyword(part) for part in self.path.split(".")):
            raise ValueError(f"not a Python name: {self.path!r}")


@dataclass(frozen=True)
class Call:
    function: "Expression"
    arguments: tuple["Expression", ...] = ()
    keywords: tuple[tuple[str, "Expression"], ...] = ()


@dataclass(frozen=True)
class Attribute:
    """`owner.name`, where the owner is no plain name."""

    owner: "Expression"
    name: str


@dataclass(frozen=True)
class Index:
    owner: "Expression"
    key: "Expression"


@dataclass(frozen=True)
class Slice:
    """The key of an `Index`."""

    start: int | None
    stop: int | None


@dataclass(frozen=True)
class Unpack:
    """`**mapping`, given among a call's positional arguments."""

    mapping: "Expression"


@dataclass(frozen=True)
class ListOf:
    items: tuple["Expression", ...]


@dataclass(frozen=True)
class DictOf:
    entries: tuple[tuple["Expression", "Expression"], ...]


@dataclass(frozen=True)
class Symbol:
    """Base of things that get their name only when the code is laid out, such as the tensors of a `forward`."""


Expression = Union[  # noqa: UP007 (`|` cannot take the forward reference)
    None,
    bool,
    int,
    float,
    str,
    Name,
    Call,
    Attribute,
    Index,
    Slice,
    Unpack,
    ListOf,
    DictOf,
    Symbol,
    tuple["Expression", ...],
]
_COMPOUND = (Call, Attribute, Index, Unpack, ListOf, DictOf)


def call(function: "str | Expression", /, *arguments: Expression, **keywords: Expression) -> Call:
    """`call("ttnn.add", x, y, dtype=...)`. A string names the function."""
    return Call(Name(function) if isinstance(function, str) else function, arguments, tuple(keywords.items()))


def list_of(*items: Expression) -> ListOf:
    return ListOf(items)


def dict_of(entries: Mapping[str, Expression]) -> DictOf:
    return DictOf(tuple(entries.items()))


def leaves(expression: object) -> Iterator[Name | Symbol]:
    """Every name and symbol in an expression, left to right."""
    if isinstance(expression, Name | Symbol):
        yield expression
    elif isinstance(expression, tuple):
        for item in expression:
            yield from leaves(item)
    elif isinstance(expression, _COMPOUND):
        for part in vars(expression).values():
            yield from leaves(part)


def symbols(expression: object) -> Iterator[Symbol]:
    return (leaf for leaf in leaves(expression) if isinstance(leaf, Symbol))


MESH_DEVICE = Name("self.mesh_device")
DRAM = Name("ttnn.DRAM_MEMORY_CONFIG")


def dtype_name(dtype: DType) -> Name:
    return Name(f"ttnn.{dtype}")


def layout_name(layout: Layout) -> Name:
    return Name(f"ttnn.{layout.upper()}_LAYOUT")
