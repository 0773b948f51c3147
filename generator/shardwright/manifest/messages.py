"""The wording of errors about a manifest's fields."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shardwright.errors import FieldPath
from shardwright.manifest.scalars import did_you_mean, either, nearest, show
from shardwright.manifest.spellings import Schema, branches

_TYPE_NAMES = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "a name"}
_BOUNDS = {
    "greater_than_equal": "at least {ge}",
    "greater_than": "above {gt:g}",
    "less_than_equal": "at most {le}",
    "less_than": "below {lt:g}",
    "multiple_of": "a multiple of {multiple_of}",
}
# Arguments of torch's layers that a manifest gives as part of `input`.
_PART_OF_INPUT = ("in_channels", "in_features", "num_channels", "normalized_shape", "hidden_size", "batch_size")
_NUMBER_ADVICE = (
    (r"[-+]?0[0-9_]+", " Drop the leading zero, which some readers take for octal."),
    (r"[-+]?0[xXoObB]\w+", " Write it in decimal."),
    (r"[0-9]+(:[0-9]+)+", " Write one number, or a list in square brackets."),
    (r"[0-9]+([,. '][0-9]+)+", " Write a number with no separator but a decimal point, and a list in square brackets."),
    (r"\(.*|.*\)", " Write lists in square brackets."),
    (r"[0-9.]+ ?[kKmMgG]i?[bB]?", " Write it out in full, without a unit."),
)


def sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def subject(path: FieldPath) -> str:
    """The innermost named thing on a path."""
    return next((show(step) for step in reversed(path) if isinstance(step, str)), "the manifest")


def unknown_field(key: str, guess: str | None, known: Collection[str]) -> str:
    if key in _PART_OF_INPUT and "input" in known:
        return f"unknown field {show(key)}. Remove it: that size is read from `input`."
    if ":" in key:
        return f"unknown field {show(key)}. Put a space after the colon."
    advice = f"Did you mean `{guess}`?" if guess else f"The fields here are {', '.join(sorted(known))}."
    return f"unknown field {show(key)}. {advice}"


def missing_field(name: str, field: FieldInfo, path: FieldPath) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    advice = f" Set it to {either(choices)}." if choices else f" {field.description}" if field.description else ""
    return f"{subject(path)} needs `{name}`.{advice}"


def missing_kind(kinds: Collection[str], entries: Collection[str], path: FieldPath) -> str:
    written = "type" if "type" in entries else nearest("kind", entries)
    return f"{subject(path)} needs `kind`{f', not {show(written)}' if written else ''}. Set it to {either(kinds)}."


def _mismatch(schema: Schema, value: Any, path: FieldPath) -> str:
    """`value` is of none of the schema's types."""
    options = list(branches(schema))
    types = {option["type"] for option in options}
    expected = dict.fromkeys(name for option in options for name in _names(option))
    if path[-1:] == ("forward",):
        return f"`forward` takes text, not {show(value)}. Write `forward: |`, and its lines below that."
    is_item = bool(path) and isinstance(path[-1], int)
    message = f"{subject(path)} takes {either(expected)}{' here' if is_item else ''}, not {show(value)}."
    if not isinstance(value, str):
        return message
    words = [str(word) for option in options for word in option.get("expected", ())]
    if "bool" in types:
        meant = {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(value.lower(), value)
        return message + did_you_mean(meant, ["true", "false", *words])
    if types & {"int", "float", "tuple"}:
        for pattern, advice in _NUMBER_ADVICE:
            if re.fullmatch(pattern, value[:80]):
                return message + advice
    return message + did_you_mean(value, words)


def _names(option: Schema) -> list[str]:
    if option["type"] == "literal":
        return [str(choice).lower() for choice in option["expected"]]
    if option["type"] == "tuple":
        return ["a list" if "variadic_item_index" in option else f"a list of {len(option['items_schema'])}"]
    return [_TYPE_NAMES.get(option["type"], "a mapping (`name: value`)")]


def refused(detail: Mapping[str, Any], path: FieldPath) -> str:
    """One of pydantic's errors, in our words."""
    context = detail.get("ctx", {})
    if detail["type"] == "mismatch":
        return _mismatch(detail["schema"], detail["written"], path)
    if detail["type"] == "value_error":
        return sentence(str(context["error"]))
    if detail["type"] in _BOUNDS:
        return f"{subject(path)} must be {_BOUNDS[detail['type']].format(**context)}, not {show(detail['input'])}."
    if detail["type"] == "too_short":
        least = context["min_length"]
        return f"{subject(path)} {'cannot be empty' if least == 1 else f'needs at least {least} entries'}."
    if detail["type"] == "too_long":
        return f"{subject(path)} has {len(detail['input'])} entries; the limit is {context['max_length']}."
    return sentence(f"{subject(path)}: {detail['msg']}")
