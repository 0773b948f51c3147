"""Reading plain data as a record's annotations describe it.

This is where every field of every kind gets the same manners: choices in any case, quoted numbers, `2x4`, no `true`
for a number, and one message per mistake, where a union would give one per branch. pydantic then checks ranges, runs
the records' own validators and builds them.
"""

import functools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from shardwright.errors import FieldPath
from shardwright.manifest import messages
from shardwright.manifest.scalars import fold, nearest, read_scalar, show

INVALID: Any = object()  # stands for a value whose fault has been recorded

PRODUCT = re.compile(r"[1-9][0-9]{0,11}(?: ?[xX\u00d7] ?[1-9][0-9]{0,11}){1,7}")


@dataclass(frozen=True)
class Fault:
    path: FieldPath
    message: str
    at_key: bool = False
    whole_record: bool = False  # it comes from the fields taken together, so adding a field might mend it


class Conformer:
    """Each method returns the value in its field's type, or records faults and returns `INVALID`."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []

    def value(self, annotation: Any, value: Any, path: FieldPath) -> Any:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:], value, path)
        if origin in (Union, UnionType):
            return self._union(annotation, value, path)
        if annotation is Any:
            return value
        value = _split_product(annotation, value)
        if _form_of_value(value) not in _forms(annotation):
            return self._mismatch(annotation, value, path)
        if origin in (tuple, list):
            return self._items(annotation, value, path)
        if origin is dict:
            return self._entries(arguments[0], arguments[1], value, path)
        if _is_record(annotation):
            return self._record(annotation, value, path)
        scalar = _scalar(annotation, value)
        return self._mismatch(annotation, value, path) if scalar is INVALID else scalar

    def fields(
        self, record: type[BaseModel], entries: dict[str, Any], path: FieldPath, skip: Collection[str] = ()
    ) -> dict[str, Any]:
        """The given fields, and `INVALID` for each required one that is missing. Those in `skip` stay as they are."""
        known = _fields_of(record)
        fields = {}
        misspelt = set()
        for key, value in entries.items():
            if key not in known:
                guess = nearest(key, [name for name in known if name not in entries])
                misspelt.add(guess)
                self.faults.append(Fault((*path, key), messages.unknown_field(key, guess, known), at_key=True))
            elif key in skip:
                fields[key] = value
            else:
                fields[key] = self._annotated(known[key].annotation, known[key].metadata, value, (*path, key))
        for name, field in known.items():
            if field.is_required() and name not in entries:
                fields[name] = INVALID
                if name not in misspelt:
                    self.faults.append(Fault(path, messages.missing_field(name, field, path), whole_record=True))
        return fields

    def key(self, annotation: Any, key: str, path: FieldPath) -> Any:
        inner = Conformer()
        result = inner.value(annotation, key, path)
        self.faults += [Fault((*path, key), fault.message, at_key=True) for fault in inner.faults]
        return result

    def _fail(self, path: FieldPath, message: str) -> Any:
        self.faults.append(Fault(path, message))
        return INVALID

    def _mismatch(self, annotation: Any, value: Any, path: FieldPath) -> Any:
        return self._fail(path, messages.mismatch(list(branches(annotation)), value, path))

    def _annotated(self, annotation: Any, metadata: Sequence[Any], value: Any, path: FieldPath) -> Any:
        metadata = [part for item in metadata for part in (item.metadata if isinstance(item, FieldInfo) else [item])]
        written = value = _split_product(annotation, value)
        if isinstance(value, str) and (choice := _choice(annotation, value)) is not INVALID:
            written = value = choice
        try:
            for item in reversed(metadata):
                if isinstance(item, BeforeValidator):
                    value = item.func(value)  # type: ignore[call-arg]
        except ValueError as error:
            return self._fail(path, messages.sentence(str(error)))
        first_fault = len(self.faults)
        result = self.value(annotation, value, path)
        if value is not written:
            self._blame_as_written(first_fault, value, written, path)
        checks = tuple(item for item in metadata if not isinstance(item, BeforeValidator))
        if checks and result is not INVALID and result is not None:
            try:
                _checker(checks).validate_python(result)
            except ValidationError as error:
                return self._fail(path, messages.refused(error.errors()[0], path))
        return result

    def _blame_as_written(self, first_fault: int, expanded: Any, written: Any, path: FieldPath) -> None:
        """A short form such as `padding: [1, 2]` was expanded, so its faults point at items that nobody wrote."""
        if not isinstance(written, list):
            return
        for index, fault in enumerate(self.faults[first_fault:], first_fault):
            culprit = expanded
            for step in fault.path[len(path) :]:
                culprit = culprit[step] if isinstance(culprit, list | tuple) and isinstance(step, int) else None
            place = [position for position, item in enumerate(written) if item is culprit]
            if culprit is not None:
                self.faults[index] = Fault((*path, *place[:1]), fault.message)

    def _union(self, annotation: Any, value: Any, path: FieldPath) -> Any:
        options = get_args(annotation)
        if NoneType in options and isinstance(value, str) and fold(value) == "none":
            return choice if (choice := _choice(annotation, value)) is not INVALID else None
        value = _split_product(annotation, value)
        fitting = [option for option in options if _form_of_value(value) in _forms(option)]
        if len(fitting) > 1 and all(_is_record(option) and "kind" in option.model_fields for option in fitting):
            return self._layer(fitting, value, path)
        attempts = []
        for option in fitting:
            attempt = Conformer()
            result = attempt.value(option, value, path)
            if not attempt.faults:
                return result
            attempts.append((option, attempt.faults))
        for option, faults in attempts:
            if _form_of_value(value) != "scalar" or get_origin(option) is Annotated:
                self.faults += faults
                return INVALID
        return self._mismatch(annotation, value, path)

    def _layer(self, records: list[type[BaseModel]], entries: dict[str, Any], path: FieldPath) -> Any:
        by_kind = {kind: record for record in records for kind in get_args(record.model_fields["kind"].annotation)}
        if "kind" not in entries:
            self.faults.append(Fault(path, messages.missing_kind(by_kind, entries, path), whole_record=True))
            return INVALID
        kind = self.value(Literal[tuple(by_kind)], entries["kind"], (*path, "kind"))
        return INVALID if kind is INVALID else self._record(by_kind[kind], entries, path)

    def _record(self, record: type[BaseModel], entries: dict[str, Any], path: FieldPath) -> Any:
        fields = self.fields(record, entries, path)
        if any(value is INVALID for value in fields.values()):
            return INVALID
        try:
            return record.model_validate(fields)
        except ValidationError as error:
            for detail in error.errors():
                where = (*path, *detail["loc"][:1])
                self.faults.append(Fault(where, messages.refused(detail, where), whole_record=True))
            return INVALID

    def _items(self, annotation: Any, items: Sequence[Any], path: FieldPath) -> Any:
        types = get_args(annotation)
        if get_origin(annotation) is list or types[-1] is Ellipsis:
            types = types[:1] * len(items)
        elif len(types) != len(items):
            return self._mismatch(annotation, items, path)
        results = tuple(self.value(types[index], item, (*path, index)) for index, item in enumerate(items))
        return INVALID if any(result is INVALID for result in results) else results

    def _entries(self, key_type: Any, value_type: Any, entries: dict[str, Any], path: FieldPath) -> Any:
        first_fault = len(self.faults)
        results = {}
        for written, value in entries.items():
            key = self.key(key_type, written, path)
            if key is not INVALID and key in results:
                self.faults.append(Fault((*path, written), f"{show(key)} is repeated. Keep one of them.", at_key=True))
            results[key] = self.value(value_type, value, (*path, written))
        return results if len(self.faults) == first_fault else INVALID


def branches(annotation: Any) -> Iterator[Any]:
    """The bare types that an annotation allows."""
    if get_origin(annotation) is Annotated:
        yield from branches(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for option in get_args(annotation):
            yield from branches(option)
    else:
        yield annotation


def _is_record(annotation: Any) -> bool:
    return get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)


@functools.cache
def _fields_of(record: type[BaseModel]) -> dict[str, FieldInfo]:
    record.model_rebuild()  # resolves forward references
    return record.model_fields


@functools.cache
def _checker(constraints: tuple[Any, ...]) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[(Any, *constraints)])


def _form_of_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "list"
    return "mapping" if isinstance(value, dict) else "nothing" if value is None else "scalar"


def _forms(annotation: Any) -> set[str]:
    """The forms of value that are worth trying against an annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        has_short_form = any(isinstance(item, BeforeValidator) for item in arguments[1:])
        return _forms(arguments[0]) | ({"scalar", "list"} if has_short_form else set())
    if origin in (Union, UnionType):
        return set().union(*map(_forms, arguments))
    if origin in (tuple, list):
        return {"list"}
    if origin is dict or _is_record(annotation):
        return {"mapping"}
    return {"nothing"} if annotation is NoneType else {"scalar"}


def _split_product(annotation: Any, value: Any) -> Any:
    """`2x4` as `[2, 4]`, where a list is expected."""
    if isinstance(value, str) and PRODUCT.fullmatch(value.strip()) and "list" in _forms(annotation):
        return [int(number) for number in re.findall("[0-9]+", value)]
    return value


def _choice(annotation: Any, word: str) -> Any:
    for branch in branches(annotation):
        for choice in get_args(branch) if get_origin(branch) is Literal else ():
            if isinstance(choice, str) and fold(choice) == fold(word):
                return choice
    return INVALID


def _scalar(annotation: Any, value: Any) -> Any:
    if annotation is NoneType:
        return None
    if annotation is str:  # `nn.Sequential` names its layers by number
        return str(value) if type(value) in (str, int) else INVALID
    if get_origin(annotation) is Literal:
        if isinstance(value, str) and (choice := _choice(annotation, value)) is not INVALID:
            return choice
        others = [choice for choice in get_args(annotation) if not isinstance(choice, str)]
        return next((choice for choice in others if _scalar(type(choice), value) == choice), INVALID)
    if isinstance(value, str):
        value = read_scalar(value.strip())
    if annotation is bool:
        return value if isinstance(value, bool) else INVALID
    if type(value) not in (int, float) or not math.isfinite(value):
        return INVALID
    if annotation is int:
        return int(value) if isinstance(value, int) or (value.is_integer() and abs(value) < 2**53) else INVALID
    if annotation is float:
        return float(value)
    raise TypeError(f"a manifest field cannot be of type {annotation!r}")
