"""Reads a planned call as the estimate needs it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from shardwright.steps.context import Mesh
from shardwright.steps.records import Collective, Constant, Parameter, Value
from shardwright.target.costs.calls import OpCall, Tensor
from shardwright.target.costs.cost import Cost
from shardwright.target.costs.helpers import price
from shardwright.target.costs.links import Axis
from shardwright.target.expressions import Attribute, Call, DictOf, Expression, Index, ListOf, Name, Unpack
from shardwright.target.placement import TensorSpec


def cost_of(
    mesh: Mesh, expression: Expression, results: Sequence[TensorSpec], programs: int, collective: Collective | None
) -> Cost:
    if not programs:
        return Cost()
    expression, op = _outermost_call(expression), op_name(expression)
    keywords = _keywords(expression)
    positional = enumerate(item for argument in expression.arguments for item in _items(argument))
    arguments: list[tuple[int | str, Expression]] = [*positional, *keywords.items()]
    tensors = {key: tensor for key, value in arguments if (tensor := _tensor(mesh, value))}
    axis = Axis(mesh.shape[collective.axes[0]], collective.topology, collective.links) if collective else None
    received = collective.received_bytes if collective else 0
    made = tuple(map(_held, results))
    return price(OpCall(mesh.chip, op, tensors, made, partial(_setting, keywords), programs, axis, received))


def op_name(expression: Expression) -> str:
    function = _outermost_call(expression).function
    return function.path.rpartition(".")[2] if isinstance(function, Name) else ""


def _outermost_call(expression: Expression) -> Call:
    while isinstance(expression, Index):
        expression = expression.owner
    assert isinstance(expression, Call), expression
    return expression


def _items(argument: Expression) -> Sequence[Expression]:
    return argument.items if isinstance(argument, ListOf) else (argument,)


def _held(spec: TensorSpec) -> Tensor:
    shards = spec.l1.grid[0] * spec.l1.grid[1] if spec.l1 else 0
    return Tensor(spec.local, spec.dtype, spec.layout, not (spec.l1 or spec.l1_banks), shards)


def _tensor(mesh: Mesh, value: Expression) -> Tensor | None:
    """Residents are left out. They are masks and tables, and have no recorded shape."""
    if isinstance(value, Value):
        return _held(value.spec)
    if isinstance(value, Attribute) and isinstance(weight := value.owner, Parameter):
        dims = zip(weight.total_shape, weight.mesh_axes, strict=True)
        shape = tuple(size if axis is None else size // mesh.shape[axis] for size, axis in dims)
        return Tensor(shape, weight.dtype, weight.layout)
    return None


def _keywords(call: Call) -> dict[str, Expression]:
    def unpacked() -> Iterator[tuple[str, Expression]]:
        for argument in call.arguments:
            if isinstance(argument, Unpack) and isinstance(mapping := _defined(argument.mapping), DictOf):
                yield from ((str(key), value) for key, value in mapping.entries)

    return dict((*unpacked(), *call.keywords))


def _defined(value: Expression) -> Expression:
    return value.value if isinstance(value, Constant) else value


def _setting(keywords: dict[str, Expression], path: str) -> Any:
    name, _, rest = path.partition(".")
    value = _defined(keywords.get(name))
    if rest:
        return _setting(dict(value.keywords), rest) if isinstance(value, Call) else None
    if isinstance(value, Call):  # a grid of cores. That of the whole chip has no arguments
        return (*value.arguments, *dict(value.keywords).values()) or None
    if isinstance(value, Name):
        return value.path.rpartition(".")[2]
    return value.items if isinstance(value, ListOf) else value
