"""Ops that take ids: embeddings, and picking a token."""

import math
from contextlib import suppress

import torch

from shardwright.graph.types import TensorType
from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, constant, laid_out, literal, tracked
from shardwright.importers.traced.aten.layers import required_source
from shardwright.importers.traced.aten.sampling import indexed
from shardwright.importers.traced.nodes import Node, ancestors, parent
from shardwright.importers.traced.sources import Source
from shardwright.importers.traced.translator import CASTS, Translator, translates

_USUAL_DISTANCE = 128
_TRIALS = 4


def _ids(t: Translator, node: Node) -> Tracked:
    if numbered := _numbered(t, node):
        return numbered
    x = t.tracked(node) if (fixed := t.constant(node)) is None else literal(t.program, fixed)
    if x.value.op.sort == "literal":
        content = x.value.op.content
        goal = views.reshaped(views.plain(x.value.shape), (content.numel() // x.value.shape[-1], x.value.shape[-1]))
        value = constant(t.program, content.flatten(), TensorType.of(tuple(map(views.size_of, goal))), "ids")
        return Tracked(value, views.rebased(x.view, goal))
    if x.value.type.dtype != "ids":
        raise Unsupported("its ids are computed. Pass them as an argument.")
    return x


def _numbered(t: Translator, node: Node) -> Tracked | None:
    """If these are RoBERTa's positions, which count the tokens of an input that are no padding."""
    given, *others = t.starts[node] or [None]
    if (
        others
        or given is None
        or given is node
        or given.shape != node.shape
        or t.tracked(given).value.type.dtype != "ids"
    ):
        return None
    steps = ancestors(node, lambda its: its is given)
    paddings = [t.number(its["other"]) for its in steps if its.op in ("eq", "ne")]
    if len(paddings) != 1 or (padding := paddings[0]) is None or padding not in range(2**16):
        return None
    offsets = torch.randint(-2, 3, (_TRIALS, *given.shape), generator=torch.Generator().manual_seed(0)) // 2
    drawn = offsets + int(padding)
    for ids in (*drawn.abs(), drawn[0] + 2**10):
        expected = (ids != padding).cumsum(-1) * (ids != padding) + padding
        if not (t.evaluate(node, {given: ids.to(given.example.dtype)}) == expected).all():
            return None
    x = t.tracked(given)
    return x._replace(value=t.program.call("number_tokens", x=x.value, padding=int(padding)))


@translates("gather")
def _gather(t: Translator, node: Node) -> torch.Tensor:
    """From a tensor with one value throughout, such as RoBERTa's token types, any indices give that value."""
    if (source := t.constant(node.first)) is None or t.number(source) is None:
        raise Unsupported("a manifest has no layer or function for this.")
    return source.flatten()[0].expand(node.shape).clone()


@translates("embedding")
def _embedding(t: Translator, node: Node) -> Tracked:
    return _looked_up(t, node, node["weight"], node["indices"])


def _looked_up(t: Translator, node: Node, table: Node, ids: Node) -> Tracked:
    (rows, width), sources = table.shape, required_source(weight=table)
    if (indices := t.constant(ids)) is not None:
        if indices.dtype == torch.bool or indices.min() < 0:
            raise Unsupported("its indices must be numbers, and none negative.")
        if bias := _relative_bias(t, node, table, indices, sources[""]):
            return bias
    x = _ids(t, ids)
    (y,) = t.program.layer({"kind": "embedding", "num_embeddings": rows, "embedding_dim": width}, sources, x.value)
    return Tracked(y, (*x.view, views.whole(2, width)))


def _relative_bias(t: Translator, node: Node, table: Node, indices: torch.Tensor, source: Source) -> Tracked | None:
    """T5's, if the ids are its buckets of the distance from query to key."""
    buckets, heads = table.shape
    length, owner = indices.shape[-1] if indices.ndim > 1 else 0, t.trace.modules.get(parent(source.prefix))
    distance = getattr(owner, "relative_attention_max_distance", _USUAL_DISTANCE)
    tokens = (its for op in t.program.ops if op.sort == "layer" for its in op.results if its.shape[1:-1] == (length,))
    if length < 2 or buckets < 4 or indices.shape[-2] != length or indices.numel() != length**2:
        return None
    for is_bidirectional in (True, False):
        if (indices == _buckets(length, buckets, distance, is_bidirectional)).all() and (like := next(tokens, None)):
            fields = {"kind": "relative_bias", "heads": heads, "buckets": buckets, "max_distance": distance}
            with t.program.at(node.site._replace(scope=())):  # every block takes it
                (y,) = t.program.layer(fields | {"bidirectional": is_bidirectional}, {"": source}, like)
            _, by_head, queries, keys = views.plain(y.shape)
            return Tracked(y, views.reshaped((queries, keys, by_head), node.shape))
    return None


def _buckets(length: int, count: int, farthest: int, is_bidirectional: bool) -> torch.Tensor:
    ahead = torch.arange(length) - torch.arange(length)[:, None]
    count //= 2 if is_bidirectional else 1
    first, distance = ((ahead > 0) * count, ahead.abs()) if is_bidirectional else (0, (-ahead).clamp(min=0))
    near = count // 2
    far = near + (torch.log(distance.clamp(min=1).float() / near) / math.log(farthest / near) * (count - near)).long()
    return first + torch.where(distance < near, distance, far.clamp(max=count - 1))


@translates("argmax")
def _argmax(t: Translator, node: Node) -> Tracked:
    given, function, options = node.first, "argmax", {}
    while given.op in CASTS and given.first.example.dtype == torch.bool:
        given = given.first
    if given.op == "eq" and (value := t.number(given["other"])) is not None and value == int(value):
        given, function, options = given.first, "find", {"value": int(value)}
    x = t.tracked(given)
    if x.value.type.dtype != "ids" or x.view != views.plain(x.value.shape) or node["dim"] not in (1, -1):
        raise Unsupported("a manifest has it only for the position of a token among ids.")
    y = t.program.call(function, x=x.value, **options)
    return Tracked(y, views.reshaped(views.plain(y.shape), node.shape))


@translates("index")
def _index(t: Translator, node: Node) -> Tracked:
    """`table[ids]`, or `x[arange(batch), positions]`."""
    if node.first.op == "stored" and len(node.first.shape) == 2 and len(node["indices"]) == 1:
        return _looked_up(t, node, node.first, node["indices"][0])
    batch = node.first.shape[0]
    with suppress(ValueError):
        rows, positions = node["indices"]
        every = t.constant(rows)
        if every is not None and every.tolist() == [*range(batch)] and len(node.first.shape) == 3 and positions:
            index = _ids(t, positions)
            if index.value.shape == (batch, 1) and index.shape == (batch,):
                return tracked(t.program.call("take", x=laid_out(t.program, t.tracked(node.first)), index=index.value))
    if y := indexed(t, node):
        return y
    raise Unsupported(
        "a manifest indexes only by fixed indices for each dim, to look up a weight's rows, or to take one token of "
        "each sequence."
    )
