"""Writes expressions that differ only in their literals as one, which reads those literals from a config."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from keyword import iskeyword
from typing import Any, TypeGuard

from shardwright.emit.views import Maker
from shardwright.target.expressions import (
    Attribute,
    Call,
    DictOf,
    Expression,
    Index,
    ListOf,
    Name,
    Symbol,
    Unpack,
)

Column = Mapping[Maker, Any]  # what each layer has in one place. A layer whose code lacks that place is left out


@dataclass(frozen=True)
class Field(Symbol):
    """An attribute of the config."""

    name: str


def is_ttnn_config(value: object) -> TypeGuard[Call]:
    """One that needs no device, and so can be built as the file is imported."""
    if not (isinstance(value, Call) and isinstance(value.function, Name)):
        return False
    return bool(re.fullmatch(r"ttnn\.[A-Z]\w*", value.function.path)) and is_literal((value.arguments, value.keywords))


def is_literal(value: object) -> bool:
    match value:
        case None | bool() | int() | float() | str() | Maker():
            return True
        case Name(path):
            return path.startswith("ttnn.")
        case tuple(items) | ListOf(items):
            return all(map(is_literal, items))
    return is_ttnn_config(value)


def outline(value: Any) -> Hashable:
    """Expressions can be merged if their outlines are equal. A call's literal keywords may even be absent."""
    match value:
        case _ if is_literal(value):
            return "literal"
        case Call(function, arguments, keywords):
            # A name in these places says what is done, and not to how much.
            parts = tuple(part if isinstance(part, Name) else outline(part) for part in (function, *arguments))
            is_optional = function != Name("Parameter")
            kept = (entry for entry in keywords if not (is_optional and is_literal(entry[1])))
            return Call, parts, tuple((key, outline(item)) for key, item in kept)
        case DictOf(entries):
            return DictOf, tuple((key, outline(item)) for key, item in entries)
        case tuple():
            return tuple, *map(outline, value)
        case ListOf(items):
            return ListOf, outline(items)
        case Attribute(owner, name):
            return Attribute, outline(owner), name
        case Index(owner, key):
            return Index, outline(owner), key
        case Unpack(mapping):
            return Unpack, outline(mapping)
    return repr(value)


class Merger:
    """Merges columns of expressions, and collects in `fields` the literals in which they differ."""

    def __init__(self, earlier: "Merger | None" = None) -> None:
        """Shapes are written in terms of the sizes that an `earlier` pass over the same code found names for."""
        self.fields: dict[str, dict[Maker, Expression]] = {}
        self._sizes: dict[str, Column] = {}
        self._keywords: set[str] = set()
        if earlier:
            named = {name: column for name, column in earlier.fields.items() if name in earlier._keywords}
            self._sizes = {name: its for name, its in named.items() if all(type(v) is int for v in its.values())}
            self.fields = {name: dict(column) for name, column in self._sizes.items()}

    def merge(self, column: Column, name: str, owner: str = "") -> Expression:
        """`name` is for the field, if one is needed, and `owner` goes before it if it is taken."""
        first = next(iter(column.values()))
        if is_same(column):
            return first  # type: ignore[no-any-return]
        if is_literal(first):
            return self._of_sizes(column) or self._field(column, name, owner)
        match first:
            case Call():
                return self._call(column, name)
            case DictOf(entries):
                return DictOf(
                    tuple(
                        (key, self._keyword({at: its.entries[index][1] for at, its in column.items()}, str(key), name))
                        for index, (key, _) in enumerate(entries)
                    )
                )
            case tuple():
                return tuple(self.merge(_item(column, index), name, owner) for index in range(len(first)))
        parts = {part: {at: getattr(its, part) for at, its in column.items()} for part in vars(first)}
        return replace(first, **{part: self.merge(its, name, owner) for part, its in parts.items()})  # type: ignore[no-any-return]

    def _call(self, column: Column, name: str) -> Call:
        first: Call = next(iter(column.values()))
        function = self.merge({at: its.function for at, its in column.items()}, name)
        given = {at: its.arguments for at, its in column.items()}
        columns = (_item(given, index) for index in range(len(first.arguments)))
        arguments = [self._size(its) or self.merge(its, name) for its in columns]
        keywords = {at: dict(its.keywords) for at, its in column.items()}
        common = [key for key, _ in first.keywords if all(key in its for its in keywords.values())]
        merged = tuple((key, self._keyword(_item(keywords, key), key, name)) for key in common)
        options = {
            at: DictOf(tuple(item for item in its.items() if item[0] not in common)) for at, its in keywords.items()
        }
        if any(its.entries for its in options.values()):
            arguments.append(Unpack(self._field(options, "options", name)))
        return Call(function, tuple(arguments), merged)

    def _keyword(self, column: Column, key: str, owner: str) -> Expression:
        if key == "total_shape":
            return self.merge(column, owner)
        merged = self.merge(column, re.sub(r"\W", "_", key), owner)
        if isinstance(merged, Field):
            self._keywords.add(merged.name)
        return merged

    def _size(self, column: Column) -> Field | None:
        """The named size that these differing numbers are, if they could be no other."""
        if any(type(value) is not int for value in column.values()) or is_same(column):
            return None
        names = [name for name, known in self._sizes.items() if column.items() <= known.items()]
        return Field(names[0]) if len(names) == 1 else None

    def _of_sizes(self, column: Column) -> Expression:
        """A shape, if each dim in which it differs is one of the named sizes, and could be no other."""
        if not all(map(_is_shape, column.values())) or len({len(shape) for shape in column.values()}) > 1:
            return None
        dims: list[Expression] = []
        for index, size in enumerate(next(iter(column.values()))):
            sizes = _item(column, index)
            if (dim := size if is_same(sizes) else self._size(sizes)) is None:
                return None
            dims.append(dim)
        return tuple(dims)

    def _field(self, column: Column, name: str, owner: str) -> Field:
        """Numbers that happen to be equal keep their own names. Equal shapes and options are the same thing."""
        values = list(column.values())
        if all(_is_shape(value) or isinstance(value, DictOf) for value in values):
            for known, its in self.fields.items():
                if all(at in its and repr(its[at]) == repr(value) for at, value in column.items()):
                    return Field(known)
        if all(map(_is_shape, values)) and not name.endswith(("shape", "size", "stride", "padding", "dilation")):
            name += "_shape"
        if not name.isidentifier() or iskeyword(name):  # a key of a dict
            name = f"{owner}_{name}"

        def is_free(candidate: str) -> bool:
            its = self.fields.get(candidate, {})
            return all(repr(its.get(at, value)) == repr(value) for at, value in column.items())

        numbered = (f"{name}_{number}" for number in count(2))
        name = next(filter(is_free, chain([name, f"{owner}_{name}"] if owner else [name], numbered)))
        self.fields.setdefault(name, {}).update(column)
        return Field(name)


def is_same(column: Column) -> bool:
    return len(column) == 1 or len(set(map(repr, column.values()))) == 1


def _item(column: Column, key: int | str) -> Column:
    return {at: its[key] for at, its in column.items()}


def _is_shape(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(type(size) is int for size in value)
