"""Writes ops as a `forward`, with short expressions and the variable names of the model's own code."""

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from shardwright.importers.traced.program import SYMBOLS, Op, Value, number_text
from shardwright.manifest.functions import FUNCTIONS
from shardwright.manifest.names import IDENTIFIER, RESERVED_VARIABLES

MAX_LINE_WIDTH = 100
MAX_WIDTH = 80  # of an expression that becomes part of another
MAX_NESTED_LAYERS = 3

_PRECEDENCE = {"add": 1, "subtract": 1, "multiply": 2, "divide": 2}
_SHORTER = {"encoder_hidden_states": "context", "hidden_states": "x", "hidden_state": "x"}
_DIMS = ("batch", "sequence", "height", "width", "time", "features", "text", "part")


def variable_name(op: Op, position: int = 0) -> str:
    """As the model's code calls this result."""
    name = op.site.variables[position] if len(op.site.variables) == len(op.results) else ""
    if op.sort == "layer" and op.fields["kind"] == "rotary_tables":
        name = ("cos", "sin")[position]
    return shortened(op.name.rpartition(".")[2] if op.sort == "input" else name)


def shortened(name: str) -> str:
    for long, short in _SHORTER.items():
        name = name.replace(long, short)
    is_taken = keyword.iskeyword(name) or name in RESERVED_VARIABLES or name in _DIMS
    return name if re.fullmatch(IDENTIFIER, name) and not is_taken and len(name) <= 30 else "x"


def forward_text(
    ops: Sequence[Op],
    inputs: Mapping[Value, str],
    results: Mapping[str, Value],
    callees: Mapping[Op, str],
    is_canonical: bool,
) -> str:
    names = dict(inputs) | {op.results[0]: callees[op] for op in ops if op.sort in ("parameter", "constant")}
    ops = [op for op in ops if op.results[0] not in names]
    uses = Counter([*(value for op in ops for value in op.operands), *results.values(), *results.values()])
    inlined = set() if is_canonical else _inlined(ops, uses, names, callees)
    statements = [op for op in ops if op not in inlined]
    last_read = {value: line for line, op in enumerate(statements) for value in _read(op, inlined)}
    last_read |= dict.fromkeys(results.values(), len(statements))
    wanted = {value: name for name, value in reversed(list(results.items()))}
    fixed = {*callees.values(), *(its.split(".")[0] for op, its in callees.items() if op.sort == "parameter")}
    holders, lines = {name: value for value, name in names.items()}, []
    for line, op in enumerate(statements):
        expression = _expression(op, inlined, names.__getitem__, callees)
        for position, value in enumerate(op.results):
            if not uses[value]:
                names[value] = "_"
                continue
            stem = "x" if is_canonical else variable_name(op, position)
            options = [
                *([wanted[value]] if value in wanted else []),
                stem,
                *(f"{stem}{n}" for n in range(2, len(holders) + 4)),
            ]
            for name in options:
                is_free = name not in holders or (
                    last_read.get(holders[name], -1) <= line and holders[name].op is not op
                )
                is_reserved = (
                    name in fixed
                    or (name in results and value in wanted)
                    or (name in FUNCTIONS and name not in ("cos", "sin"))
                )
                if is_free and (name == wanted.get(value) or not is_reserved):
                    names[value], holders[name] = name, value
                    break
        lines.append(f"{', '.join(names[value] for value in op.results)} = {expression}")
    lines += [f"{name} = {names[value]}" for name, value in results.items() if names[value] != name]
    return "\n".join([*lines, f"return {', '.join(results)}"]) + "\n"


def _inlined(
    ops: Sequence[Op], uses: Mapping[Value, int], names: Mapping[Value, str], callees: Mapping[Op, str]
) -> set[Op]:
    inlined: set[Op] = set()
    # A tensor that stands for its size must be a variable.
    extents = {op[name] for op in ops if op.sort == "function" for name in ("height", "size", "start", "stop")}

    def width(op: Op) -> int:
        """Whatever the sizes are, so that all resolutions give the same lines."""
        text = _expression(op, inlined, lambda value: names.get(value) or variable_name(value.op), callees)
        return len(re.sub(r"\d+", "0", text))

    for op in ops:
        while width(op) > MAX_LINE_WIDTH and (parts := [its.op for its in op.operands if its.op in inlined]):
            inlined.remove(max(parts, key=width))
        if len(op.results) == 1 and uses[op.results[0]] == 1 and op.sort != "block" and op.results[0] not in extents:
            layers = sum(its.sort == "layer" for its in _parts(op, inlined))
            is_residual = (
                op.name == "add" and layers and len(op.operands) == 2 and op.operands[0].shape == op.operands[1].shape
            )
            if width(op) <= MAX_WIDTH and layers < MAX_NESTED_LAYERS and not is_residual:
                inlined.add(op)
    return inlined


def _parts(op: Op, inlined: set[Op]) -> Iterator[Op]:
    yield op
    for value in (value for value in op.operands if value.op in inlined):
        yield from _parts(value.op, inlined)


def _read(op: Op, inlined: set[Op]) -> Iterator[Value]:
    return (value for part in _parts(op, inlined) for value in part.operands)


def _expression(op: Op, inlined: set[Op], name_of: Callable[[Value], str], callees: Mapping[Op, str]) -> str:
    def written(value: Value) -> str:
        return _expression(value.op, inlined, name_of, callees) if value.op in inlined else name_of(value)

    if op.sort != "function" or op.name not in SYMBOLS:
        return op.text(callees.get(op, op.name), written)

    def side(its: Value | float, is_right: bool) -> str:
        if not isinstance(its, Value):
            return number_text(its)
        inner = _PRECEDENCE.get(its.op.name, 3) if its.op in inlined and its.op.sort == "function" else 3
        return f"({written(its)})" if inner < _PRECEDENCE[op.name] + is_right else written(its)

    return f"{side(op['left'], False)} {SYMBOLS[op.name]} {side(op['right'], True)}"
