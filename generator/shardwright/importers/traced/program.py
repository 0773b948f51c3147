"""The model as one flat list of the manifest's layers and functions."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from shardwright.graph.types import TensorType
from shardwright.importers.known import Unsupported
from shardwright.importers.traced.nodes import Scope, Site, is_within
from shardwright.importers.traced.result_types import ResultTypes, layer_spec, without_defaults
from shardwright.importers.traced.sources import Source, layer_path
from shardwright.importers.traced.views import View
from shardwright.manifest.functions import FUNCTIONS, OPERATORS

SYMBOLS = {name: symbol for symbol, name in OPERATORS.items()}

# `stored` and `literal` are tensors whose dims are not settled yet. They become a `parameter` and a `constant`.
Sort = Literal["input", "stored", "literal", "parameter", "constant", "function", "layer", "block", "refused"]


class Refusal(NamedTuple):
    site: Site
    op: str
    cause: str


@dataclass(eq=False)
class Value:
    op: "Op"
    type: TensorType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def names(self) -> tuple[str, ...]:
        return self.type.names

    def made_by(self, *names: str) -> "Op | None":
        """Its op, if that is one of these functions or kinds."""
        name = self.op.name if self.op.sort == "function" else self.op.fields.get("kind")
        return self.op if name in names else None


@dataclass(eq=False)
class Op:
    sort: Sort
    name: str  # of a function or an input; else its path in the model
    site: Site
    arguments: dict[str, Any] = field(default_factory=dict)  # values, lists of them, and options
    fields: dict[str, Any] = field(default_factory=dict)  # as the manifest has them
    sources: Mapping[str, Source] = field(default_factory=dict)  # of a layer's weights, by the part that has them
    results: tuple[Value, ...] = ()
    refusal: Refusal | None = None
    content: Any = None  # a literal's tensor, or a block's graph

    def __getitem__(self, argument: str) -> Any:
        return self.arguments.get(argument)

    @property
    def operands(self) -> list[Value]:
        items = (item for its in self.arguments.values() for item in (its if isinstance(its, list) else [its]))
        return [item for item in items if isinstance(item, Value)]

    @property
    def members(self) -> Scope:
        return self.site.members

    def text(self, callee: str, written: Callable[[Value], str]) -> str:
        """As a call in a `forward`. Operators are left to the caller, who knows where brackets are needed."""

        def shown(its: Any) -> str:
            if isinstance(its, list | tuple):
                return f"[{', '.join(map(shown, its))}]"
            return written(its) if isinstance(its, Value) else its if isinstance(its, str) else number_text(its)

        if self.sort == "function" and self.name in SYMBOLS:
            return f" {SYMBOLS[self.name]} ".join(map(shown, self.arguments.values()))
        if self.sort == "function":
            positional = [name for name, its in FUNCTIONS[self.name].items() if its.is_required or name == "width"]
        else:
            positional = [*self.arguments] if self.sort == "block" else ["x", "prompt", "context"]
        parts = (shown(its) if name in positional else f"{name}={shown(its)}" for name, its in self.arguments.items())
        return f"{callee}({', '.join(parts)})"


def number_text(number: float) -> str:
    if not math.isfinite(number) or abs(number) > 3e38:
        raise Unsupported(f"a `forward` cannot have the number {number}.")
    return str(int(number)) if number == int(number) and abs(number) < 1e15 else repr(number)


class Program:
    """Builds ops. The planner's own rules give the type of each result, or refuse the op."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.site = Site()
        self.images: dict[tuple[Scope, tuple[int, ...]], Value] = {}  # the last of each size that became tokens
        self.parameters: dict[str, tuple[View, Value]] = {}  # each with the dims that it is loaded in
        self._types = ResultTypes()
        self._calls: dict[object, tuple[Value, ...]] = {}

    @property
    def members(self) -> Scope:
        return self.site.members

    @contextmanager
    def at(self, site: Site | None) -> Iterator[None]:
        before, self.site = self.site, site or self.site
        try:
            yield
        finally:
            self.site = before

    def add(self, op: Op, *types: TensorType) -> tuple[Value, ...]:
        op.results = tuple(Value(op, its) for its in types)
        self.ops.append(op)
        return op.results

    def call(self, function: str, /, **arguments: Any) -> Value:
        return self.calls(function, **arguments)[0]

    def calls(self, function: str, /, **arguments: Any) -> tuple[Value, ...]:
        """Equal calls in one block are made once."""
        if function not in SYMBOLS:
            if function not in FUNCTIONS:
                raise Unsupported("a manifest has no such function.")
            parameters = FUNCTIONS[function]
            arguments = {
                name: arguments[name]
                for name, its in parameters.items()
                if name in arguments and (its.is_required or arguments[name] != its.default)
            }
        op = Op("function", function, self.site, arguments)
        if (key := (op.members, op.text(function, lambda value: str(id(value))))) not in self._calls:
            self._calls[key] = self.add(op, *self.result_types(op, arguments.get("chunks", 1)))
        return self._calls[key]

    def layer(
        self, fields: Mapping[str, Any], sources: Mapping[str, Source] | str, *inputs: Value, **named: Value
    ) -> tuple[Value, ...]:
        """A layer without weights gives its path in place of `sources`."""
        signature = layer_spec(fields).signature
        if len(inputs) > len(signature.inputs):
            raise Unsupported(f"its layer takes {', '.join(signature.inputs)}, and is given {len(inputs)} tensors.")
        path, sources = (sources, {}) if isinstance(sources, str) else (layer_path(sources), sources)
        arguments = dict(zip(signature.inputs, inputs, strict=False)) | named
        op = Op("layer", path, self.site_for(path), arguments, without_defaults(fields), sources)
        return self.add(op, *self.result_types(op, len(signature.results)))

    def site_for(self, path: str) -> Site:
        """A block can hold only weights that are named under it."""
        return self.site._replace(scope=tuple(takewhile(lambda call: is_within(path, call.path), self.site.scope)))

    def result_types(self, op: Op, count: int) -> Sequence[TensorType]:
        names = {value: f"operand{index}" for index, value in enumerate(dict.fromkeys(op.operands))}
        text = op.text("layer" if op.sort == "layer" else op.name, names.__getitem__)
        return self._types.of(text, op.fields, {name: value.type for value, name in names.items()}, count)


def needed(ops: Sequence[Op], results: Sequence[Value]) -> list[Op]:
    """Those of `ops` that the results depend on."""
    live = {value.op for value in results}
    for op in reversed(ops):
        if op in live:
            live.update(value.op for value in op.operands)
    return [op for op in ops if op in live]
