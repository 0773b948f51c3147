"""The spellings that every field takes: choices in any case, quoted numbers and `2x4`.

Types are pydantic's core schemas. A value that is no such spelling is left for pydantic to judge.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwright.manifest.scalars import fold, read_scalar

Schema = Mapping[str, Any]

PRODUCT = re.compile(r"[1-9][0-9]{0,11}(?: ?[xX\u00d7] ?[1-9][0-9]{0,11}){1,7}")


def branches(schema: Schema) -> Iterator[Schema]:
    """The bare types that a schema allows."""
    if schema["type"] == "union":
        for choice in schema["choices"]:
            yield from branches(choice)
    elif "schema" in schema:
        yield from branches(schema["schema"])
    else:
        yield schema


def respelt(schema: Schema, value: Any) -> Any:
    if isinstance(value, str):
        types = list(branches(schema))
        if word := _word(value, [choice for option in types for choice in option.get("expected", ())]):
            return word
        if PRODUCT.fullmatch(value.strip()) and any(option["type"] == "tuple" for option in types):
            return [int(number) for number in re.findall("[0-9]+", value)]
    match schema["type"], value:
        case "nullable", str() if fold(value) == "none":
            return None
        case "str", int() if not isinstance(value, bool):  # `nn.Sequential` names its layers by number
            return str(value)
        case "literal", bool() if not any(choice is value for choice in schema["expected"]):  # or it would pass for 1
            return str(value)
        case "bool", str():
            return read_scalar(value.strip())
        case "int" | "float" | "literal", str() if type(number := read_scalar(value.strip())) in (int, float):
            return respelt(schema, number)
        case "int" | "literal", float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
        case "tagged-union", {"kind": str(kind)}:
            return {**value, "kind": _word(kind, list(schema["choices"])) or kind}
    return value


def _word(written: str, choices: Sequence[Any]) -> str | None:
    return next((choice for choice in choices if isinstance(choice, str) and fold(choice) == fold(written)), None)
