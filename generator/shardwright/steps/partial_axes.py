"""Gathers and partitions along a part of a shared axis. ttnn has them for whole axes only."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.target.expressions import call
from shardwright.target.placement import REPLICATED, Replicate, Shard, TensorSpec, with_axes, with_size
from shardwright.target.shared_axes import real_shape


def all_gather(b: Builder, x: Value, axis: int) -> Value:
    """The whole axis gathers, and each chip keeps the shards of its own line."""
    on_axis, (outer, inner) = x.spec.placement[axis], b.mesh.shape[axis % 2 :: 2]
    assert isinstance(on_axis, Shard)
    dim, length = on_axis.dim, x.spec.local[on_axis.dim]
    result = replace(x.spec, placement=with_axes(x.spec.placement, (axis,), Replicate()))
    with _on_real_mesh(b):
        whole = _on_every_chip(b, x.spec, with_size(x.spec.local, dim, outer * inner * length))
        shards = replace(whole, placement=with_axes(REPLICATED, (axis % 2,), Shard(dim)))
        gathered = collectives.all_gather(b, on_chip.relabel(x, shards), axis % 2)
        if axis >= 2:
            lines = _pieces(b, gathered, dim, outer)
            wanted = [line for line in lines for _ in range(inner)]
        else:
            pieces = _pieces(b, gathered, dim, outer * inner)
            wanted = [piece for chip in range(outer * inner) for piece in pieces[chip % inner :: inner]]
        return on_chip.relabel(_dealt(b, wanted, dim, axis % 2), result)


def partition(b: Builder, x: Value, axis: int, dim: int) -> Value:
    outer, inner = b.mesh.shape[axis % 2 :: 2]
    result = replace(x.spec, placement=with_axes(x.spec.placement, (axis,), Shard(dim)))
    with _on_real_mesh(b):
        x = on_chip.relabel(x, _on_every_chip(b, x.spec, x.spec.local))
        wanted = [x] * outer if axis >= 2 else [its for its in _pieces(b, x, dim, outer) for _ in range(inner)]
        return on_chip.relabel(_dealt(b, wanted, dim, axis % 2), result)


def _pieces(b: Builder, x: Value, dim: int, count: int) -> list[Value]:
    length = x.spec.local[dim] // count
    return [on_chip.cut(b, x, dim, index * length, (index + 1) * length, "piece") for index in range(count)]


def _dealt(b: Builder, pieces: Sequence[Value], dim: int, axis: int) -> Value:
    comment = "Two roles share this axis. What each chip needs is put in the chips' order, and each keeps its own."
    by_chip = on_chip.concat(b, pieces, dim, "by_chip", comment=comment)
    b.effect("label", call("topologies.forget_split", by_chip, axis=axis), seconds=0)
    return collectives.partition(b, by_chip, axis, dim)


def _on_every_chip(b: Builder, like: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
    return TensorSpec(shape, shape, like.dtype, like.layout, REPLICATED, b.mesh.shape)


@contextmanager
def _on_real_mesh(b: Builder) -> Iterator[None]:
    context = b.context
    b.mesh = replace(context.mesh, shape=real_shape(context.mesh.shape))
    b.context = replace(context, mesh=b.mesh, roles=(None, None))
    try:
        yield
    finally:
        b.context, b.mesh = context, context.mesh
