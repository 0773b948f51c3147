"""Names the arguments of a call, from the signatures that ttnn's bindings publish."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ttnn

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    keyword_only: bool
    needs_tensor: bool = False


@dataclass(frozen=True)
class Arguments:
    """Every parameter of the overload that was called, in order, with ttnn's default where none was given."""

    values: dict[str, Any]
    given: frozenset[str]
    changed: frozenset[str]  # given, and not as the default


def bind(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments | None:
    """None if no overload takes these arguments."""
    for overload in overloads(function):
        positional = [parameter.name for parameter in overload if not parameter.keyword_only]
        given = dict(zip(positional, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs) or not given.keys() <= {parameter.name for parameter in overload}:
            continue
        values = {parameter.name: given.get(parameter.name, parameter.default) for parameter in overload}
        if all(_accepts(parameter, values[parameter.name]) for parameter in overload):
            changed = (p.name for p in overload if p.name in given and not _is_default(given[p.name], p.default))
            return Arguments(values, frozenset(given), frozenset(changed))
    return None


@cache
def overloads(function: Callable[..., Any]) -> tuple[tuple[Parameter, ...], ...]:
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters.values()
        return (tuple(Parameter(p.name, p.default, p.kind is p.KEYWORD_ONLY) for p in parameters),)
    if hasattr(function, "__nb_signature__"):
        return tuple(_parse(text, defaults) for text, _, defaults in function.__nb_signature__)
    # An op is an object whose class has the bindings, so its first parameter is itself.
    return tuple(overload[1:] for overload in overloads(type(function).__call__))


def _parse(text: str, defaults: Sequence[Any] | None) -> tuple[Parameter, ...]:
    """`text` is like `def f(x: Tensor, *, dim: int = \\0) -> Tensor`, where the number indexes `defaults`."""
    listing = re.sub(r'"[^"]*"', "", text[text.index("(") + 1 : text.rindex(") ->")])
    while "[" in listing:  # commas inside a type do not part parameters
        listing = re.sub(r"\[[^\[\]]*\]", "", listing)
    parameters, keyword_only = [], False
    for part in listing.split(", "):
        keyword_only |= part.lstrip("\\") == "*"
        if found := re.fullmatch(r"(\w+)(?:: (.*?))?( = None| = \\=?(\d+))?", part):
            name, annotation, optional, index = found.groups()
            default = defaults[int(index)] if index and defaults else None if optional else REQUIRED
            parameters.append(Parameter(name, default, keyword_only, annotation == "ttnn._ttnn.tensor.Tensor"))
    return tuple(parameters)


def _accepts(parameter: Parameter, value: Any) -> bool:
    return value is not REQUIRED and (isinstance(value, ttnn.Tensor) or not parameter.needs_tensor)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, bool | int | float | str | list) and value == default)
