"""Recognises attention by what it computes: torch's fused op, or two products around a softmax."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged, renamed
from shardwright.importers.traced.aten.arithmetic import combined, operand, reduced
from shardwright.importers.traced.aten.layers import linear, required_source, row_layer, stored_source
from shardwright.importers.traced.aten.logic import chosen, triangle
from shardwright.importers.traced.aten.masks import Masking, Term, add_term, hiding
from shardwright.importers.traced.aten.products import product, softmax, transposed
from shardwright.importers.traced.aten.streams import projected_attention, the_one, unscaled, unturned
from shardwright.importers.traced.nodes import Node, join
from shardwright.importers.traced.program import Value
from shardwright.importers.traced.translator import HIDDEN, Translator, before_copies, translates
from shardwright.importers.traced.views import Group, Run

_PRODUCTS = ("matmul", "bmm", "baddbmm")
_MAX_STEPS = 12  # from the scores to their softmax


class _Scores(NamedTuple):
    product: Node
    scale: float = 1
    terms: tuple[Term, ...] = ()


@translates("scaled_dot_product_attention")
def _fused(t: Translator, node: Node) -> Tracked:
    if node["dropout_p"]:
        raise Unsupported("it drops scores at random, even in eval mode.")
    q, k, v = (t.tracked(its) for its in node.args[:3])
    if node["enable_gqa"]:
        repeats = views.repeated(q.shape[-3] // k.shape[-3])
        k, v = (its._replace(view=(*its.view[:-3], its.view[-3] + repeats, *its.view[-2:])) for its in (k, v))
    terms = [Term(node["attn_mask"], (*node.shape[:-1], k.shape[-2]))] if node["attn_mask"] else []
    scale = q.shape[-1] ** -0.5 if node["scale"] is None else node["scale"]
    try:
        y = _attended(t, node, (q, k, v), scale, terms, node["is_causal"])
    except Unsupported:
        y = _spelt_out(t, node, (q, k, v), scale)
    is_pattern = y.value.op["score_bias"] or y.value.made_by("matmul")
    return _without_blind_queries(t, y, node["attn_mask"]) if terms and is_pattern else y


def _without_blind_queries(t: Translator, y: Tracked, mask: Node) -> Tracked:
    """torch gives zeros for a query that sees no key, such as padding that lies beyond a sliding window."""
    if mask.example.dtype != torch.bool or ((fixed := t.constant(mask)) is not None and fixed.any(-1).all()):
        return y
    seen = t.tracked(mask)
    if len(seen.view) < 2 or not views.real(seen.view[-2]):
        return y
    with t.program.at(mask.site):
        sees = reduced(t.program, "amax", seen, [len(seen.view) - 1])
    return combined(t.program, "multiply", y, sees._replace(view=views.expanded(sees.view, y.shape)))


def _spelt_out(t: Translator, node: Node, given: Sequence[Tracked], scale: float) -> Tracked:
    """What the `attention` layer cannot do, such as values that are wider than the keys."""
    program, (q, k, v), mask = t.program, given, node["attn_mask"]
    scores = combined(program, "multiply", product(program, q, transposed(k)), scale)
    if node["is_causal"]:
        scores = chosen(program, triangle(program, scores.shape, "le"), scores, HIDDEN)
    if mask and mask.example.dtype == torch.bool:
        scores = chosen(program, operand(t, mask, scores.shape), scores, HIDDEN)
    elif mask:
        scores = combined(program, "add", scores, operand(t, mask, scores.shape))
    return product(program, softmax(program, scores, -1), v)


@translates("matmul", "bmm", "mm", "mv", "dot")
def _product(t: Translator, node: Node) -> Tracked:
    left, right = node.args[:2]
    if t.starts[right] == {None} and len(right.shape) == 2:
        return linear(t, left, right, None, transposed=True)
    if stored_source(weight=left) and len(left.shape) == 2 and len(right.shape) > 1:
        return _of_columns(t, left, t.tracked(right))
    weights = _before_reshapes(left)
    is_softmax = weights.op in ("softmax", "_softmax") and weights["dim"] in (-1, len(weights.shape) - 1)
    if not is_softmax or not (scores := _scores(t, weights.first, _MAX_STEPS)):
        return product(t.program, t.tracked(left), t.tracked(right))
    operands = (*scores.product.args[-2:], right)
    if all(len(its.shape) >= 2 for its in operands):  # a vector has no dim of tokens
        with suppress(Unsupported):
            q, k, v = map(t.tracked, operands)
            return _attended(t, node, (q, transposed(k), v), scores.scale, scores.terms, False)
    return product(t.program, t.tracked(left), t.tracked(right))


def _of_columns(t: Translator, matrix: Node, x: Tracked) -> Tracked:
    """A weight on the left, such as a mel basis, is a linear layer of the last dim but one."""
    fields = {"kind": "linear", "out_features": matrix.shape[0], "bias": False}
    y = row_layer(t, x._replace(view=views.moved(x.view, -2, -1)), fields, required_source(weight=matrix))
    return y._replace(view=views.moved(y.view, -1, -2))


def _before_reshapes(node: Any) -> Any:
    """Those that only regroup the batch and the heads."""
    node = before_copies(node)
    while isinstance(node, Node) and node.op in ("view", "reshape") and node.first.shape[-2:] == node.shape[-2:]:
        node = before_copies(node.first)
    return node


def _scores(t: Translator, node: Any, steps: int) -> _Scores | None:
    node = _before_reshapes(node)
    if not isinstance(node, Node) or not steps:
        return None
    if node.op in _PRODUCTS:
        beta = node.named.get("beta", 0)
        terms = (Term(node.first, node.shape),) if beta else ()
        return _Scores(node, node.named.get("alpha", 1), terms) if beta in (0, 1) else None
    if hidden := hiding(t, node, node.shape):
        found = _scores(t, hidden[0], steps - 1) if hidden[0].shape == node.shape else None
        return found and found._replace(terms=(*found.terms, hidden[1]))
    if node.op not in ("add", "mul", "div") or node.named.get("alpha", 1) != 1 or node.named.get("rounding_mode"):
        return None
    for inner, other in [node.args[:2], node.args[1::-1]][: 1 if node.op == "div" else 2]:
        if isinstance(inner, Node) and inner.shape == node.shape and (found := _scores(t, inner, steps - 1)):
            number = t.number(other)
            if node.op == "add":  # a number leaves the softmax as it is
                return found if number is not None else found._replace(terms=(*found.terms, Term(other, node.shape)))
            if number and not found.terms:
                return found._replace(scale=found.scale * number if node.op == "mul" else found.scale / number)
    return None


class _Heads(NamedTuple):
    rows: Tracked  # viewed as [batch, tokens, features]
    distinct: int
    roles: list[tuple[bool, int]]  # the leading runs: whether each counts heads, and its size


def _heads(t: Translator, x: Tracked) -> _Heads:
    last, head_dim = len(x.value.shape) - 1, x.shape[-1]
    features, lead = views.whole(last, x.value.shape[-1]), views.flat(x.view[:-2])
    is_in_heads = x.view[-1] == views.whole(last, head_dim) and all(run.dim != last for run in x.view[-2])
    by_head = tuple(run for run in lead if run.dim == last)
    if x.is_unsettled or not is_in_heads or views.flat([by_head, x.view[-1]]) != features:
        return _heads(t, _with_heads_in_features(t, x))
    roles: list[tuple[bool, int]] = []
    batch: list[Run] = []
    for place, run in enumerate(lead):
        # Values that repeat just after all the heads, or in their place, are shared KV heads.
        follows_heads = place > 0 and by_head[-1:] == (lead[place - 1],)
        is_only_head = len(x.view) > 3 and x.view[-3] == (run,) and x.value.shape[-1] == head_dim
        is_head = run.dim == last or (run.dim is None and (follows_heads or is_only_head))
        size = run.size * (roles.pop()[1] if roles and roles[-1][0] == is_head else 1)
        roles.append((is_head, size))
        batch += [] if is_head else [run]
    return _Heads(x._replace(view=(views.merged(batch), x.view[-2], features)), x.value.shape[-1] // head_dim, roles)


def _with_heads_in_features(t: Translator, x: Tracked) -> Tracked:
    """Takes the dim before the tokens as the heads."""
    heads: Group = views.real(x.view[-3]) if len(x.view) > 3 else ()
    batch = x.view[:-3] if len(x.view) > 3 else x.view[:-2]
    goal = views.flat(batch), x.view[-2], views.flat([heads, x.view[-1]])
    if any(views.real(group) != group for group in goal):
        raise Unsupported("its queries, keys or values repeat.")
    return Tracked(arranged(t.program, x, goal), views.rebased(x.view, goal))


def _attended(
    t: Translator, node: Node, given: Sequence[Tracked], scale: float, terms: Sequence[Term], is_causal: bool
) -> Tracked:
    q, k, v = (_heads(t, its) for its in given)
    roles = the_one((its.roles for its in (q, k, v)), "queries', keys' and values' batches or heads")
    head_dim = the_one((its.shape[-1] for its in given), "sizes of query and value heads")
    kv_heads = the_one((k.distinct, v.distinct), "numbers of key and value heads")
    if q.distinct != math.prod(size for is_head, size in roles if is_head):
        raise Unsupported("its query heads repeat.")
    batch, queries, keys = *q.rows.shape[:2], k.rows.shape[1]
    if terms and [is_head for is_head, _ in roles] not in ([], [True], [False], [False, True]):
        raise Unsupported("it has a mask, and its heads come before its batch.")
    masking = Masking(is_causal)
    for term in terms:
        add_term(t, masking, term, (batch, q.distinct, queries, keys))
    if masking.masks[1:] or (masking.is_causal and queries != keys):
        raise Unsupported("it has several masks, or is causal with more keys than queries.")
    further = {"mask": masking.masks[0]} if masking.masks else {}
    for bias in masking.biases:
        if other := further.get("score_bias"):
            bias = t.program.call("add", left=other, right=renamed(t.program, bias, other.names))
        further["score_bias"] = bias
    heads = []
    for its in (q, k):
        value, factor = unscaled(its.rows.value)
        if value.made_by("rope") and its.rows.view[1] != views.flat(views.plain(value.shape)[1:-1]):
            # The layer would turn each token by its new position.
            raise Unsupported("it regroups its tokens after their rotary embeddings.")
        heads.append(its.rows._replace(value=value))
        scale *= factor
    fields: dict[str, Any] = {
        "kind": "attention",
        "heads": q.distinct,
        "head_dim": head_dim,
        "causal": masking.is_causal,
    }
    fields |= {"kv_heads": kv_heads} if kv_heads != q.distinct else {}
    fields |= {} if math.isclose(scale, head_dim**-0.5, rel_tol=1e-6) else {"scale": scale}
    fields |= dict.fromkeys(further, True)
    try:
        y = projected_attention(t.program, [*heads, v.rows], dict(fields), further)
    except Unsupported as error:
        try:
            y = _bare_attention(t, node, [*heads, v.rows], fields, further)
        except Unsupported:
            raise error from None
    rows, tokens, features = views.plain(y.shape)
    by_head, each_head = views.reshaped([features], (q.distinct, head_dim))
    parts = {
        role: iter(views.reshaped([group], [size for its, size in roles if its == role]))
        for role, group in ((True, by_head), (False, rows))
    }
    return Tracked(y, views.reshaped([*(next(parts[is_head]) for is_head, _ in roles), tokens, each_head], node.shape))


def _bare_attention(
    t: Translator, node: Node, heads: Sequence[Tracked], fields: dict[str, Any], further: dict[str, Value]
) -> Value:
    """Its projections, and whatever follows them, stay layers of their own."""
    values, ropes = zip(*(unturned(its.value, fields["head_dim"]) for its in heads[:2]), strict=True)
    if rope := the_one(ropes, "queries' and keys' rotary embeddings"):
        fields, further = (
            fields | {"rope": dict(rope.settings)},
            further | dict(zip(("cos", "sin"), rope.tables, strict=False)),
        )
    inputs = [
        arranged(t.program, its._replace(value=value), its.view)
        for its, value in zip(heads, (*values, heads[2].value), strict=True)
    ]
    return t.program.layer(fields | {"projections": False}, join(node.site.path, "attend"), *inputs, **further)[0]
