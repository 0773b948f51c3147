"""Padding that copies entries of the tensor itself: mirrored at each end, or wrapped around from the other."""

from collections.abc import Sequence
from math import prod

from shardwright.errors import PlanError
from shardwright.manifest.kinds.conv import PaddingMode
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value

COPYING_MODES = ("reflect", "circular")
MOST_JOINED = 32  # ttnn cuts a concat of 48 tensors or more into several programs
MOST_MIRRORED_SINGLY = 8  # beyond this, swapping halves takes fewer programs


def check_amount(mode: str, amount: int, length: int, *field: str) -> None:
    """As in torch, padding may pass over the tensor only once."""
    if mode in COPYING_MODES and amount > (most := length - (mode == "reflect")):
        message = f"`{mode}` can pad a length of {length} by {most} at most, and this pads by {amount}."
        raise PlanError(f"{message} Use less padding, or `zeros` or `replicate`.", *field)


def sources(mode: PaddingMode, length: int, before: int, after: int) -> tuple[range, range]:
    """The entries that the padding at each end copies, in the tensor's own order."""
    if mode == "reflect":
        return range(1, 1 + before), range(length - 1 - after, length - 1)
    return range(length - before, length), range(after)


def as_padding(b: Builder, copied: Value, dim: int, mode: PaddingMode) -> Value:
    return _mirrored(b, copied, dim) if mode == "reflect" else copied


def pad_with_copies(b: Builder, x: Value, dim: int, before: int, after: int, mode: PaddingMode) -> Value:
    """Of each chip's own row-major tensor."""
    first, last = (
        [as_padding(b, on_chip.cut(b, x, dim, span.start, span.stop, name), dim, mode)] if span else []
        for span, name in zip(sources(mode, x.spec.local[dim], before, after), ("before", "after"), strict=True)
    )
    return on_chip.concat(b, [*first, x, *last], dim, "padded")


def join(b: Builder, parts: Sequence[Value], dim: int, name: str) -> Value:
    """A concat of any number of tensors."""
    while len(parts) > 1:
        starts = range(0, len(parts), MOST_JOINED)
        parts = [on_chip.concat(b, parts[start : start + MOST_JOINED], dim, name) for start in starts]
    return parts[0]


def _mirrored(b: Builder, x: Value, dim: int) -> Value:
    """ttnn's slices take no negative step."""
    local, length = x.spec.local, x.spec.local[dim]
    if length <= MOST_MIRRORED_SINGLY or dim == len(local) - 1:
        word = on_chip.dim_word(x.spec, dim)
        entries = [on_chip.cut(b, x, dim, index, index + 1, word) for index in reversed(range(length))]
        return join(b, entries, dim, "mirrored")
    # A power of two is reversed by swapping its halves, then theirs, and so on.
    size = 1 << (length - 1).bit_length()
    x = on_chip.pad_zeros(b, x, dim, size - length, 0)
    whole = x.spec
    for level in range(size.bit_length() - 1):
        runs = prod(local[:dim]) << level
        pairs = on_chip.reshape(b, x, whole.per_chip((runs, 2, prod(whole.local[:-1]) // (2 * runs), local[-1])))
        x = on_chip.concat(b, [on_chip.cut(b, pairs, 1, half, half + 1, "half") for half in (1, 0)], 1, "swapped")
    return on_chip.cut(b, on_chip.reshape(b, x, whole), dim, 0, length, "mirrored")
