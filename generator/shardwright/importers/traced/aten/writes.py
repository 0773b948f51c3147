"""What `in_place.py` makes of a write to a part of a tensor."""

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked
from shardwright.importers.traced.aten.arithmetic import operand
from shardwright.importers.traced.aten.cutting import concatenated, cut
from shardwright.importers.traced.aten.shapes import PERMUTES, RESHAPES, order_of
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.translator import Translator, translates

_CUTS = ("slice", "narrow", "select", "chunk", "split", "split_with_sizes", "tensor_split", "unbind")


@translates("copy", "fill")
def _copy(t: Translator, node: Node) -> Tracked:
    if node.args[1].example.is_floating_point() and not node.example.is_floating_point():
        raise Unsupported(f"a manifest cannot convert to {node.example.dtype}.")
    return operand(t, node.args[1], node.shape)


@translates("scatter")
def _scatter(t: Translator, node: Node) -> Tracked:
    if "steps" not in node.named:  # torch's own op of this name
        raise Unsupported("a manifest has no layer or function for this.")
    (whole, new), view = node.args, node["steps"][0]
    x = t.tracked(new)
    if view.op in RESHAPES:
        return x._replace(view=views.reshaped(x.view, node.shape))
    if view.op in PERMUTES:
        return x._replace(view=tuple(x.view[order_of(view).index(dim)] for dim in range(len(x.view))))
    if view.op not in _CUTS:
        raise Unsupported(f"it writes in place through `{view.op}`. Use the op that copies.")
    dim = view["dim"] % len(node.shape)
    places = {whole: torch.arange(node.shape[dim]).reshape([-1 if its == dim else 1 for its in range(len(node.shape))])}
    for step in node["steps"]:
        places[step] = step.run(places)
    changed = places[step].flatten()
    x = x._replace(view=views.reshaped(x.view, [*node.shape[:dim], len(changed), *node.shape[dim + 1 :]]))
    first, last = int(changed[0]), int(changed[-1])
    if last - first + 1 == len(changed):
        before, after = (
            [cut(t.program, t.tracked(whole), dim, start, stop)] if start < stop else []
            for start, stop in ((0, first), (last + 1, node.shape[dim]))
        )
        return concatenated(t.program, [*before, x, *after], dim)
    if len(changed) * (stride := int(changed[1]) - first) != node.shape[dim]:
        raise Unsupported("it writes in place with a step, and not along a whole dim. Use the op that copies.")
    # As in `table[:, 1::2] = ...`: the step becomes a dim of its own.
    old = t.tracked(whole)
    old = old._replace(view=views.reshaped(old.view, [*x.shape[: dim + 1], stride, *x.shape[dim + 1 :]]))
    parts = [
        x._replace(view=(*x.view[: dim + 1], (), *x.view[dim + 1 :]))
        if at == first
        else cut(t.program, old, dim + 1, at, at + 1)
        for at in range(stride)
    ]
    y = concatenated(t.program, parts, dim + 1)
    return y._replace(view=views.reshaped(y.view, node.shape))
