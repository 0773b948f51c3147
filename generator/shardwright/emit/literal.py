"""The filters through which every value reaches a template."""

import math
import textwrap
from collections.abc import Callable
from dataclasses import replace

from shardwright.target.expressions import (
    Attribute,
    Call,
    DictOf,
    Expression,
    Index,
    ListOf,
    Name,
    Slice,
    Symbol,
    Unpack,
)

LINE_LENGTH = 120
INDENT = 4


def literal(value: Expression) -> str:
    """Python source for `value`. Text only ever becomes a string literal."""
    match value:
        case None | bool() | int():
            return repr(value)
        case str():
            return '"' + value.encode("unicode_escape").decode().replace('"', r"\x22") + '"'
        case float():
            return repr(value).replace("e+", "e") if math.isfinite(value) else f'float("{value}")'
        case Name(path):
            return path
        case Attribute(owner, name):
            return f"{literal(owner)}.{Name(name).path}"
        case Index(owner, key):
            return f"{literal(owner)}[{literal(key)}]"
        case Slice(start, stop):
            return ":".join("" if end is None else str(end) for end in (start, stop))
        case ListOf(items):
            return f"[{', '.join(map(literal, items))}]"
        case DictOf(entries):
            return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in entries) + "}"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case Call(function, arguments, keywords):
            parts = [literal(argument) for argument in arguments if not isinstance(argument, Unpack)]
            parts += (f"{Name(name).path}={literal(item)}" for name, item in keywords)
            parts += (f"**{literal(argument.mapping)}" for argument in arguments if isinstance(argument, Unpack))
            return f"{literal(function)}({', '.join(parts)})"
    raise TypeError(f"no source for {value!r}")


def resolved(value: Expression, meaning: Callable[[Symbol], Expression]) -> Expression:
    """`value` with each symbol replaced by its meaning."""
    match value:
        case Symbol():
            return meaning(value)
        case tuple():
            return tuple(resolved(item, meaning) for item in value)
        case Call() | Attribute() | Index() | Unpack() | ListOf() | DictOf():
            return replace(value, **{name: resolved(part, meaning) for name, part in vars(value).items()})  # type: ignore[arg-type]
    return value


def comment_lines(text: str | None, depth: int) -> list[str]:
    return textwrap.wrap(_printable(text or ""), LINE_LENGTH - INDENT * depth - len("# "))


def docstring(text: str, depth: int = 0) -> str:
    """What goes between triple quotes. Paragraphs are kept, and wrapped."""
    indent, width = " " * INDENT * depth, LINE_LENGTH - INDENT * depth - len('""""""')
    paragraphs = (_printable(part).replace("\\", "/").replace('"', "'") for part in text.split("\n\n"))
    lines = "\n\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs)
    return textwrap.indent(lines, indent).lstrip() + (f"\n{indent}" if "\n" in lines else "")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
