"""Tells what a tensor that is applied to attention's scores does. Models build masks in many ways, so each is run."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged
from shardwright.importers.traced.aten.logic import chosen
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Value
from shardwright.importers.traced.translator import HIDDEN, Translator, before_copies

_HIDES = -1e4  # a bias of this or less leaves a key no weight
_TRIALS = 4


class Term(NamedTuple):
    """A bias, or bools that say which keys are seen."""

    node: Node
    shape: tuple[int, ...]  # of the scores
    is_inverted: bool = False  # the bools say which are hidden


class _Form(NamedTuple):
    is_causal: bool
    hides_ones: bool  # as torch's `key_padding_mask` does. transformers' masks hide their zeros


@dataclass
class Masking:
    is_causal: bool = False
    masks: list[Value] = field(default_factory=list)
    biases: list[Value] = field(default_factory=list)


def add_term(t: Translator, masking: Masking, term: Term, scores: tuple[int, int, int, int]) -> None:
    """`scores` is [batch, heads, queries, keys]."""
    node = before_copies(term.node)
    starts = [its and t.tracked(its) for its in t.starts[node]]
    if all(its and its.value.type.dtype == "mask" for its in starts):
        if (key := (node, term[1:], scores)) not in t.recognised:
            t.recognised[key] = _probed(t, term._replace(node=node), scores)
        if found := t.recognised[key]:
            masking.is_causal |= found.is_causal
            for mask in (its.value for its in starts if its):
                mask = t.program.call("subtract", left=1, right=mask) if found.hides_ones else mask
                masking.masks += [] if mask in masking.masks else [mask]
            return
    elif parts := _parts(t, term._replace(node=node)):
        for part in parts:
            add_term(t, masking, part, scores)
        return
    x = t.tracked(node)
    if node.example.dtype == torch.bool:  # any other pattern, such as a sliding window
        with t.program.at(node.site):
            x = chosen(t.program, x, *((HIDDEN, 0) if term.is_inverted else (0, HIDDEN)))
    masking.biases.append(_bias(t, x, term, scores))


def hiding(t: Translator, node: Node, shape: tuple[int, ...]) -> tuple[Node, Term] | None:
    """For a `where` or a `masked_fill` that hides keys: the tensor that it keeps elsewhere, and its mask."""

    def hides(value: object) -> bool:
        return (number := t.number(value)) is not None and number <= _HIDES

    if node.op == "masked_fill" and hides(node["value"]):
        return node.first, Term(node["mask"], shape, True)
    if node.op == "where" and len(node.args) == 3:
        for kept, other, is_inverted in ((*node.args[1:], False), (*node.args[:0:-1], True)):
            if isinstance(kept, Node) and hides(other):
                return kept, Term(node.first, shape, is_inverted)
    return None


def _parts(t: Translator, term: Term) -> list[Term]:
    node = term.node
    if found := hiding(t, node, term.shape):
        return [Term(found[0], term.shape), found[1]]
    if node.op == "expand":
        return [term._replace(node=node.first)]
    is_sum = node.op == "add" and node["alpha"] == 1 and len(node.inputs) == 2 and node.example.is_floating_point()
    return [Term(its, term.shape) for its in node.inputs] if is_sum else []


def _bias(t: Translator, x: Tracked, term: Term, scores: tuple[int, ...]) -> Value:
    view = views.reshaped(views.expanded(x.view, term.shape), scores)
    return arranged(t.program, x, tuple(group if views.real(group) else () for group in view))


def _probed(t: Translator, term: Term, scores: tuple[int, int, int, int]) -> _Form | None:
    """None if it does anything but hide the future, and the keys that its input marks."""
    batch, _, queries, keys = scores
    inputs = [its for its in t.starts[term.node] if its]
    if len(inputs) > 1 or any(its.shape not in ((batch, keys), (1, keys)) for its in inputs):
        return None

    def fits(form: _Form, kept: torch.Tensor) -> bool:
        result = t.evaluate(term.node, {its: (kept != form.hides_ones).to(its.example.dtype) for its in inputs})
        if result.dtype == torch.bool:
            seen = result != term.is_inverted
        elif not ((seen := result == 0) | (result <= _HIDES)).all():
            return False
        expected = kept[:, None, None, :].expand(-1, 1, queries, keys)
        expected = expected.tril() if form.is_causal else expected
        # A query that sees no key has no defined result.
        return bool(((seen.expand(term.shape).reshape(scores) == expected) | ~expected.any(-1, keepdim=True)).all())

    trials = [torch.ones(inputs[0].shape if inputs else (1, keys), dtype=torch.bool)]
    if inputs:
        drawn = torch.rand(_TRIALS, *inputs[0].shape, generator=torch.Generator().manual_seed(0)) < 0.5
        trials += [*drawn, *(drawn[0].sort(descending=is_padded_last).values for is_padded_last in (True, False))]
    forms = {_Form(is_causal, ones) for is_causal in (False, queries == keys) for ones in (False, bool(inputs))}
    return next((form for form in sorted(forms) if all(fits(form, kept) for kept in trials)), None)
