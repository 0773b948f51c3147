"""Ops that pick or blend the entries of a dim in a way that no input decides: indexing, flipping and resizing."""

from collections.abc import Sequence
from functools import partial, reduce

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, literal
from shardwright.importers.traced.aten.arithmetic import combined
from shardwright.importers.traced.aten.cutting import concatenated, cut
from shardwright.importers.traced.aten.logic import compared
from shardwright.importers.traced.aten.products import contracted
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program
from shardwright.importers.traced.stand_ins import MAX_LITERAL_VALUES
from shardwright.importers.traced.translator import Translator, translates

_MAX_SLICES = 8  # beyond these, one product with a matrix takes fewer programs
_MAX_TAPS = 16  # of a matrix that is computed: each takes several functions


def picked(program: Program, x: Tracked, dim: int, indices: torch.Tensor) -> Tracked:
    """torch's `index_select`."""
    indices = indices.flatten().long() % x.shape[dim]
    runs = indices.tensor_split((indices.diff() != 1).nonzero().flatten() + 1)
    if len(runs) > _MAX_SLICES:
        return _blended(program, x, dim, indices[None], torch.ones(1, len(indices)))
    return concatenated(program, [cut(program, x, dim, int(run[0]), int(run[-1]) + 1) for run in runs], dim)


def _blended(program: Program, x: Tracked, dim: int, indices: torch.Tensor, weights: torch.Tensor) -> Tracked:
    """Each new entry is a weighted sum of old ones. `indices` and `weights` have a row for each term."""
    shape = x.shape[dim], indices.shape[1]

    def spread(vector: torch.Tensor) -> Tracked:
        return literal(program, vector.expand(shape))

    if shape[0] * shape[1] <= MAX_LITERAL_VALUES or len(indices) > _MAX_TAPS:
        matrix = literal(program, torch.zeros(shape).scatter_add(0, indices, weights))
    else:
        places = spread(torch.arange(shape[0])[:, None])
        terms = (
            combined(
                program,
                "multiply",
                compared(program, "eq", places, spread(old)),
                1 if (its == 1).all() else spread(its),
            )
            for old, its in zip(indices, weights, strict=True)
        )
        matrix = reduce(partial(combined, program, "add"), terms)
    dims = range(len(x.view))
    return contracted(program, x, matrix, (dims, (dim, "new")), ["new" if its == dim else its for its in dims])


def resized(t: Translator, node: Node, shape: Sequence[int]) -> Tracked:
    """For an op that averages along each of an image's dims by itself. torch's own op gives the weights."""
    x, sizes = t.tracked(node.first, 1), node.first.shape[2:]
    for dim, size in enumerate(sizes, 2):
        impulses = torch.eye(size).reshape(size, 1, *(size if its == dim else 1 for its in range(2, len(shape))))
        responses = (node.run({node.first: its.expand(-1, 1, *sizes)}) for its in impulses.split(16))
        matrix = torch.cat([its.movedim(dim, 1).reshape(len(its), shape[dim], -1)[..., 0].clone() for its in responses])
        matrix[matrix.abs() < 1e-7] = 0
        indices = matrix.abs().topk(int(matrix.count_nonzero(0).max()), dim=0).indices
        weights = matrix.gather(0, indices)
        is_picking = len(indices) == 1 and torch.allclose(weights, torch.ones(()))
        x = picked(t.program, x, dim, indices) if is_picking else _blended(t.program, x, dim, indices, weights)
    return x


@translates(
    *("upsample_bicubic2d", "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "upsample_linear1d"),
    *("upsample_nearest1d", "_upsample_nearest_exact1d", "upsample_nearest3d", "upsample_trilinear3d"),
)
def _resize(t: Translator, node: Node) -> Tracked:
    return resized(t, node, node.shape)


@translates("flip")
def _flip(t: Translator, node: Node) -> Tracked:
    x = t.tracked(node.first)
    for dim in (dim % len(x.view) for dim in node["dims"]):
        x = picked(t.program, x, dim, torch.arange(x.shape[dim]).flip(0))
    return x


@translates("index_select")
def _index_select(t: Translator, node: Node) -> Tracked:
    if (indices := t.constant(node["index"])) is None:
        raise Unsupported("its indices must depend on no input.")
    return picked(t.program, t.tracked(node.first), node["dim"] % len(node.shape), indices)


def indexed(t: Translator, node: Node) -> Tracked | None:
    """`x[rows[:, None], columns]`: fixed indices of neighbouring dims, which vary along dims of their own."""
    given = {dim: t.constant(its) for dim, its in enumerate(node["indices"]) if its is not None}
    indices = [its for its in given.values() if its is not None and its.dtype not in (torch.bool, torch.uint8)]
    if len(indices) <= max(given) - min(given):
        return None
    rank = max(its.ndim for its in indices)
    varying = [dim - its.ndim + rank for its in indices for dim, size in enumerate(its.shape) if size > 1]
    if varying != sorted(set(varying)):
        return None
    x = t.tracked(node.first)
    for dim, its in zip(given, indices, strict=True):
        x = picked(t.program, x, dim, its)
    return x._replace(view=views.reshaped(x.view, node.shape))
