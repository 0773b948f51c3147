"""Adds a skip connection."""

from dataclasses import replace

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.steps.router import find_route, route
from shardwright.target.placement import TensorSpec


def add_residual(b: Builder, y: Value, skip: Value, name: str = "x") -> Value:
    """The sum lies as whichever of the two is cheaper to bring the other to. Tiles win a tie: most ops take them."""

    def like(value: Value) -> TensorSpec:
        spec = replace(value.spec, dtype=b.context.dtype, l1=None).soiled()
        return replace(spec, layout="tile") if spec.dtype == "bfloat8_b" else spec

    def seconds(target: TensorSpec) -> float:
        return sum(find_route(b.context, value.spec, target).seconds for value in (y, skip))

    target = min(like(y), like(skip), key=lambda spec: (seconds(spec), spec.layout != "tile"))
    y, skip = route(b, y, target), route(b, skip, target)
    return on_chip.elementwise(b, "add", y, skip, name=name, spec=replace(target, dirty=y.spec.dirty | skip.spec.dirty))
