"""A run of ops as a graph of the manifest: the names of its layers and tensors, and its `keys`."""

import keyword
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.importers.traced.forward_text import forward_text
from shardwright.importers.traced.nodes import join, relative
from shardwright.importers.traced.program import Op, Value
from shardwright.importers.traced.sources import keys_for
from shardwright.manifest.functions import FUNCTIONS


@dataclass(frozen=True)
class Graph:
    path: str  # of its module
    ops: Sequence[Op]
    inputs: Sequence[Value]
    results: Sequence[Value]


def identifier(text: str, prefix: str = "layer") -> str:
    name = re.sub("[^A-Za-z0-9_]", "_", text).lstrip("_")
    return f"{prefix}_{name}".rstrip("_") if not name[:1].isalpha() or keyword.iskeyword(name) else name


def unused_name(name: str, taken: Container[str]) -> str:
    return next(its for its in _numbered(name) if its not in taken)


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}_{number}" if number > 1 else name for number in range(1, 10**6))


def _dotted(path: str) -> str:
    parts = [part if re.fullmatch("0|[1-9][0-9]*", part) else identifier(part) for part in path.split(".")]
    return join("layer" if parts[0].isdigit() else "", *parts)


def _unused_path(stem: str, taken: Container[str]) -> str:
    """A list's item has a number for its name, and with a suffix that would be no name."""
    return next(name for name in map(_dotted, _numbered(stem)) if name not in taken)


def written(
    graph: Graph, inputs: Sequence[str], results: Sequence[str], *, is_canonical: bool = False
) -> dict[str, Any]:
    """Its fields. Canonical ones have no names from the model's code, so that equal graphs give equal text."""
    sections: dict[str, dict[str, Any]] = {"parameters": {}, "constants": {}, "layers": {}}
    names: dict[Op, str] = {}
    by_identity: dict[str, str] = {}
    keys: dict[str, str] = {}
    functions = {op.name for op in graph.ops} & FUNCTIONS.keys()
    for op in (op for op in graph.ops if op.sort != "function"):
        path = relative(op.name, graph.path)
        fields = _fields(op)
        if (identity := repr((op.sort, path, fields))) not in by_identity:
            section = {"parameter": "parameters", "constant": "constants"}.get(op.sort, "layers")
            stem = "constant" if op.sort == "constant" else _dotted(path) if path else identifier(fields["kind"])
            taken = {*functions, *by_identity.values(), *([*inputs, *results] if section != "layers" else ())}
            stem = "layer" if not path and "repeat" in fields else stem
            stem += f"_{fields['first']}_to_{fields['first'] + fields['repeat'] - 1}" if "first" in fields else ""
            by_identity[identity] = name = _unused_path(stem, taken)
            sections[section][name] = fields
            keys |= _renames(op, name, path)
        names[op] = by_identity[identity]
    for name, fields in sections["parameters"].items():
        if len(fields) == 1 and isinstance(fields["shape"], list):
            sections["parameters"][name] = fields["shape"]
    text = forward_text(
        graph.ops,
        dict(zip(graph.inputs, inputs, strict=True)),
        dict(zip(results, graph.results, strict=True)),
        names,
        is_canonical,
    )
    return {name: its for name, its in {**sections, "keys": keys, "forward": text}.items() if its}


def _fields(op: Op) -> dict[str, Any]:
    keys = keys_for(op.sources, op.name) | op.fields.get("keys", {})
    return {**op.fields, "keys": keys} if keys else dict(op.fields)


def _renames(op: Op, name: str, path: str) -> Mapping[str, str]:
    """The graph's `keys` for a layer whose name is not its path."""
    if name == path or not (tensors := weights_of(op)):
        return {}
    if path:
        return {name: path}
    parts = dict.fromkeys(relative(its, op.name).split(".")[0] for its in tensors)
    return {f"{name}.{part}": part for part in parts}


def weights_of(op: Op) -> list[str]:
    """The checkpoint's names."""
    if op.sort == "block":
        return [name for graph in op.content for inner in graph.ops for name in weights_of(inner)]
    return (
        [op.name] if op.sort == "parameter" else [name for its in op.sources.values() for name in its.tensors.values()]
    )
