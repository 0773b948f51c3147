"""Adds a skip connection."""

from dataclasses import replace

from shardwright.planning import ops
from shardwright.planning.builder import Builder
from shardwright.planning.router import find_route, route
from shardwright.planning.steps import Value


def add_residual(b: Builder, y: Value, skip: Value, name: str = "x") -> Value:
    """The sum lies as whichever of the two is cheaper to bring the other to."""

    def seconds(like: Value) -> float:
        return sum(find_route(b.context, value.spec, targets[like]).seconds for value in (y, skip))

    targets = {
        value: replace(value.spec, layout="tile", dtype=b.context.dtype, l1=None).soiled() for value in (y, skip)
    }
    target = targets[min(targets, key=seconds)]
    y, skip = route(b, y, target), route(b, skip, target)
    return ops.elementwise(b, "add", y, skip, name=name, spec=replace(target, dirty=y.spec.dirty | skip.spec.dirty))
