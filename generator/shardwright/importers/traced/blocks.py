"""Folds the members of a model's lists into blocks, and equal blocks in a row into one with `repeat`."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from shardwright.importers.traced.forward_text import variable_name
from shardwright.importers.traced.graphs import Graph, identifier, unused_name, written
from shardwright.importers.traced.nodes import Call, is_within, join, parent
from shardwright.importers.traced.program import Op, Value
from shardwright.manifest.kinds import KINDS
from shardwright.manifest.scalars import fold

_MAX_INPUTS = 64


class Folder:
    """It may be given several modules, which then share blocks."""

    def __init__(self) -> None:
        self.blocks: dict[str, dict[str, Any]] = {}

    def folded(self, ops: Sequence[Op], results: Sequence[Value]) -> list[Op]:
        steps, heights = list(ops), dict[Call, int]()
        for op in ops:
            for height, call in enumerate(reversed(op.members)):
                heights[call] = max(heights.get(call, 0), height)
        for height in sorted(set(heights.values())):
            by_class = defaultdict(list)
            for call in (call for call in heights if heights[call] == height):
                by_class[call.cls].append(call)
            for calls in by_class.values():
                steps = _with_repeats(self._with_blocks(steps, results, calls), results)
        return steps

    def _with_blocks(self, steps: list[Op], results: Sequence[Value], calls: Sequence[Call]) -> list[Op]:
        """The calls are of one class, which becomes a block if at least two of them do the same."""
        members, users = defaultdict(list), _users(steps, results)
        for op in steps:
            for call in op.members:
                members[call].append(op)
        by_form: dict[str, dict[Call, Graph]] = defaultdict(dict)
        for call in calls:
            if graph := _graph(call.path, members[call], users):
                by_form[_form(graph)][call] = graph
        if all(len({call.path for call in its}) < 2 for its in by_form.values()):
            return steps
        for graphs in by_form.values():
            steps = self._with_block(steps, graphs)
        return steps

    def _with_block(self, steps: list[Op], graphs: dict[Call, Graph]) -> list[Op]:
        order, inputs, results = _signature(list(graphs.values()))
        graphs = {call: replace(its, inputs=[its.inputs[place] for place in order]) for call, its in graphs.items()}
        fields = {call: written(graph, inputs, results) for call, graph in graphs.items()}
        first = next(iter(graphs))
        shared = _common([{**its, "forward": fields[first]["forward"]} for its in fields.values()])
        definition, kind = {"inputs": inputs, **shared}, ""
        for call, graph in graphs.items():
            op = Op("block", call.path, graph.ops[0].site, dict(zip(inputs, graph.inputs, strict=True)))
            if (gathered := _gathered(steps, graph.ops, op)) is None:
                continue
            kind = kind or self._named(first.cls, definition)
            own = _difference({**fields[call], "forward": shared["forward"]}, shared)
            scope = op.site.scope[: op.site.scope.index(call)]
            op.site = op.site._replace(scope=scope, variables=tuple(results))
            op.fields, op.content, op.results, steps = {"kind": kind, **own}, [graph], tuple(graph.results), gathered
        for op in (op for op in steps if op.sort == "block"):
            for value in op.results:
                value.op = op
        return steps

    def _named(self, cls: str, definition: dict[str, Any]) -> str:
        for name, other in self.blocks.items():
            if other == definition:
                return name
        words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])(?![A-Z]{2}[a-z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", cls).lower()
        stem = identifier(words, "block")
        name = unused_name(f"{stem}_block" if fold(stem) in map(fold, KINDS) else stem, self.blocks)
        self.blocks[name] = definition
        return name


def _users(steps: Sequence[Op], results: Sequence[Value]) -> dict[Value, set[Op | None]]:
    users: dict[Value, set[Op | None]] = defaultdict(set, {value: {None} for value in results})
    for op in steps:
        for value in op.operands:
            users[value].add(op)
    return users


def _graph(path: str, ops: Sequence[Op], users: dict[Value, set[Op | None]]) -> Graph | None:
    inside = set(ops)
    layers = sum(2 if op.sort == "block" else op.sort == "layer" for op in ops)
    inputs = list(dict.fromkeys(value for op in ops for value in op.operands if value.op not in inside))
    results = [value for op in ops for value in op.results if users[value] - inside]
    has_own_weights = all(is_within(op.name, path) for op in ops if op.sort in ("layer", "block", "parameter"))
    passes_tensor_on = any(value.op.sort in ("parameter", "constant") for value in results)
    # A conv with its norm reads better in the block around it.
    is_small = layers < (2 if ops and ops[0].members[0].path == path else 3)
    if is_small or not 0 < len(inputs) <= _MAX_INPUTS or not has_own_weights or passes_tensor_on:
        return None
    return Graph(path, ops, inputs, results)


def _form(graph: Graph) -> str:
    """All that the uses of one block must share. They may differ in the fields of their layers."""
    inputs, results = (
        [f"{stem}{n}" for n in range(len(its))] for stem, its in (("input", graph.inputs), ("result", graph.results))
    )
    fields = written(graph, inputs, results, is_canonical=True)
    return repr(
        (fields["forward"], [(name, its["kind"]) for name, its in fields["layers"].items()], fields.get("keys"))
    )


def _signature(graphs: Sequence[Graph]) -> tuple[list[int], list[str], list[str]]:
    """The order of the inputs, and their names and the results'. A result that feeds the next copy names its input."""
    first, carried = graphs[0], dict[int, int]()
    for one, other in itertools.pairwise(graphs):
        found = {place: other.inputs.index(its) for place, its in enumerate(one.results) if its in other.inputs}
        carried = max(carried, found, key=len)
    for place, result in enumerate(first.results) if not carried else ():
        alike = (its for its in first.inputs if its.names == result.names)
        free = [its for its in map(first.inputs.index, alike) if its not in carried.values()]
        carried |= {place: free[0]} if free else {}
    order = sorted(
        range(len(first.inputs)),
        key=lambda place: (
            place not in carried.values(),
            -len(first.inputs[place].shape) if place in carried.values() else 0,
        ),
    )
    stems = {place: "x" if len(carried) == 1 else _name(first.results[result]) for result, place in carried.items()}
    for op in first.ops:  # such as `mask` and `cos`
        for name, value in op.arguments.items() if op.sort in ("layer", "block") else ():
            if name != "x" and value in first.inputs:
                stems.setdefault(first.inputs.index(value), name)
    inputs: dict[int, str] = {}
    for place in order:
        inputs[place] = unused_name(stems.get(place) or _name(first.inputs[place]), inputs.values())
    results: list[str] = []
    for place, value in enumerate(first.results):
        results.append(
            inputs[carried[place]] if place in carried else unused_name(_name(value), [*inputs.values(), *results])
        )
    return order, list(inputs.values()), results


def _name(value: Value) -> str:
    return variable_name(value.op, value.op.results.index(value))


def _common(mappings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A use of a block can add to its fields and replace them, but it cannot take any away."""
    shared = {}
    for name in (name for name in mappings[0] if all(name in its for its in mappings)):
        values = [its[name] for its in mappings]
        if all(isinstance(its, dict) for its in values):
            if name == "shape" and any([*its] != [*values[0]] for its in values):  # the order of its dims counts
                continue
            shared[name] = _common(values)
        elif not any(isinstance(its, dict) for its in values):
            shared[name] = _usual(values)
    return shared


def _usual(values: Sequence[Any]) -> Any:
    texts = [*map(repr, values)]
    return values[texts.index(Counter(texts).most_common(1)[0][0])]


def _difference(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _difference(value, shared[name]) if isinstance(value, dict) and name in shared else value
        for name, value in own.items()
        if name not in shared or value != shared[name]
    }


def _gathered(steps: Sequence[Op], members: Collection[Op], replacement: Op) -> list[Op] | None:
    """The steps with one in place of the members. None if another step has to run between two of those."""
    inside = set(members)
    places = [place for place, op in enumerate(steps) if op in inside]
    dependent: set[Value] = set()  # on a member
    outside: set[Value] = set()  # those of them that other steps make
    before, after = list[Op](), list[Op]()
    for op in steps[places[0] : places[-1] + 1]:
        if op in inside:
            if not outside.isdisjoint(op.operands):
                return None
            dependent.update(op.results)
        elif dependent.isdisjoint(op.operands):
            before.append(op)
        else:
            after.append(op)
            dependent.update(op.results)
            outside.update(op.results)
    return [*steps[: places[0]], *before, replacement, *after, *steps[places[-1] + 1 :]]


def _with_repeats(steps: list[Op], results: Sequence[Value]) -> list[Op]:
    users, blocks = _users(steps, results), [op for op in steps if op.sort == "block" and "repeat" not in op.fields]
    names = Counter(op.name for op in blocks)
    by_name = {op.name: op for op in blocks if names[op.name] == 1}
    folded: set[Op] = set()
    for first in (op for op in by_name.values() if op.name.rpartition(".")[2].isdigit() and op not in folded):
        run, prefix, start = [first], parent(first.name), int(first.name.rpartition(".")[2])
        while (following := by_name.get(join(prefix, str(start + len(run))))) and _follows(run[-1], following, users):
            run.append(following)
        numbering = {"repeat": len(run), "first": start} if start else {"repeat": len(run)}
        op = replace(first, name=prefix, fields={"kind": first.fields["kind"], **numbering, **first.fields})
        # A later run needs a name of its own, and an entry in `keys`.
        if len(run) > (2 if start else 1) and (gathered := _gathered(steps, run, op)):
            folded.update(run)
            op.results, op.content, steps = run[-1].results, [its.content[0] for its in run], gathered
            for value in op.results:
                value.op = op
    return steps


def _follows(one: Op, other: Op, users: dict[Value, set[Op | None]]) -> bool:
    carried = dict(zip(one.site.variables, one.results, strict=True))
    is_private = all(users[value] == {other} for value in one.results)
    return is_private and (other.fields, other.members, other.arguments) == (
        one.fields,
        one.members,
        one.arguments | carried,
    )
