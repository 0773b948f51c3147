"""Rewrites a trace so that no op changes a tensor.

Export points the later readers of a tensor at the op that wrote to it, but not the readers of its views, or of what it
is a view of. Here they get a new tensor, made by `scatter` ops: each gives a tensor with one of its views replaced.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_aggregate

from shardwright.importers.traced.nodes import Node

_STARTS = ("input", "stored", "literal")


def without_writes(nodes: Sequence[Node], results: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """An op keeps `is_in_place` only if it changes the model's own tensors, or does not say what it changes."""
    if not any(node.is_in_place for node in nodes):
        return list(nodes), list(results)
    rewriter = _Rewriter()
    for node in nodes:
        rewriter.add(node)
    results = [rewriter.latest(its) for its in results]
    live = set(results)
    for node in reversed(rewriter.nodes):
        if node in live or node.op in _STARTS or node.is_in_place:
            live.update((node, *node.inputs))
    kept = [node for node in rewriter.nodes if node in live]
    for node in kept:
        for its in node.inputs:
            its.users.append(node)
    return kept, results


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._latest: dict[Node, Node] = {}  # of each traced node that is no view
        self._views: dict[tuple[Node, Node], Node] = {}  # by the traced view, and the latest of what it views
        self._written: dict[Node, Node] = {}  # what each traced write wrote to, and so stands for
        self._operands: dict[Node, dict[Node, Node]] = {}  # of each traced view, as they were when it was taken

    def add(self, traced: Node) -> None:
        operands, viewed = {its: self.latest(its) for its in traced.inputs}, _viewed(traced)
        is_write = traced.is_in_place and torch.Tag.inplace_view not in traced.target.tags
        if viewed and not is_write:
            self._operands[traced] = operands
            self.latest(traced)
        elif viewed and self._root(viewed).op not in ("stored", "literal"):
            self._write(viewed, self._copy(traced, operands))
            self._written[traced] = viewed
        else:
            self._latest[traced] = self._copy(traced, operands)
            self._latest[traced].is_in_place = is_write

    def latest(self, traced: Node) -> Node:
        """What a reader gets now."""
        traced = self._resolved(traced)
        if traced in self._latest:
            return self._latest[traced]
        viewed = _viewed(traced)
        assert viewed
        if (key := (traced, self.latest(viewed))) not in self._views:
            self._views[key] = self._copy(traced, self._operands[traced] | {viewed: key[1]})
        return self._views[key]

    def _resolved(self, traced: Node) -> Node:
        while traced in self._written:
            traced = self._written[traced]
        return traced

    def _root(self, traced: Node) -> Node:
        traced = self._resolved(traced)
        return self._root(viewed) if traced not in self._latest and (viewed := _viewed(traced)) else traced

    def _write(self, traced: Node, value: Node) -> None:
        traced = self._resolved(traced)
        if traced in self._latest:
            self._latest[traced] = value
            return
        view, viewed = self.latest(traced), _viewed(traced)
        assert viewed
        steps = [view.first, view] if traced.op == "getitem" else [view]  # one part of a split
        viewed = _viewed(viewed) if traced.op == "getitem" else viewed
        assert viewed
        before = self.latest(viewed)
        if viewed.shape != traced.shape or viewed.example.stride() != traced.example.stride():
            target, operands = partial(_scattered, steps, before), (before, value)
            value = Node("scatter", value.site, viewed.example, target, operands, {}, {"steps": steps}, operands)
            self.nodes.append(value)
        self._write(viewed, value)

    def _copy(self, traced: Node, operands: dict[Node, Node]) -> Node:
        parts: Any = (traced.args, dict(traced.kwargs), dict(traced.named))
        args, kwargs, named = map_aggregate(parts, lambda its: operands.get(its, its) if isinstance(its, Node) else its)
        target = partial(_on_copies, traced.target) if traced.is_in_place and not _is_random(traced) else traced.target
        inputs = tuple(dict.fromkeys(operands.values()))
        self.nodes.append(Node(traced.op, traced.site, traced.example, target, args, kwargs, named, inputs))
        return self.nodes[-1]


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in node.target.tags


def _viewed(node: Node) -> Node | None:
    """The operand that it is a view of, or writes to."""
    storage = _storage(node.example)
    return next((its for its in node.inputs if storage and _storage(its.example) == storage), None)


def _storage(example: Any) -> int | None:
    """Of a tensor, or of the parts of one."""
    items = example if isinstance(example, list | tuple) else [example]
    found = {its.untyped_storage()._cdata if torch.is_tensor(its) else None for its in items}
    return found.pop() if len(found) == 1 else None


def _on_copies(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_aggregate((args, kwargs), lambda its: its.clone() if torch.is_tensor(its) else its)
    return op(*args, **kwargs)


def _scattered(steps: Sequence[Node], start: Node, whole: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Taking the same view of the values' positions shows where each belongs."""
    places = {start: torch.arange(whole.numel()).reshape(whole.shape)}
    for step in steps:
        places[step] = step.run(places)
    return whole.flatten().index_put((places[steps[-1]].flatten(),), value.flatten().to(whole.dtype)).view(whole.shape)
