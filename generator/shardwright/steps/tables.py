"""Resident tensors with a value for each row or each column, which the runtime's `resampling` module computes."""

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Call, Expression, call, dtype_name, layout_name
from shardwright.target.placement import TensorSpec, with_size


def along(
    b: Builder, function: str, like: TensorSpec, dim: int, axes: tuple[int, ...], count: int = 1, **options: Expression
) -> Call:
    """`count` tensors that broadcast over the other dims of `like`, and are split over `axes`."""
    size = like.per_chip(with_size((1, 1, 1, 1), dim, like.local[dim])).dram_bytes(b.mesh.chip.arch)
    form = {"dtype": dtype_name(like.dtype), "layout": layout_name(like.layout)}
    make = call(f"resampling.{function}", MESH_DEVICE, **options, dim=dim, axes=axes, **form)
    return call(b.resident(f"{on_chip.dim_word(like, dim)}_{function}", make, dram_bytes=count * size))


def broadcast(
    b: Builder, function: str, x: Value, table: Expression, *, name: str, comment: str | None = None
) -> Value:
    """`ttnn.<function>(x, table)`. The table has a second buffer in L1, to be broadcast into."""
    expression, l1_bytes = call(f"ttnn.{function}", x, table), on_chip.stream_l1_bytes(*[x.spec] * 4)
    return b.emit(function, expression, x.spec.soiled(), name, l1_bytes=l1_bytes, comment=comment)
