"""Finds the cheapest legal steps from one placement of a tensor to another.

Converting axis by axis in a fixed order gives wrong data where both axes split one dim, so this is a search.
"""

from dataclasses import replace

from shardwright.steps import collectives, on_chip, partial_axes
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.steps.route_search import Move, Route, cheapest_route, state_of
from shardwright.target.placement import TensorSpec
from shardwright.target.shared_axes import is_part

_STAY = Route((), 0.0)


def route(b: Builder, x: Value, target: TensorSpec, *, any_layout: bool = False) -> Value:
    """Gives `x` the placement, padding, layout, dtype and memory of `target`. Padding is zeroed unless `target.dirty`.

    With `any_layout`, a last change of layout is left to the caller, who might only undo it.
    """
    moves = find_route(b.context, x.spec, target).moves
    if any_layout and moves and moves[-1].op == "relayout":
        moves = moves[:-1]
    soiled = sorted(x.spec.dirty - target.dirty)
    if (moves or soiled or x.spec.l1 != target.l1) and not (moves and _gathers_in_l1(b, moves[0], x.spec)):
        x = on_chip.to_memory(b, x, None)
    for move in moves:
        ends_in_l1 = move is moves[-1] and not soiled and _gathers_in_l1(b, move, target)
        x = collectives.all_gather(b, x, move.axis, target.l1) if ends_in_l1 else _take(b, x, move)
    x = on_chip.zero_filler(b, x, soiled)
    return on_chip.to_memory(b, x, target.l1)


def find_route(context: Context, source: TensorSpec, target: TensorSpec) -> Route:
    assert source.shape == target.shape, (source, target)
    start, goal = state_of(source), state_of(target)
    if start == goal:
        return _STAY
    return cheapest_route(collectives.links_of(context), source.mesh, source.shape, start, goal)


def _gathers_in_l1(b: Builder, move: Move, spec: TensorSpec) -> bool:
    """Then a tensor in L1 need not pass through DRAM on its way to the move, or from it."""
    is_gather = move.op == "all_gather" and not is_part(b.mesh.shape, move.axis)
    return is_gather and collectives.gathers_in_l1(b.context, spec, move.dim)


def _take(b: Builder, x: Value, move: Move) -> Value:
    match move.op:
        case "relayout":
            return on_chip.to_layout(b, x, move.result.layout)
        case "typecast":
            return on_chip.typecast(b, x, move.result.dtype)
        case "all_gather" if is_part(b.mesh.shape, move.axis):
            return partial_axes.all_gather(b, x, move.axis)
        case "partition" if is_part(b.mesh.shape, move.axis):
            return partial_axes.partition(b, x, move.axis, move.dim)
        case "all_gather":
            return collectives.all_gather(b, x, move.axis)
        case "reduce_scatter":
            return collectives.reduce_scatter(b, x, move.axis, move.dim)
        case "all_to_all":
            return collectives.all_to_all(b, x, move.axis, move.dim)
        case "partition":
            return collectives.partition(b, x, move.axis, move.dim)
        case "divide":
            spec = replace(move.result, dirty=x.spec.dirty)
            return on_chip.elementwise(b, "multiply", x, 1 / b.mesh.shape[move.axis], name="addend", spec=spec)
        case "repad":
            old, new = x.spec.padded[move.dim], move.result.padded[move.dim]
            y = (
                on_chip.cut(b, x, move.dim, 0, new, "trimmed")
                if new < old
                else on_chip.pad_zeros(b, x, move.dim, 0, new - old)
            )
            return on_chip.relabel(y, replace(move.result, dirty=x.spec.dirty & move.result.filled_dims))
