"""Keeps angles, comparisons and computed tables in float32.

In bfloat16, a timestep of 1000 times a frequency is off by whole radians, and the positions 256 and 257 are equal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardwright.importers.traced.program import SYMBOLS, Op

_SENSITIVE = ("sin", "cos", "sign", "timesteps", "rotary_tables")


def widen(ops: Sequence[Op]) -> None:
    """A function of float32 tensors gives float32, so it is enough to widen the tensors that these start from."""
    tables = {op for op in ops if op.sort == "constant"}
    for op in ops:
        if op.sort == "function" and all(value.op in tables for value in op.operands):
            tables.add(op)
        is_computed_table = op in tables and op.name in SYMBOLS
        if not (is_computed_table or op.results[0].made_by(*_SENSITIVE)):
            continue
        origins = list(_origins(op))
        if any(its.sort in ("layer", "refused") for its in origins):  # its result is rounded already
            continue
        for origin in origins:
            (value,) = origin.results
            if origin.sort == "function":
                origin.arguments["dtype"] = "float32"
            elif value.type.dtype is None:
                value.type = replace(value.type, dtype="float32")
                origin.fields |= {} if origin.sort == "input" else {"dtype": "float32"}


def _origins(op: Op) -> Iterator[Op]:
    """Follows its operands back through functions, as far as a cast of ids."""
    seen, stack = {op}, [op]
    while stack:
        for its in dict.fromkeys(value.op for value in stack.pop().operands if value.op not in seen):
            seen.add(its)
            if its.sort == "function" and not (its.name == "cast" and its["x"].type.dtype == "ids"):
                stack.append(its)
            else:
                yield its
