"""Validates with pydantic, accepts the forms of spellings.py, and turns errors into one fault for each mistake."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema

from shardwright.errors import FieldPath
from shardwright.manifest import messages
from shardwright.manifest.scalars import nearest, show
from shardwright.manifest.spellings import Schema, respelt

# One of pydantic's errors, with the innermost `schema` that it passed through and the value `written` for that.
Error = dict[str, Any]

_PARTS = ("schema", "items_schema", "keys_schema", "values_schema", "choices", "fields", "definitions")
_PASSED_THROUGH = ("any", "default", "definitions", "model-field", "model-fields")
_MISMATCHES = ("_type", "literal_error", "finite_number", "int_parsing_size")  # how those errors' names end
_SETTINGS: dict[str, dict[str, Any]] = {
    "int": {"strict": True},
    "bool": {"strict": True},
    "float": {"strict": True, "allow_inf_nan": False},
    "model-fields": {"extra_behavior": "forbid"},
    "tagged-union": {"from_attributes": False},
    "union": {"mode": "left_to_right", "auto_collapse": False},
}


@dataclass(frozen=True)
class Fault:
    path: FieldPath
    message: str
    at_key: bool = False
    whole_record: bool = False  # it comes from the fields taken together, so adding a field might mend it
    meant: str | None = None  # the field that an unknown one is probably a misspelling of


def validate(annotation: Any, value: Any, path: FieldPath = ()) -> tuple[Any, list[Fault]]:
    """The value in its type, or None and everything that is wrong with it. `path` is the value's own."""
    try:
        return _validator(annotation).validate_python(value), []
    except ValidationError as error:
        return None, [_fault(detail, (*path, *detail["loc"])) for detail in _errors(error)]


@functools.cache
def _validator(annotation: Any) -> SchemaValidator:
    return SchemaValidator(_with_spellings(dict(TypeAdapter(annotation).core_schema)))


def _with_spellings(schema: Any) -> Any:
    """A copy of a core schema in which every value passes through `_read`."""
    if isinstance(schema, list):
        return [_with_spellings(item) for item in schema]
    if not isinstance(schema.get("type"), str):
        return {name: _with_spellings(item) for name, item in schema.items()}
    inner = {key: _with_spellings(part) if key in _PARTS else part for key, part in schema.items() if key != "ref"}
    inner.update(_SETTINGS.get(schema["type"], {}))
    if schema["type"] in _PASSED_THROUGH:
        return inner
    if schema["type"] == "union":  # labels that tell the branches' errors apart
        inner["choices"] = [(choice, str(index)) for index, choice in enumerate(inner["choices"])]
    if schema["type"] == "model":  # for a class that is in use, pydantic would take its own validator and not this
        inner = inner["schema"]
    return core_schema.no_info_wrap_validator_function(functools.partial(_read, schema), inner, ref=schema.get("ref"))


class _InvalidError(ValueError):
    """Carries errors up through pydantic."""


def _errors(error: ValidationError) -> Iterator[Error]:
    for detail in error.errors(include_url=False):
        cause = detail.get("ctx", {}).get("error")
        inner: Sequence[Error] = cause.args if isinstance(cause, _InvalidError) else [{**detail, "loc": ()}]
        yield from ({**error, "loc": (*detail["loc"], *error["loc"])} for error in inner)


def _read(schema: Schema, written: Any, handler: Callable[[Any], Any]) -> Any:
    value = respelt(schema, written)
    try:
        result = handler(value)
    except ValidationError as error:
        errors = _one_for_each_mistake(schema, value, list(_errors(error)))
        raise _InvalidError(*({"schema": schema, "written": written, **error} for error in errors)) from None
    if schema["type"] == "dict" and len(result) < len(value):
        keys = {key: respelt(schema["keys_schema"], key) for key in value}
        first = {meant: key for key, meant in reversed(keys.items())}
        repeats = [key for key in keys if first[keys[key]] != key]
        raise _InvalidError(
            *({"type": "repeated", "loc": (key,), "input": keys[key], "schema": schema} for key in repeats)
        )
    if schema["type"] == "model":
        fields, _, given = result
        return schema["cls"].model_construct(given, **fields)
    return result


def _one_for_each_mistake(schema: Schema, value: Any, errors: list[Error]) -> list[Error]:
    """The errors that are worth telling, with places as they are written."""
    mismatch = [{"type": "mismatch", "loc": ()}]
    own = [error for error in errors if "schema" not in error]
    if any(error["type"].endswith(_MISMATCHES) for error in own):
        return mismatch
    match schema["type"]:
        case "tuple" if "variadic_item_index" not in schema and own:  # a list of another length
            return mismatch
        case "tuple":  # pydantic does not count an item that it refused
            return [error for error in errors if error["loc"]] or errors
        case "union":  # those of the first branch that takes a value of this form
            branch = next((e["loc"][0] for e in errors if e["loc"][1:] or e["type"] != "mismatch"), None)
            return [{**error, "loc": error["loc"][1:]} for error in errors if error["loc"][0] == branch] or mismatch
        case "tagged-union" if errors[0]["type"] == "union_tag_invalid":
            kinds = core_schema.literal_schema(list(schema["choices"]))
            return [{"type": "mismatch", "loc": ("kind",), "schema": kinds, "written": value["kind"]}]
        case "tagged-union":
            return [{**error, "loc": error["loc"][1:]} for error in errors]
        case "function-before" if isinstance(value, list | dict) and not own:
            expanded = schema["function"]["function"](value)
            return [{**error, "loc": _as_written(error["loc"], expanded, value)} for error in errors]
        case "model":  # a misspelt field is not also missing
            unused = [name for name in schema["schema"]["fields"] if name not in value]
            meant = {e["loc"]: nearest(e["loc"][0], unused) for e in own if e["type"] == "extra_forbidden"}
            misspelt = {("missing", (name,)) for name in meant.values()}
            return [{"meant": meant.get(e["loc"]), **e} for e in errors if (e["type"], e["loc"]) not in misspelt]
    return errors


def _as_written(loc: FieldPath, expanded: Any, written: Any) -> FieldPath:
    """A short form such as `padding: [1, 2]` was expanded, so `loc` may point at an item that nobody wrote."""
    if expanded is written or not loc or not isinstance(loc[0], int):
        return loc
    item = expanded[loc[0]]
    if item is written:
        return loc[1:]
    return next(((index, *loc[1:]) for index, other in enumerate(written) if other is item), ())


def _fault(error: Error, path: FieldPath) -> Fault:
    match error["type"]:
        case "extra_forbidden":
            message = messages.unknown_field(str(path[-1]), error["meant"], error["schema"]["cls"].model_fields)
            return Fault(path, message, at_key=True, meant=error["meant"])
        case "missing":
            field = error["schema"]["cls"].model_fields[path[-1]]
            return Fault(path[:-1], messages.missing_field(str(path[-1]), field, path[:-1]), whole_record=True)
        case "union_tag_not_found":
            return Fault(
                path, messages.missing_kind(error["schema"]["choices"], error["input"], path), whole_record=True
            )
        case "repeated":
            return Fault(path, f"{show(error['input'])} is repeated. Keep one of them.", at_key=True)
    if path[-2:] == (error["written"], "[key]"):
        return Fault(path[:-1], messages.refused(error, path[:-2]), at_key=True)
    is_of_record = error["type"] == "value_error" and isinstance(error["input"], dict)
    return Fault(path, messages.refused(error, path), whole_record=is_of_record)
