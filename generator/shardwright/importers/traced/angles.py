"""Keeps angles in float32. In bfloat16, a timestep of 1000 times a frequency is off by whole radians."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardwright.importers.traced.program import Op

_TAKE_ANGLES = ("sin", "cos", "timesteps", "rotary_tables")


def widen_angles(ops: Sequence[Op]) -> None:
    """A function of float32 tensors gives float32, so it is enough to widen the tensors that angles are made of."""
    for op in (op for op in ops if op.results[0].made_by(*_TAKE_ANGLES)):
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
