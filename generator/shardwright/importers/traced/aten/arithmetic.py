"""Arithmetic with broadcasting, functions of each value, and reductions."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import (
    Tracked,
    arranged,
    conformed,
    groupings,
    isolated,
    regrouped,
    settled,
    spelt_out,
)
from shardwright.importers.traced.aten.rotary import rotation
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program, Value
from shardwright.importers.traced.translator import Translator, translates

Operand = Tracked | float

_OPERATORS = {"add": "add", "sub": "subtract", "rsub": "subtract", "mul": "multiply", "div": "divide"}
_OPERATORS |= {"subtract": "subtract", "multiply": "multiply", "divide": "divide", "true_divide": "divide"}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_SAME_NAMES = (
    *("relu", "silu", "sigmoid", "tanh", "exp", "log", "sin", "cos", "sqrt", "rsqrt", "square", "abs", "erf", "mish"),
    *("sign", "relu6", "hardswish", "hardsigmoid"),
)


def each(program: Program, function: str, x: Tracked, **options: Any) -> Tracked:
    x = as_floats(program, x)
    return x._replace(value=program.call(function, x=x.value, **options))


def as_floats(program: Program, x: Tracked) -> Tracked:
    _refuse_ids(x)
    return settled(program, x)


def _refuse_ids(x: Tracked) -> None:
    if x.value.type.dtype == "ids":
        raise Unsupported("it computes with ids, which a manifest only looks up. Pass its result as an argument.")


def combined(program: Program, function: str, left: Operand, right: Operand) -> Tracked:
    """Tensors have the same torch shape."""
    if not isinstance(right, Tracked):
        assert isinstance(left, Tracked)
        if right == _NEUTRAL[function]:
            return left
        left = as_floats(program, left)
        return left._replace(value=program.call(function, left=left.value, right=right))
    if not isinstance(left, Tracked):
        if left == _NEUTRAL[function] and function in ("add", "multiply"):
            return right
        right = as_floats(program, right)
        return right._replace(value=program.call(function, left=left, right=right.value))
    _refuse_ids(left)
    _refuse_ids(right)
    refusal = None
    for base, other, is_left in _bases(program, left, right):
        try:
            meeting = _meeting(program, base, other)
            first, second = (base.value, meeting) if is_left else (meeting, base.value)
            return _over(base, program.call(function, left=first, right=second))
        except Unsupported as error:
            refusal = refusal or error
    raise refusal or Unsupported("its tensors are regrouped in ways that do not meet.")


def filled(program: Program, x: Tracked, mask: Tracked, value: float) -> Tracked:
    """Both have the same torch shape."""
    x = as_floats(program, x)
    if lacking := [
        dim for dim, group in enumerate(x.view) if views.real(group) != group and views.real(mask.view[dim])
    ]:
        x = spelt_out(program, x, lacking)
    for base in (base for base, _, is_x in _bases(program, x, mask) if is_x):
        try:
            meeting = _meeting(program, base, mask)
        except Unsupported:
            continue
        return _over(base, program.call("masked_fill", x=base.value, mask=meeting, value=value))
    raise Unsupported("its tensors are regrouped in ways that do not meet.")


def _bases(program: Program, left: Tracked, right: Tracked) -> Iterator[tuple[Tracked, Tracked, bool]]:
    """Each way to give the result the dims of one operand: that one, the other, and whether it is the left."""

    def preference(side: tuple[Tracked, Tracked, bool]) -> tuple[object, ...]:
        x = side[0]
        is_plain = all(not group or group in views.plain(x.value.shape) for group in x.view)
        return x.value.type.size, not x.is_unsettled, is_plain

    sides = sorted([(left, right, True), (right, left, False)], key=preference, reverse=True)
    for x, other, is_left in sides:
        lacking = [
            dim for dim, group in enumerate(x.view) if group and not views.real(group) and views.real(other.view[dim])
        ]
        if lacking and x is not sides[0][0]:
            continue
        x = spelt_out(program, x, lacking) if lacking else x
        if not x.is_unsettled:
            yield x, other, is_left
        for goal in groupings(x):
            try:
                yield regrouped(program, x, goal), other, is_left
            except Unsupported:
                continue


def _meeting(program: Program, base: Tracked, other: Tracked) -> Value:
    """`other`'s values, in dims that broadcast by name with `base`'s."""
    groups = conformed(base, other.view)
    # What repeats within a dim is copied, and only what repeats along all of one is broadcast.
    *lead, features = (group if views.real(group) else () for group in groups)
    names = [name for name, group in zip(base.value.names, lead, strict=False) if group]
    own = views.plain(other.value.shape)
    if not other.is_unsettled and [*filter(None, own[:-1]), own[-1]] == [*filter(None, lead), features]:
        remaining = iter(names)
        return arranged(program, other, own, [*(next(remaining) if group else None for group in own[:-1]), None])
    kept = [dim for dim, group in enumerate(lead) if any(lead[1:]) or group or (dim == 0 and not other.is_unsettled)]
    goal = (*(lead[dim] for dim in kept), features)
    return arranged(program, other, goal, [*(base.value.names[dim] for dim in kept), None])


def _over(x: Tracked, value: Value) -> Tracked:
    """`value` has the dims of `x`'s tensor, by name. It may have others of size 1, or lack some."""
    names = x.value.names

    def moved(run: views.Run) -> views.Run:
        return run if run.dim is None else run._replace(dim=value.names.index(names[run.dim]))

    return Tracked(value, tuple(tuple(map(moved, group)) for group in x.view))


def operand(t: Translator, node: Any, shape: Sequence[int]) -> Tracked:
    x = t.tracked(node)
    return x._replace(view=views.expanded(x.view, shape))


def _operands(t: Translator, node: Node, *given: Any) -> list[Operand]:
    if node.example.is_complex() or (str(node.example.dtype) == "torch.bool" and node.op != "mul"):
        raise Unsupported(f"a manifest does not compute in {node.example.dtype}.")
    return [tensor_or_number(t, node, its) for its in given]


def tensor_or_number(t: Translator, reader: Node, given: Any) -> Operand:
    return operand(t, given, reader.shape) if (number := t.number(given)) is None else t.finite(number, reader)


@translates(*_OPERATORS)
def _arithmetic(t: Translator, node: Node) -> Tracked:
    if node.op == "add" and (turned := rotation(t, node)):
        return turned
    if node.named.get("rounding_mode"):
        raise Unsupported("a manifest's division does not round.")
    left, right = _operands(t, node, *(node.args[1::-1] if node.op == "rsub" else node.args[:2]))
    if (alpha := node.named.get("alpha", 1)) != 1:
        right = combined(t.program, "multiply", right, alpha) if isinstance(right, Tracked) else right * alpha
    return combined(t.program, _OPERATORS[node.op], left, right)


@translates("addcmul")
def _addcmul(t: Translator, node: Node) -> Tracked:
    x, first, second = (operand(t, its, node.shape) for its in node.args[:3])
    product = combined(t.program, "multiply", combined(t.program, "multiply", first, second), node["value"])
    return combined(t.program, "add", x, product)


@translates("neg", "reciprocal")
def _inverse(t: Translator, node: Node) -> Tracked:
    function, number = ("multiply", -1) if node.op == "neg" else ("divide", 1)
    return combined(t.program, function, number, t.tracked(node.first))


@translates(*_SAME_NAMES)
def _function(t: Translator, node: Node) -> Tracked:
    return each(t.program, node.op, t.tracked(node.first))


@translates("gelu")
def _gelu(t: Translator, node: Node) -> Tracked:
    return each(t.program, "gelu_tanh" if node["approximate"] == "tanh" else "gelu", t.tracked(node.first))


@translates("leaky_relu")
def _leaky_relu(t: Translator, node: Node) -> Tracked:
    return each(t.program, "leaky_relu", t.tracked(node.first), negative_slope=node["negative_slope"])


@translates("pow")
def _power(t: Translator, node: Node) -> Tracked:
    if (exponent := t.number(node["exponent"])) is None:
        if (base := t.number(node.first)) is None or base <= 0:
            raise Unsupported("its exponent must be a number, or its base a positive one.")
        x = operand(t, node["exponent"], node.shape)
        return each(t.program, "exp", combined(t.program, "multiply", x, math.log(base)))
    x = operand(t, node.first, node.shape)
    return each(t.program, "square", x) if exponent == 2 else each(t.program, "pow", x, exponent=exponent)


@translates("clamp", "clip", "clamp_min", "clamp_max", "hardtanh")
def _clamp(t: Translator, node: Node) -> Tracked:
    given = {
        end: its for end in ("min", "max") if (its := node.named.get(end, node.named.get(f"{end}_val"))) is not None
    }
    ends, x = {end: t.number(its) for end, its in given.items()}, operand(t, node.first, node.shape)
    if None in ends.values():
        raise Unsupported("its bounds must be numbers.")
    ends = {end: its for end, its in ends.items() if its != (math.inf if end == "max" else -math.inf)}
    if not ends:
        return x
    return each(t.program, "relu6", x) if ends == {"min": 0, "max": 6} else each(t.program, "clamp", x, **ends)


def reduced(program: Program, function: str, x: Tracked, dims: Sequence[int]) -> Tracked:
    """The reduced dims stay in the view, with a size of 1."""
    if not any(x.view[dim] for dim in dims):
        return x
    x = as_floats(program, x)
    runs = [run for dim in dims for run in x.view[dim]]
    if not all(run.dim is not None and (run,) == views.whole(run.dim, x.value.shape[run.dim]) for run in runs):
        x = isolated(program, x, dims)
    names = [
        name for ours, name in enumerate(x.value.names) if any(run.dim == ours for dim in dims for run in x.view[dim])
    ]
    value = program.call(function, x=x.value, dim=names if names[1:] else names[0])
    return _over(x._replace(view=tuple(() if dim in dims else group for dim, group in enumerate(x.view))), value)


def mean(program: Program, x: Tracked, dims: Sequence[int]) -> Tracked:
    return reduced(program, "mean", x, dims)


def centred(program: Program, x: Tracked, dims: Sequence[int]) -> Tracked:
    centre = mean(program, x, dims)
    return combined(program, "subtract", x, centre._replace(view=views.expanded(centre.view, x.shape)))


def reduced_dims(node: Node) -> list[int]:
    given, rank = node.named.get("dim"), len(node.first.shape)
    if not rank:  # torch lets a scalar be reduced over the dim 0
        return []
    return sorted({dim % rank for dim in ([given] if isinstance(given, int) else given or range(rank))})


@translates("mean", "sum", "var", "std", "linalg_vector_norm", "norm")
def _reduction(t: Translator, node: Node) -> Tracked:
    program, rank, dims = t.program, len(node.first.shape), reduced_dims(node)
    if node.op in ("mean", "sum") and node.first.op == "stack" and dims == [node.first["dim"] % rank]:
        parts = [t.tracked(its) for its in node.first["tensors"]]  # which need never be joined
        y = reduce(partial(combined, program, "add"), parts)
        y = combined(program, "divide", y, len(parts)) if node.op == "mean" else y
        return y._replace(view=views.reshaped(y.view, node.shape))
    x = t.tracked(node.first)
    if node.op in ("mean", "sum"):
        y = reduced(program, node.op, x, dims)
    elif node.op in ("var", "std"):
        offsets = centred(program, x, dims)
        count, correction = views.size_of(views.flat(x.view[dim] for dim in dims)), node.named.get("unbiased")
        correction = node.named.get("correction") if correction is None else correction
        if (freedom := count - (1 if correction is None else correction)) <= 0:
            raise Unsupported("it has too few values for a variance.")
        y = combined(program, "multiply", mean(program, each(program, "square", offsets), dims), count / freedom)
        y = each(program, "sqrt", y) if node.op == "std" else y
    elif node.named.get("ord", node.named.get("p")) in (2, None):
        y = each(program, "sqrt", reduced(program, "sum", each(program, "square", x), dims))
    elif node.named.get("ord", node.named.get("p")) == 1:
        y = reduced(program, "sum", each(program, "abs", x), dims)
    else:
        raise Unsupported("a manifest has only the norms of order 1 and 2.")
    return y._replace(view=views.reshaped(y.view, node.shape))
