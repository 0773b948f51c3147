"""Recognises `x * cos + turned(x) * sin`, however the model spells `turned`."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged
from shardwright.importers.traced.nodes import Node, ancestors
from shardwright.importers.traced.program import Op
from shardwright.importers.traced.translator import CASTS, COPIES, Translator, before_copies

_MOVING = (
    *("reshape", "view", "flatten", "unflatten", "unsqueeze", "squeeze", "slice", "select", "chunk", "split"),
    *("split_with_sizes", "unbind", "getitem", "stack", "cat", "concat", "neg", *CASTS, *COPIES),
)


def rotation(t: Translator, total: Node) -> Tracked | None:
    """Unless attention takes its op in, the model is translated again, with plain arithmetic here."""
    terms = [before_copies(its) for its in total.args[:2]]
    if (
        total.site in t.plain_sites
        or len(total.shape) < 3
        or total["alpha"] != 1
        or not all(isinstance(its, Node) and its.op == "mul" for its in terms)
    ):
        return None
    for straight, crossed in (terms, terms[::-1]):
        for x, cos in (straight.args, straight.args[::-1]):
            for turned, sin in (crossed.args, crossed.args[::-1]):
                are_tensors = all(isinstance(its, Node) for its in (x, cos, turned, sin))
                if are_tensors and x.shape == turned.shape == total.shape and (pairs := _pairs(t, x, turned)):
                    tables = t.constant(cos), t.constant(sin)
                    return rotated(
                        t, t.tracked(before_copies(x)), pairs, tables, (t.tracked(its) for its in (cos, sin))
                    )
    return None


def _pairs(t: Translator, x: Node, turned: Node) -> str | None:
    x = before_copies(x)
    steps = list(ancestors(turned, lambda its: its is x or its.op not in _MOVING))
    others = [its for its in steps if its is not x]
    if x not in steps or x.shape[-1] % 2 or any(its.op not in _MOVING for its in others):
        return None
    if not any(its.op == "neg" for its in others):
        return None
    wiring = [(its.op, its.args, its.kwargs, [*map(steps.index, its.inputs)]) for its in others]
    if (key := (x.shape, repr(wiring).replace(x.op, ""))) not in t.recognised:
        values = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
        result = t.evaluate(turned, {x: values})
        t.recognised[key] = None
        for name, dim, sizes in (("halves", -2, (2, -1)), ("adjacent", -1, (-1, 2))):
            (first, second), turns = (its.unflatten(-1, sizes).unbind(dim) for its in (values, result))
            if turns[1].equal(first) and turns[0].equal(-second):
                t.recognised[key] = name
    return t.recognised[key]  # type: ignore[no-any-return]


def rotated(
    t: Translator, x: Tracked, pairs: str, values: Sequence[torch.Tensor | None], tables: Iterable[Tracked]
) -> Tracked | None:
    """`tables` are the cosines and the sines, and `values` theirs, if those are constant."""
    shape, last = x.shape, len(x.value.shape) - 1
    tokens = views.flat(views.plain(x.value.shape)[1:-1])
    if x.view[-1] != views.whole(last, shape[-1]) or tokens not in x.view[:-1]:
        return None
    dim = max(place for place, group in enumerate(x.view[:-1]) if group == tokens)
    fields: dict[str, Any] = {"pairs": pairs, "head_dim": shape[-1]}
    arguments = {"x": x.value}
    if theta := _theta(values[0], values[1], shape, dim, pairs):
        fields["theta"] = theta
    else:
        for name, table in zip(("cos", "sin"), tables, strict=True):
            view = views.expanded(table.view, shape)
            if any(views.real(group) for place, group in enumerate(view[:-1]) if place != dim):
                return None  # attention has one table for all heads, and for the whole batch
            arguments[name] = arranged(t.program, table, ((), view[dim], view[-1]))
    op = Op("refused", "rope", t.program.site, arguments, {"kind": "rope", **fields})
    return x._replace(value=t.program.add(op, x.value.type)[0])


def _theta(
    cos: torch.Tensor | None, sin: torch.Tensor | None, shape: tuple[int, ...], dim: int, pairs: str
) -> float | None:
    """The base that gives these tables for the positions 0, 1, 2 and so on, if one does."""
    tokens, width = shape[dim], shape[-1]
    if cos is None or sin is None or tokens < 2 or width < 4:
        return None
    cos, sin = (its.expand(shape).movedim(dim, -2).double() for its in (cos, sin))
    slowest = torch.atan2(sin[..., 1, -1], cos[..., 1, -1]).flatten()[0].item()
    if slowest <= 0:
        return None
    theta = float(f"{slowest ** (-width / (width - 2)):.5g}")
    angles = torch.arange(tokens).double()[:, None] * theta ** (-torch.arange(0, width, 2).double() / width)
    angles = angles.repeat(1, 2) if pairs == "halves" else angles.repeat_interleave(2, 1)
    tolerance = 1e-5 + 2e-7 * tokens  # the model's own angles are rounded to float32
    fits = all((ours - theirs).abs().max() < tolerance for ours, theirs in ((angles.cos(), cos), (angles.sin(), sin)))
    return theta if fits else None
