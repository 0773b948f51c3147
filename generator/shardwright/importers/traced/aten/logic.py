"""Comparisons, and choices between values. Bools are tensors of 0 and 1."""

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, literal
from shardwright.importers.traced.aten.arithmetic import (
    Operand,
    combined,
    each,
    filled,
    operand,
    reduced,
    reduced_dims,
    tensor_or_number,
)
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program
from shardwright.importers.traced.translator import Translator, translates

_OPPOSITES = {"eq": "ne", "le": "gt", "ge": "lt"}


def negated(program: Program, x: Tracked) -> Tracked:
    if (op := x.value.made_by("subtract")) and op["left"] == 1:
        return x._replace(value=op["right"])
    return combined(program, "subtract", 1, x)


def compared(program: Program, relation: str, left: Operand, right: Operand) -> Tracked:
    if relation in _OPPOSITES:
        return negated(program, compared(program, _OPPOSITES[relation], left, right))

    def as_number(x: Operand) -> Operand:
        if isinstance(x, Tracked) and x.value.type.dtype == "ids":
            return x._replace(value=program.call("cast", x=x.value, dtype="float32"))
        return x

    sides = map(as_number, (right, left) if relation == "lt" else (left, right))
    signs = each(program, "sign", combined(program, "subtract", *sides))
    return each(program, "abs" if relation == "ne" else "relu", signs)


def chosen(program: Program, condition: Tracked, if_true: Operand, if_false: Operand) -> Tracked:
    if isinstance(if_true, Tracked) and not isinstance(if_false, Tracked):
        return filled(program, if_true, negated(program, condition), if_false)
    if isinstance(if_false, Tracked) and not isinstance(if_true, Tracked):
        return filled(program, if_false, condition, if_true)
    sides = ((if_true, condition), (if_false, negated(program, condition)))
    terms = [
        chosen(program, where, x, 0) if isinstance(x, Tracked) else combined(program, "multiply", where, x)
        for x, where in sides
        if x != 0
    ]
    if not terms:
        return combined(program, "multiply", condition, 0)
    return combined(program, "add", *terms) if len(terms) == 2 else terms[0]


def triangle(program: Program, shape: tuple[int, ...], relation: str, diagonal: int = 0) -> Tracked:
    """Whether each column's number is in that relation to its row's."""
    rows, columns = (torch.arange(size) for size in shape[-2:])
    return compared(
        program, relation, *(literal(program, its.expand(shape)) for its in (columns, rows[:, None] + diagonal))
    )


def _truth(t: Translator, node: Node, given: Node | bool) -> Operand:
    if (number := t.number(given)) is not None:
        return float(number != 0)
    assert isinstance(given, Node)
    x = operand(t, given, node.shape)
    return x if given.example.dtype == torch.bool else compared(t.program, "ne", x, 0)


def _require_bools(node: Node) -> None:
    if node.example.dtype != torch.bool:
        raise Unsupported("a manifest does not compute with the bits of numbers.")


@translates("eq", "ne", "gt", "ge", "lt", "le")
def _comparison(t: Translator, node: Node) -> Tracked:
    return compared(t.program, node.op, *(tensor_or_number(t, node, its) for its in node.args[:2]))


@translates("bitwise_not", "logical_not")
def _not(t: Translator, node: Node) -> Tracked:
    _require_bools(node)
    return combined(t.program, "subtract", 1, _truth(t, node, node.first))


@translates("__and__", "bitwise_and", "logical_and", "__or__", "bitwise_or", "logical_or")
def _connective(t: Translator, node: Node) -> Tracked:
    _require_bools(node)
    sides = [_truth(t, node, its) for its in node.args[:2]]
    if "and" in node.op:
        return combined(t.program, "multiply", *sides)
    return each(t.program, "sign", combined(t.program, "add", *sides))


@translates("where", "masked_fill")
def _where(t: Translator, node: Node) -> Tracked:
    if len(node.args) != 3:
        raise Unsupported("its result has no fixed shape.")
    condition, *sides = node.args if node.op == "where" else (*node.args[1:], node.first)
    return chosen(t.program, operand(t, condition, node.shape), *(tensor_or_number(t, node, its) for its in sides))


@translates("triu", "tril")
def _triangle(t: Translator, node: Node) -> Tracked:
    is_kept = triangle(t.program, node.shape, "ge" if node.op == "triu" else "le", node["diagonal"])
    return chosen(t.program, is_kept, tensor_or_number(t, node, node.first), 0)


@translates("max", "min", "maximum", "minimum", "amax", "amin")
def _extreme(t: Translator, node: Node) -> object:
    program, is_max = t.program, "max" in node.op
    if "other" in node.named:
        x, other = sorted(
            (tensor_or_number(t, node, its) for its in node.args[:2]), key=lambda its: type(its) is not Tracked
        )
        assert isinstance(x, Tracked)
        if not isinstance(other, Tracked):
            return each(program, "clamp", x, **{"min" if is_max else "max": other})
        return chosen(program, compared(program, "gt" if is_max else "lt", x, other), x, other)
    sign, has_indices = 1 if is_max else -1, not torch.is_tensor(node.example)
    y = reduced(program, "amax", combined(program, "multiply", t.tracked(node.first), sign), reduced_dims(node))
    y = combined(program, "multiply", y, sign)
    y = y._replace(view=views.reshaped(y.view, node.example[0].shape if has_indices else node.shape))
    return (
        [y, t.missing(node.site, node.op, "a manifest gives the largest value, and not its index.")]
        if has_indices
        else y
    )
