"""Finds the fewest functions that regroup a tensor's values into other dims."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from shardwright.importers.traced.views import View, size_of

MAX_MOVES = 2
MAX_RANK = 5


class Move(NamedTuple):
    function: str
    options: dict[str, Any]


@lru_cache(maxsize=4096)
def find_moves(rank: int, goal: View) -> Sequence[Move] | None:
    """`goal` has the runs of each new dim. Between them they cover the tensor, which has `rank` dims now."""
    runs = sorted(chain.from_iterable(goal), key=lambda run: -run.stride)
    start = tuple(tuple(run for run in runs if run.dim == dim) for dim in range(rank))
    paths: dict[View, list[Move]] = {start: []}
    for _ in range(MAX_MOVES):
        if goal in paths:
            break
        for dims, path in list(paths.items()):
            for move, after in _moves(dims):
                paths.setdefault(after, [*path, move])
    return paths.get(goal)


def rearrangement(goal: View) -> Move:
    """For what no other functions do. It serves one size only, and gathers every dim that it touches."""
    runs = list(chain.from_iterable(goal))
    stored = sorted(runs, key=lambda run: (run.dim, -run.stride))
    sizes = {"parts": [run.size for run in stored] or [1], "shape": list(map(size_of, goal))}
    return Move("rearrange", {**sizes, "order": list(map(stored.index, runs)) or [0]})


def cost(rank: int, goal: View) -> int:
    return MAX_MOVES + 1 if (moves := find_moves(rank, goal)) is None else len(moves)


def _moves(dims: View) -> Iterator[tuple[Move, View]]:
    lead, features = dims[:-1], dims[-1]
    if len(dims) >= 4:
        yield Move("to_tokens", {}), (dims[0], sum(lead[1:], ()), features)
    for cut in range(len(dims[1]) + 1) if len(dims) == 3 else ():
        rows, columns = dims[1][:cut], dims[1][cut:]
        yield Move("to_image", {"height": size_of(rows), "width": size_of(columns)}), (dims[0], rows, columns, features)
    if len(dims) == 4:
        yield from _patch_moves(dims)
    for dim in (dim for dim, group in enumerate(lead) if not group):
        yield Move("select", {"dim": dim, "index": 0}), dims[:dim] + dims[dim + 1 :]
    for cut in range(len(features) + 1) if len(dims) < MAX_RANK else ():
        yield Move("split_features", {"size": size_of(features[cut:])}), (*lead, features[:cut], features[cut:])
    if lead:
        yield Move("merge_features", {}), (*lead[:-1], lead[-1] + features)
        yield Move("transpose", {}), (*lead[:-1], features, lead[-1])


def _patch_moves(dims: View) -> Iterator[tuple[Move, View]]:
    batch, rows, columns, features = dims
    for function, pixel, rest in (
        ("depth_to_space", features[-2:], features[:-2]),
        ("unpatchify", features[:2], features[2:]),
    ):
        if len(pixel) == 2 and pixel[0].size == pixel[1].size:
            yield Move(function, {"factor": pixel[0].size}), (batch, rows + pixel[:1], columns + pixel[1:], rest)
    if rows and columns and rows[-1].size == columns[-1].size:
        after = (batch, rows[:-1], columns[:-1], features + rows[-1:] + columns[-1:])
        yield Move("space_to_depth", {"factor": rows[-1].size}), after
