"""Gives a module's parts their `CASES`, so that a program can call them one by one.

A class serves parts of many sizes, so those are in a file beside the mesh's.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

from . import members
from .cases import Case, Planned


class PartCases(NamedTuple):
    cases: tuple[Case, ...]
    parts: Mapping[str, "PartCases"] = {}  # by their attributes, such as `resnets.0`


def describe_parts(owner: type[Planned], name: str, child: Any) -> None:
    """`child` is the attribute `name` of a module, and may be a list."""
    parts = _parts_of(cast(type, owner))
    items = {f"{name}.{index}": item for index, item in members.children(child).items()}
    _describe(owner, items if isinstance(child, members.Numbered) else {name: child}, parts)


def _describe(owner: type[Planned], children: Mapping[str, Any], parts: Mapping[str, PartCases]) -> None:
    for name, child in children.items():
        if name in parts and isinstance(child, Planned) and not child.CASES:
            vars(child).update(CASES=parts[name].cases, MESH=owner.MESH)
            _describe(owner, members.generated_children(child), parts[name].parts)


@cache
def _parts_of(owner: type) -> Mapping[str, PartCases]:
    """A copy of a mesh's file under another name has no such file."""
    generated = [base for base in owner.__mro__ if vars(base).get("CASES")]
    package, _, mesh = generated[-1].__module__.rpartition(".") if generated else ("", "", "")
    if not package or not find_spec(path := f"{package}._{mesh}_parts"):
        return {}
    parts: Mapping[str, PartCases] = import_module(path).MODULES.get(generated[-1].__name__, {})
    return parts
