"""Arithmetic with broadcasting, and the activations. Each chip works on its own shards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import cast

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType, broadcast
from shardwright.manifest.layer import Activation
from shardwright.ops.functions.function import Function, Operands, carried_over, in_dram
from shardwright.ops.numerics import unblocked
from shardwright.steps import on_chip, temporaries
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.steps.router import find_route
from shardwright.target.expressions import DRAM, Expression, list_of
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import TILE, DType, Layout
from shardwright.target.placement import Replicate, Shard, TensorSpec, shape_text, with_axes, with_size

_RESULT_NAMES = {"add": "total", "subtract": "difference", "multiply": "product", "divide": "quotient"}


class _Elementwise(Function):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        return (reduce(broadcast, call.operands),)

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        return after if call.operands[operand] == call.results[0] else 1


class Activate(_Elementwise):
    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x, context = in_dram(given[0], context), context.for_type(call.results[0])
        return [(x,), (context.split(x, context.all_dims, layout=x.layout),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        slope = call["negative_slope"]
        options = {"negative_slope": slope} if isinstance(slope, float) else {}
        return [on_chip.activate(b, operands[0], cast(Activation, call.name), "activated", **options)]


class Arithmetic(_Elementwise):
    """One operand may be a number, which is then the option `left` or `right`."""

    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "tile"

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """The result is placed like one of the operands. The cheapest to reach is first, and tiles win a tie."""
        (result,) = call.results
        as_operands, context = _like_an_operand(call, given, context.for_routing), context.for_type(result)
        first = carried_over(given[0], call.operands[0], result)
        by_roles = _targets(call, context.split(first, context.all_dims, {len(context.dims) - 1: TILE}), context.dtype)
        mixed = [] if _needs_tiles(call) else _rows_beside_tiles(given, as_operands[0], context)
        return [*as_operands, by_roles, *mixed]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (result,) = call.results
        options: dict[str, Expression] = {}
        if len({x.spec.layout for x in operands}) > 1:
            b.decide("add", "tilize into L1", "the tiles of one operand fit there, and so are never written to DRAM")
            operands, options = (
                [temporaries.to_layout(b, x, "tile", in_l1=True) for x in operands],
                {"memory_config": DRAM},
            )
        views = [_broadcastable(b, x, its, result) for x, its in zip(operands, call.operands, strict=True)]
        lifted = [carried_over(x.spec, its, result) for x, its in zip(operands, call.operands, strict=True)]
        spec = temporaries.placed(b.mesh, reduce(_combined, lifted), in_l1=False)
        # Padding is zero only where an operand has it itself, and not where that operand is broadcast into it.
        zeros = [x.spec.filled_dims - x.spec.dirty for x in views]
        arguments: list[Expression] = list(views)
        if len(views) == 1:
            arguments.append(call["right"] if call["left"] is None else call["left"])
            zeros.append(frozenset())
        if call.name == "divide":
            return [_divide(b, call, views, spec)]
        if call.name == "subtract" and call["left"] is not None:
            negated = list_of(on_chip.unary("neg"))
            expression = ttnn_call("ttnn.add", *arguments, input_tensor_a_activations=negated)
            return [b.emit("subtract", expression, spec.soiled(), "difference", l1_bytes=_l1_bytes(spec, 2))]
        name = "add" if call.name == "residual" else call.name
        product_zeros = zeros[-1] | zeros[-2]
        clean = {"multiply": product_zeros, "addcmul": zeros[0] & product_zeros}.get(name, zeros[0] & zeros[1])
        spec = replace(spec, dirty=spec.filled_dims - clean)
        expression = ttnn_call(f"ttnn.{name}", *arguments, **options)
        broadcasts = sum(x.spec.local != spec.local for x in views)
        l1_bytes = _l1_bytes(spec, len(arguments) + broadcasts)
        return [b.emit(name, expression, spec, _RESULT_NAMES.get(name, "total"), l1_bytes=l1_bytes)]


class Residual(Arithmetic):
    """A `sequential`'s skip connection, from before its layer `first` to after its layer `last`."""

    options_read = 0

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        y, skip = call.operands
        if y != skip:
            shapes = f"{shape_text(skip.shape)} into {shape_text(y.shape)}"
            raise PlanError(f"a residual needs equal shapes, and `{call['first']}` to `{call['last']}` turn {shapes}.")
        return (y,)

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        return 1 if operand else after


def _needs_tiles(call: FunctionCall) -> bool:
    return call.name not in ("add", "residual") or call.operands != 2 * call.results


@lru_cache(maxsize=4096)
def _targets(call: FunctionCall, like: TensorSpec, dtype: DType) -> Operands:
    """The operands for a result that is placed as `like` is."""
    dtype = unblocked(dtype) if call.name == "divide" else dtype
    layout = "tile" if _needs_tiles(call) or dtype == "bfloat8_b" else like.layout
    like = replace(like, dtype=dtype, layout=layout, l1=None).soiled()
    return tuple(carried_over(like, call.results[0], operand) for operand in call.operands)


@lru_cache(maxsize=1024)
def _like_an_operand(call: FunctionCall, given: Operands, context: Context) -> tuple[Operands, ...]:
    """These do not depend on the roles, and the search asks again for each that it tries."""

    def seconds(option: Operands) -> tuple[float, bool]:
        routes = (find_route(context, *pair) for pair in zip(given, option, strict=True))
        return sum(route.seconds for route in routes), option[0].layout != "tile"

    lifted = [carried_over(spec, operand, call.results[0]) for spec, operand in zip(given, call.operands, strict=True)]
    options = dict.fromkeys(_targets(call, like, context.dtype) for like in _placements(lifted, call))
    return tuple(sorted(options, key=seconds))


def _rows_beside_tiles(given: Operands, targets: Operands, context: Context) -> Iterator[Operands]:
    """A sum can take one operand in rows, if its tiles fit L1."""
    tiles = temporaries.placed(context.mesh, targets[0].in_layout("tile"), in_l1=True)
    fits = tiles.l1_bytes + max(temporaries.relayout_l1_bytes(tiles), _l1_bytes(tiles, 2)) <= context.mesh.l1_budget
    if fits and context.fuse and len({spec.layout for spec in given}) > 1 and tiles.dtype == "bfloat16":
        yield tuple(target.in_layout(spec.layout) for spec, target in zip(given, targets, strict=True))


def _l1_bytes(spec: TensorSpec, operands: int) -> int:
    return on_chip.stream_l1_bytes(*[spec] * (operands + 1))


def _placements(lifted: Sequence[TensorSpec], call: FunctionCall) -> Iterator[TensorSpec]:
    """Of the result: like an operand, and in the dims that this one lacks, like the others."""
    (result,) = call.results
    for spec, operand in zip(lifted, call.operands, strict=True):
        own = {result.slot(name) for name, size in operand.sizes.items() if result.sizes.get(name) == size}
        lacking = [dim for dim in range(len(spec.shape)) if dim not in own]
        yield reduce(lambda like, other: _combined(like, other, lacking), lifted, spec)


def _combined(spec: TensorSpec, other: TensorSpec, dims: Iterable[int] | None = None) -> TensorSpec:
    """`spec`, with `other`'s split and padding in each dim where it has neither, and the axes are free."""
    for dim in range(len(spec.shape)) if dims is None else dims:
        is_free = all(spec.placement[axis] == Replicate() for axis in other.axes(dim))
        if is_free and not spec.axes(dim) and dim not in spec.filled_dims:
            placement = with_axes(spec.placement, other.axes(dim), Shard(dim))
            spec = replace(spec, placement=placement, padded=with_size(spec.padded, dim, other.padded[dim]))
    return spec


def _broadcastable(b: Builder, x: Value, operand: TensorType, result: TensorType) -> Value:
    """With each dim where the result has it. Mostly it is there already."""
    aligned = TensorType(result.names, tuple(operand.sizes.get(name, 1) for name in result.names))
    return on_chip.reshape(b, x, carried_over(x.spec, operand, aligned))


def _divide(b: Builder, call: FunctionCall, views: Sequence[Value], spec: TensorSpec) -> Value:
    """Padding must stay finite, and a divisor's may be zero."""
    if isinstance(divisor := call["right"], float):
        spec = replace(spec, dirty=views[0].spec.dirty)
        expression = ttnn_call("ttnn.divide", views[0], divisor)
        return b.emit("divide", expression, spec, "quotient", l1_bytes=_l1_bytes(spec, 2))
    if call["left"] is None:
        expression = ttnn_call("ttnn.divide", *views)
    else:
        expression = ttnn_call(
            "ttnn.multiply", views[0], call["left"], input_tensor_a_activations=list_of(on_chip.unary("recip"))
        )
    y = b.emit("divide", expression, spec.soiled(), "quotient", l1_bytes=_l1_bytes(spec, 3))
    return on_chip.typecast(b, finite_padding(b, y, "Padding may have been divided by zero."), b.context.dtype)


def finite_padding(b: Builder, y: Value, why: str) -> Value:
    """Sets all padding of a tensor that was just made to zero, without computing with it."""
    spec = y.spec
    for dim in sorted(spec.filled_dims):
        cleared = replace(y.spec, dirty=y.spec.dirty - {dim})
        expression = ttnn_call("ttnn.where", on_chip.real_mask(b, spec, dim), y, 0.0)
        y = b.emit("where", expression, cleared, y.name, l1_bytes=_l1_bytes(spec, 3), comment=why)
    return on_chip.fill_tile_padding(b, y, why)
