"""Writes the first calls once, where all the classes of a family begin alike. Each then has only its own ending."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from shardwright.emit.buckets import BUCKET
from shardwright.emit.families import Family
from shardwright.emit.forward import FREE_INPUT
from shardwright.emit.trees import nodes
from shardwright.emit.views import FORWARD, Body, Statement
from shardwright.target.expressions import Name, call

_ENDING = Name("_finish")
_MIN_OPENING = 4  # fewer statements read better repeated
_MAX_TENSORS = 3  # handing over more takes as many lines as it saves


def with_one_opening(family: Family, arguments: Sequence[Name]) -> Family:
    if len(family.runs) < 2 or any(len(run.bodies) > 1 for run in family.runs):
        return family
    bodies = [run.bodies[0].statements for run in family.runs]
    columns = zip(*(body[:-1] for body in bodies), strict=False)
    opening = tuple(column[0] for column in takewhile(lambda its: len(set(map(repr, its))) == 1, columns))
    endings = [body[len(opening) :] for body in bodies]
    needed = {name for ending in endings for name in _read_before_set(ending)}
    known = dict.fromkeys((*arguments, *(target for its in opening for target in its.targets)))
    tensors = tuple(name for name in known if name in needed and name != FREE_INPUT)
    if len(opening) < _MIN_OPENING or len(tensors) > _MAX_TENSORS or BUCKET in needed:
        return family
    first, *others = (
        replace(run, bodies=(Body(_ENDING, ending, tensors),)) for run, ending in zip(family.runs, endings, strict=True)
    )
    forward = Body(FORWARD, (*opening, Statement(call(f"self.{_ENDING.path}", *tensors, FREE_INPUT), returns=True)))
    return replace(family, runs=(replace(first, bodies=(forward, *first.bodies)), *others))


def _read_before_set(statements: Sequence[Statement]) -> Iterator[Name]:
    own: set[Name] = set()
    for statement in statements:
        paths = (node.path for node in nodes(replace(statement, targets=())) if isinstance(node, Name))
        yield from {Name(path.partition(".")[0]) for path in paths} - own
        own.update(statement.targets)
