"""Lays out the table's rows with their lines filled. black would give each literal a line of its own."""

from collections.abc import Iterator

from shardwright.emit.literal import INDENT, LINE_LENGTH, literal
from shardwright.target.expressions import Call, DictOf, Expression, ListOf, Name


def table_row(value: Expression, name: Name) -> str:
    return "\n".join(_lines(f"{literal(name)} = ", value, "", ""))


def _lines(before: str, value: Expression, after: str, indent: str) -> Iterator[str]:
    whole = f"{indent}{before}{literal(value)}{after}"
    opening, items, closing = _parts(value)
    if len(whole) <= LINE_LENGTH or not items:
        yield whole
        return
    yield indent + before + opening
    inner = indent + " " * INDENT
    filled = ""
    last = ("," if isinstance(value, tuple) and len(value) == 1 else "") + closing + after
    for number, (label, item) in enumerate(items, 1):
        end = last if number == len(items) else ","
        text = f"{label}{literal(item)}{end}"
        if filled and len(f"{filled} {text}") <= LINE_LENGTH:
            filled += f" {text}"
            continue
        if filled:
            yield filled
        *full, filled = _lines(label, item, end, inner)
        yield from full
    yield filled


def _parts(value: Expression) -> tuple[str, list[tuple[str, Expression]], str]:
    match value:
        case Call(function, arguments, keywords):
            items = [*(("", item) for item in arguments), *((f"{Name(key).path}=", item) for key, item in keywords)]
            return f"{literal(function)}(", items, ")"
        case DictOf(entries):
            return "{", [(f"{literal(key)}: ", item) for key, item in entries], "}"
        case ListOf(entries):
            return "[", [("", item) for item in entries], "]"
        case tuple():
            return "(", [("", item) for item in value], ")"
    return "", [], ""
