"""How a torch tensor's dims are made of the dims of one of ours.

Reshaping, permuting and expanding only change this description. Values move when an op needs them elsewhere.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from math import prod
from typing import NamedTuple

from shardwright.importers.known import Unsupported


class Run(NamedTuple):
    """`size` entries of our dim `dim`, which are `stride` apart. With no dim, it repeats the same values."""

    dim: int | None
    stride: int
    size: int


Group = tuple[Run, ...]  # slowest first; empty for a size of 1
View = tuple[Group, ...]


def whole(dim: int, size: int) -> Group:
    return (Run(dim, 1, size),) if size > 1 else ()


def repeated(size: int) -> Group:
    return (Run(None, 0, size),) if size > 1 else ()


def plain(shape: Sequence[int], channels: int = -1) -> View:
    """Of our tensor of this shape, if torch has the features at the dim `channels`."""
    return moved(tuple(whole(dim, size) for dim, size in enumerate(shape)), -1, channels)


def moved(view: View, source: int, target: int) -> View:
    groups = list(view)
    group = groups.pop(source)
    groups.insert(target % len(view), group)
    return tuple(groups)


def size_of(group: Iterable[Run]) -> int:
    return prod(run.size for run in group)


def real(group: Iterable[Run]) -> Group:
    return merged(run for run in group if run.dim is not None)


def merged(runs: Iterable[Run]) -> Group:
    group: list[Run] = []
    for run in (run for run in runs if run.size > 1):
        if group and group[-1].dim == run.dim and group[-1].stride == run.stride * run.size:
            run = run._replace(size=group.pop().size * run.size)
        group.append(run)
    return tuple(group)


def flat(view: Iterable[Group]) -> Group:
    return merged(chain.from_iterable(view))


def reshaped(view: Iterable[Group], shape: Sequence[int]) -> View:
    runs, groups = list(flat(view))[::-1], []
    if size_of(runs) != prod(shape) or 0 in shape:
        raise Unsupported("a tensor cannot be empty.")
    for size in shape:
        group = []
        while size > 1:
            run = runs.pop()
            if size % run.size and run.size % size:
                raise Unsupported("it regroups values across dims whose sizes do not divide each other.")
            if run.size > size:
                runs.append(run._replace(size=run.size // size))
                run = Run(run.dim, run.stride * (run.size // size), size)
            group.append(run)
            size //= run.size
        groups.append(tuple(group))
    return tuple(groups)


def expanded(view: View, shape: Sequence[int]) -> View:
    padded = ((),) * (len(shape) - len(view)) + view
    return tuple(group or repeated(size) for group, size in zip(padded, shape, strict=True))


def paired(first: Group, second: Group) -> list[tuple[Run, Run]]:
    """Two groups of one size, cut into runs of the same sizes."""
    ends = sorted({size_of(group[:count]) for group in (first, second) for count in range(len(group) + 1)})
    if any(after % before for before, after in pairwise(ends)):
        raise Unsupported("its tensors are regrouped in ways that do not meet.")
    sizes = [after // before for before, after in pairwise(ends)]
    return [(one, other) for (one,), (other,) in zip(reshaped([first], sizes), reshaped([second], sizes), strict=True)]


def rebased(view: View, goal: View) -> View:
    """The same torch tensor, once the groups of `goal` have become our dims."""
    places = [
        (run, dim, size_of(group[index + 1 :])) for dim, group in enumerate(goal) for index, run in enumerate(group)
    ]
    places.sort(key=lambda place: -place[0].stride)

    def pieces(run: Run) -> Iterable[Run]:
        if run.dim is None:
            yield run
            return
        for there, dim, stride in (place for place in places if place[0].dim == run.dim):
            low, high = max(run.stride, there.stride), min(run.stride * run.size, there.stride * there.size)
            if low < high:
                if high % low or low % there.stride:
                    raise Unsupported("its tensors are regrouped in ways that do not meet.")
                yield Run(dim, stride * low // there.stride, high // low)

    return tuple(merged(piece for run in group for piece in pieces(run)) for group in view)
