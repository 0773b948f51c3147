"""What a generated class says of its checkpoint, and the hash of all that saved weights depend on."""

import hashlib
from collections.abc import Mapping
from dataclasses import MISSING, fields

from shardwright.emit.literal import literal, resolved
from shardwright.emit.members import Members
from shardwright.passes.plan import Specialisation
from shardwright.steps.records import CheckpointTensor, Constant, Parameter
from shardwright.target.expressions import Expression, Index, Name, Symbol, call, dict_of
from shardwright.target.placement import Shape
from shardwright_templates.package._checkpoint import Checkpoint, Stored


def declaration(checkpoint: Checkpoint) -> Expression:
    return _record(checkpoint) if checkpoint != Checkpoint() else None


def layout_hash(layer: Specialisation, members: Members, mesh_shape: Shape, children: Mapping[str, str]) -> str:
    """Of each parameter's conversion and form, and the mesh that it is cut for. A second part covers any `keys`.

    Caches on disk hold the first part, so its text must stay as it is: see the runtime's `format1.py`.
    """

    def meaning(symbol: Symbol) -> Expression:
        if isinstance(symbol, CheckpointTensor):
            return Index(Name("taken"), symbol.key)
        return symbol.value if isinstance(symbol, Constant) else members.meaning(symbol)

    parameters = [
        (
            literal(members.meaning(p)),
            literal(resolved(p.value, meaning)),
            p.total_shape,
            p.mesh_axes,
            p.dtype,
            p.layout,
        )
        for p in layer.members
        if isinstance(p, Parameter)
    ]
    forms = _digest((mesh_shape, parameters, [(name, its.partition("-")[0]) for name, its in children.items()]))
    keys = sorted((ours, literal(_value(theirs))) for ours, theirs in layer.cases[0].declared.keys.items())
    inner = [(name, its.partition("-")[2]) for name, its in children.items() if "-" in its]
    return f"{forms}-{_digest((keys, inner))}" if keys or inner else forms


def _digest(described: object) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def _record(record: Checkpoint | Stored) -> Expression:
    """Fields at their defaults are left out."""
    given = {}
    for field in fields(record):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if (value := getattr(record, field.name)) != default:
            given[field.name] = _value(value)
    return call(f"runtime.{type(record).__name__}", **given)


def _value(value: Stored | Mapping[str, Expression] | Expression) -> Expression:
    if isinstance(value, Stored):
        return _record(value)
    return dict_of({key: _value(item) for key, item in value.items()}) if isinstance(value, Mapping) else value
