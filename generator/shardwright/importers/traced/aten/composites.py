"""Ops that a `forward` spells with several functions."""

import math

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked
from shardwright.importers.traced.aten.arithmetic import Operand, combined, each, operand, reduced
from shardwright.importers.traced.aten.cutting import cut
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program
from shardwright.importers.traced.translator import Translator, translates

_SELU = {"alpha": 1.6732632423543772, "scale": 1.0507009873554805}
_LINEAR_SOFTPLUS = 20  # above this, torch's and a manifest's give their input


def _times(program: Program, x: Tracked, factor: Operand) -> Tracked:
    return combined(program, "multiply", x, factor)


@translates("elu", "selu", "celu")
def _elu(t: Translator, node: Node) -> Tracked:
    program, x, settings = t.program, t.tracked(node.first), _SELU if node.op == "selu" else node.named
    alpha, inner = settings["alpha"], 1 / settings["alpha"] if node.op == "celu" else settings.get("input_scale", 1)
    if alpha == inner == 1:
        y = each(program, "elu", x)
    elif inner > 0:
        below = each(program, "elu", _times(program, each(program, "clamp", x, max=0), inner))
        y = combined(program, "add", each(program, "relu", x), _times(program, below, alpha))
    else:
        raise Unsupported("it scales its input by a number that is not positive.")
    return _times(program, y, settings.get("scale", 1))


@translates("softplus", "log_sigmoid")
def _softplus(t: Translator, node: Node) -> Tracked:
    beta, threshold = node.named.get("beta", -1), node.named.get("threshold", _LINEAR_SOFTPLUS)
    if threshold < _LINEAR_SOFTPLUS:
        raise Unsupported(f"its `threshold` is {threshold}, and a manifest's is {_LINEAR_SOFTPLUS}.")
    y = each(t.program, "softplus", _times(t.program, t.tracked(node.first), beta))
    return combined(t.program, "divide", y, beta)


@translates("prelu")
def _prelu(t: Translator, node: Node) -> Tracked:
    program, x, slopes = t.program, t.tracked(node.first), t.tracked(node["weight"])
    view = views.reshaped(slopes.view, (math.prod(slopes.shape), *[1] * (len(node.shape) - 2)))
    below = _times(program, each(program, "clamp", x, max=0), slopes._replace(view=views.expanded(view, node.shape)))
    return combined(program, "add", each(program, "relu", x), below)


@translates("glu")
def _glu(t: Translator, node: Node) -> Tracked:
    x, dim = t.tracked(node.first), node["dim"] % len(node.shape)
    gate = each(t.program, "sigmoid", cut(t.program, x, dim, node.shape[dim], None))
    return _times(t.program, cut(t.program, x, dim, None, node.shape[dim]), gate)


@translates("lerp")
def _lerp(t: Translator, node: Node) -> Tracked:
    start, end = (operand(t, its, node.shape) for its in node.args[:2])
    weight = operand(t, node["weight"], node.shape) if (number := t.number(node["weight"])) is None else number
    return combined(t.program, "add", start, _times(t.program, combined(t.program, "subtract", end, start), weight))


@translates("outer")
def _outer(t: Translator, node: Node) -> Tracked:
    rows = t.tracked(node.first)
    rows = rows._replace(view=views.expanded((*rows.view, ()), node.shape))
    return _times(t.program, rows, operand(t, node.args[1], node.shape))


@translates("log1p", "expm1")
def _near_zero(t: Translator, node: Node) -> Tracked:
    """In float32, where adding 1 leaves small values some of their digits."""
    x = each(t.program, "cast", t.tracked(node.first), dtype="float32")
    if node.op == "log1p":
        return each(t.program, "log", combined(t.program, "add", x, 1))
    return combined(t.program, "subtract", each(t.program, "exp", x), 1)


@translates("cosine_similarity")
def _cosine_similarity(t: Translator, node: Node) -> Tracked:
    program, shape = t.program, torch.broadcast_shapes(*(its.shape for its in node.args[:2]))
    sides, dims = [operand(t, its, shape) for its in node.args[:2]], [node["dim"] % len(shape)]
    y = reduced(program, "sum", _times(program, *sides), dims)
    for x in sides:
        length = each(program, "sqrt", reduced(program, "sum", each(program, "square", x), dims))
        y = combined(program, "divide", y, each(program, "clamp", length, min=node["eps"]))
    return y._replace(view=views.reshaped(y.view, node.shape))
