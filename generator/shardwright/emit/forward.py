"""Lays out a plan's steps as the statements of a `forward`, and names its variables."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby

from shardwright.emit.literal import resolved
from shardwright.emit.variables import Variables
from shardwright.emit.views import Operand, Statement
from shardwright.steps.liveness import step_inputs
from shardwright.steps.records import LayerPlan, Step, Value
from shardwright.target.expressions import Call, Expression, Index, Name, Slice, Symbol, symbols

FREE_INPUT = Name("free_input")
ITEM = Name("block")  # the template's loop variable
MIN_LOOP = 4  # fewer calls read better written out


def statements(plan: LayerPlan, member: Callable[[Symbol], Expression]) -> tuple[Statement, ...]:
    """A variable takes the name that its value would like, unless one that is still needed has it."""
    last_use = {value.id: index for index, step in enumerate(plan.steps) for value in step_inputs(step)}
    last_use.update((value.id, len(plan.steps)) for value in plan.outputs)
    names = {value.id: value.name for value in plan.inputs}
    variables = Variables({value.name: last_use.get(value.id, 0) for value in plan.inputs})

    def meaning(symbol: Symbol) -> Expression:
        return Name(names[symbol.id]) if isinstance(symbol, Value) else member(symbol)

    body = []
    for index, step in enumerate(plan.steps):
        is_op = not step.child and not step.frees
        statement = _op(step, meaning) if is_op else Statement(resolved(step.expression, meaning))
        for value in step.results:
            names[value.id] = variables.take(value.name, index, last_use.get(value.id, 0))
        targets = tuple(Name(names[value.id]) for value in step.results)
        body.append(_with_free(replace(statement, targets=targets, comment=step.comment), step, plan))

    results = tuple(meaning(value) for value in plan.outputs)
    body = _with_loops(body, plan.children)
    if body[-1].targets == results and not body[-1].loop:
        return (*body[:-1], replace(body[-1], targets=(), returns=True))
    return (*body, Statement(results[0] if len(results) == 1 else results, returns=True))


def _op(step: Step, meaning: Callable[[Symbol], Expression]) -> Statement:
    tensors = list(dict.fromkeys(meaning(part) for part in symbols(step.expression) if isinstance(part, Value)))

    def abstract(symbol: Symbol) -> Expression:
        return Operand(tensors.index(meaning(symbol))) if isinstance(symbol, Value) else meaning(symbol)

    return Statement(
        resolved(step.expression, abstract),
        op=step.kind,
        result=step.results[0].name if step.results else "",
        results=len(step.results),
        operands=tuple(tensor for tensor in tensors if isinstance(tensor, Name)),
    )


def _with_free(statement: Statement, step: Step, plan: LayerPlan) -> Statement:
    if not step.frees:
        return statement
    is_callers = step.frees[0].buffer in plan.given_up_buffers
    if not step.child:
        return replace(statement, condition=FREE_INPUT) if is_callers else statement
    assert isinstance(statement.expression, Call)
    keywords = ((FREE_INPUT.path, FREE_INPUT if is_callers else True),)
    return replace(statement, expression=replace(statement.expression, keywords=keywords))


def _with_loops(body: Sequence[Statement], children: Collection[str]) -> list[Statement]:
    """Equal calls of one list's items, in order, become a loop."""

    def pattern(numbered: tuple[int, Statement]) -> tuple[int, Expression, Statement]:
        position, statement = numbered
        match statement.expression:
            case Call(Index(owner, int(item))) as expression:
                return position - item, owner, replace(statement, expression=replace(expression, function=ITEM))
        return position, None, statement

    result = []
    for (offset, items, general), group in groupby(enumerate(body), pattern):
        run = list(group)
        if len(run) < MIN_LOOP or not isinstance(items, Name):
            result += [statement for _, statement in run]
            continue
        start, stop = run[0][0] - offset, run[-1][0] - offset + 1
        has_more = f"{items.path.removeprefix('self.')}.{stop}" in children
        part = Slice(start or None, stop if has_more else None)
        result.append(replace(general, loop=Index(items, part) if start or has_more else items))
    return result
