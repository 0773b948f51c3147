"""Lets one class take tiles and rows, where a second would only convert its input and then make the same calls."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import permutations

from shardwright.emit.families import Family, Run
from shardwright.emit.forward import FREE_INPUT
from shardwright.emit.trees import rewritten
from shardwright.emit.views import Body, Maker, Operand, Statement
from shardwright.target.expressions import Call, Name, call

_TO_LAYOUT = Name("ttnn.to_layout")


def with_either_layout(family: Family, arguments: Sequence[Name], layouts: Mapping[Maker, Set[Name]]) -> Family:
    """`layouts` has those in which each layer gets its input."""
    if len(arguments) != 1:
        return family
    runs = {run.users[0]: run for run in family.runs}
    unjoined = set(runs)
    for plain, converting in permutations(list(runs), 2):
        if {plain, converting} <= unjoined and (run := _joined(runs[plain], runs[converting], arguments[0], layouts)):
            unjoined -= {plain, converting}
            runs[plain] = run
            del runs[converting]
    return replace(family, runs=tuple(runs.values()))


def _joined(plain: Run, converting: Run, x: Name, layouts: Mapping[Maker, Set[Name]]) -> Run | None:
    if len(plain.bodies) + len(converting.bodies) > 2:
        return None
    (body,), calls = plain.bodies, converting.bodies[0].statements
    if len(calls) != len(body.statements) + 2:
        return None
    conversion, free, *rest = calls
    change = conversion.expression
    if not (isinstance(change, Call) and change.function == _TO_LAYOUT and conversion.operands == (x,)):
        return None
    _, layout, *others = change.arguments
    if any(layouts[at] != {layout} for at in plain.users) or any(layout in layouts[at] for at in converting.users):
        return None
    if free != Statement(call("ttnn.deallocate", x), condition=FREE_INPUT):
        return None
    if list(_numbered(rest, conversion.targets[0])) != list(_numbered(list(map(_freeing, body.statements)), x)):
        return None
    converted = Call(Name("runtime.converted"), (x, layout, FREE_INPUT, *others), change.keywords)
    first = Statement(converted, (x, FREE_INPUT), conversion.comment, unless_layout=layout)
    return Run((*plain.users, *converting.users), (Body(body.name, (first, *body.statements)),))


def _freeing(statement: Statement) -> Statement:
    """What it does when `free_input` is true."""
    if statement.condition == FREE_INPUT:
        return replace(statement, condition=None)
    return rewritten(statement, lambda node: True if node == FREE_INPUT else None)


def _numbered(statements: Sequence[Statement], x: Name) -> Iterator[str]:
    """Each variable is replaced by the place that set it, so that two runs may name them differently."""
    places: dict[Name, object] = {x: Operand(-1)}

    def place(node: object) -> object:
        return places.get(node) if isinstance(node, Name) else None

    for index, statement in enumerate(statements):
        reads = rewritten(replace(statement, targets=()), place)
        yield repr((reads, len(statement.targets)))  # `==` would take 1 for True and for 1.0
        places |= {target: (Operand(-1), index, number) for number, target in enumerate(statement.targets)}
