"""Groups the layers that can share a constructor, and merges their code.

A family has one class for each run of calls. The first has the constructor, and the others inherit it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from shardwright.emit.drafts import Code
from shardwright.emit.merging import Column, Field, Merger, is_same, outline
from shardwright.emit.trees import nodes
from shardwright.emit.views import DEVICE, MANAGER, Assignment, Body, Conversion, Maker, Statement
from shardwright.target.expressions import Attribute, Call, Expression, Name, call, dict_of, list_of

_MAKE = Name("make")


@dataclass(frozen=True)
class Run:
    """The layers that make the same calls in the same order."""

    users: tuple[Maker, ...]
    bodies: tuple[Body, ...]


@dataclass(frozen=True)
class Family:
    declarations: tuple[Assignment, ...]  # those that all its layers agree on
    attributes: tuple[Assignment, ...]
    conversions: tuple[Conversion, ...]
    runs: tuple[Run, ...]  # the shortest first
    fields: Mapping[str, Column]
    comments: Mapping[Maker, Sequence[str]]  # those that hold for only some of its layers

    @property
    def takes_config(self) -> bool:
        return bool(self.fields or self.comments)


def families(codes: Mapping[Maker, Code]) -> list[Family]:
    return [family_of({at: codes[at] for at in group}) for group in _grouped(codes, map(_constructor, codes.values()))]


def family_of(codes: Mapping[Maker, Code]) -> Family:
    first_pass = Merger()
    family = _Writer(codes, first_pass).family()
    return _Writer(codes, Merger(first_pass)).family() if family.fields else family


def _grouped(makers: Iterable[Maker], keys: Iterable[Hashable]) -> list[list[Maker]]:
    groups = defaultdict(list)
    for maker, key in zip(makers, keys, strict=True):
        groups[key].append(maker)
    return list(groups.values())


def _constructor(code: Code) -> Hashable:
    return (
        (code.name, code.mixins, code.arguments, code.results),
        tuple((its.target, outline(its.expression)) for its in (*code.declarations, *code.attributes)),
        tuple((name, isinstance(makers, tuple)) for name, makers in code.children),
        tuple((its.parameter, its.arguments, outline(its.value)) for its in code.conversions),
    )


def _calls(code: Code) -> Hashable:
    def without_literals(statement: Statement) -> Hashable:
        expression = outline(statement.expression) if statement.op else statement.expression
        return expression, replace(statement, expression=None, comment=None)

    return tuple((body.name, *map(without_literals, body.statements)) for body in code.bodies)


def _places(code: Code) -> Iterator[tuple[Hashable, Statement]]:
    """Each statement with a key that the like statement of another run has too, so that they are written alike."""
    seen: Counter[Hashable] = Counter()
    for body in code.bodies:
        for its in body.statements:
            key = (body.name, its.op, its.result, outline(its.expression) if its.op else its.expression)
            seen[key] += 1
            yield (key, seen[key]), its


def _fitted(conversions: Sequence[Conversion]) -> Assignment | None:
    """Stands for them, if each only pads or reshapes the checkpoint's tensor of its parameter's name."""
    shapes: dict[str, Expression] = {}
    for conversion in conversions:
        tensor = Name(conversion.parameter)
        if conversion.arguments != (tensor,):
            return None
        match conversion.value:
            case Name() as given if given == tensor:
                shapes[tensor.path] = None
            case Call(Name("runtime.pad_to"), (given, shape), ()) if given == tensor:
                shapes[tensor.path] = shape
            case Call(Attribute(given, "reshape"), (tuple() as shape,), ()) if given == tensor and -1 not in shape:
                shapes[tensor.path] = shape
            case _:
                return None
    return Assignment(Name("self._fitted_to"), dict_of(shapes)) if shapes else None


class _Writer:
    def __init__(self, codes: Mapping[Maker, Code], merger: Merger) -> None:
        self._codes, self._merger = codes, merger
        self._first = next(iter(codes.values()))
        self._comments: dict[Maker, list[str]] = defaultdict(list)

    def family(self) -> Family:
        # Whichever part comes first names a field that several use.
        runs, attributes, children = self._runs(), tuple(self._assignments("attributes")), tuple(self._children())
        conversions, declarations = tuple(self._conversions()), tuple(self._assignments("declarations"))
        varying = [its for its in declarations if any(isinstance(node, Field) for node in nodes(its))]
        own = tuple(replace(its, target=Name(f"self.{its.target.path}")) for its in varying)
        shared = tuple(its for its in declarations if its not in varying)
        if fitted := _fitted(conversions):
            own, conversions = (*own, fitted), ()
        return Family(shared, (*own, *attributes, *children), conversions, runs, self._merger.fields, self._comments)

    def _columns(self, part: str) -> Iterator[tuple[Any, Column]]:
        for index, first in enumerate(getattr(self._first, part)):
            yield first, {at: getattr(code, part)[index] for at, code in self._codes.items()}

    def _assignments(self, part: str) -> Iterator[Assignment]:
        for first, column in self._columns(part):
            name = first.target.path.removeprefix("self.").strip("_").lower()
            expression = self._merger.merge({at: its.expression for at, its in column.items()}, name)
            yield Assignment(first.target, expression, self._comment(column))

    def _conversions(self) -> Iterator[Conversion]:
        for first, column in self._columns("conversions"):
            value = self._merger.merge({at: its.value for at, its in column.items()}, first.parameter)
            yield replace(first, value=value)

    def _children(self) -> Iterator[Assignment]:
        for (name, first), column in self._columns("children"):
            target, makers = Name(f"self.{name}"), {at: its for at, (_, its) in column.items()}
            if not isinstance(first, tuple):
                yield Assignment(target, call(self._merger.merge(makers, name), DEVICE, MANAGER))
            elif any(len(set(items)) > 1 for items in makers.values()):
                runs = {at: tuple((maker, len(list(run))) for maker, run in groupby(its)) for at, its in makers.items()}
                if all(2 * len(runs[at]) < len(its) for at, its in makers.items()):
                    items: Expression = call("runtime.in_runs", self._merger.merge(runs, name))
                else:
                    items = self._merger.merge(makers, name)
                yield Assignment(target, call(_MAKE, DEVICE, MANAGER), each=(_MAKE, items))
            else:
                item = name.removesuffix("s") or name
                made = call(
                    self._merger.merge({at: its[0] for at, its in makers.items()}, item, "one"), DEVICE, MANAGER
                )
                copies = self._merger.merge({at: len(its) for at, its in makers.items()}, f"{item}_count")
                if copies == 1:
                    yield Assignment(target, call("ModuleList", list_of(made)))
                else:
                    yield Assignment(target, made, each=(Name("_"), call("range", copies)))

    def _runs(self) -> tuple[Run, ...]:
        places = {at: dict(_places(code)) for at, code in self._codes.items()}
        merged: dict[Hashable, Expression] = {}
        runs = []
        for users in _grouped(self._codes, map(_calls, self._codes.values())):
            written = []
            for place, statement in places[users[0]].items():
                if place not in merged:
                    column = {at: its[place].expression for at, its in places.items() if place in its}
                    merged[place] = self._merger.merge(column, statement.result)
                comment = self._comment({at: places[at][place] for at in users})
                written.append(replace(statement, expression=merged[place], comment=comment))
            rest = iter(written)
            bodies = self._codes[users[0]].bodies
            runs.append(Run(tuple(users), tuple(Body(b.name, tuple(next(rest) for _ in b.statements)) for b in bodies)))
        return tuple(sorted(runs, key=lambda run: len(places[run.users[0]])))

    def _comment(self, column: Mapping[Maker, Assignment | Statement]) -> str | None:
        """One that all agree on stays in the class. The others go to the table."""
        comments = {at: its.comment for at, its in column.items()}
        if is_same(comments):
            return next(iter(comments.values()))
        for at, comment in comments.items():
            if comment and comment not in self._comments[at]:
                self._comments[at].append(comment)
        return None
