"""Gives each chip its shard of a dim together with the entries on either side of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from shardwright.manifest.kinds.conv import PaddingMode
from shardwright.steps import collectives, edges, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.on_chip import dim_word
from shardwright.steps.records import Collective, Value
from shardwright.steps.router import route
from shardwright.target.costs.links import to_neighbours
from shardwright.target.expressions import Expression, call, list_of
from shardwright.target.placement import Replicate, Shard, TensorSpec, with_axes, with_size
from shardwright.target.shared_axes import is_part

MAX_HALO_PIXEL_BYTES = 4352  # one fabric packet, which is all that `neighbor_pad_async` sends for a pixel


@dataclass(frozen=True)
class Window:
    """Chip i is to hold entries [i * share - left, (i + 1) * share + right) of `dim`, padded at the ends."""

    dim: int
    axes: tuple[int, ...]
    share: int
    left: int
    right: int  # negative if the end of each shard is not needed
    reads_past_end: bool  # whether values past the true length matter
    after: int = 0  # how much of that does. Only the modes that copy the tensor's own entries need to know


def take_windows(b: Builder, x: Value, windows: Sequence[Window], mode: PaddingMode) -> Value:
    """Each dim of `x` is either whole, or split into its window's shards. The result is a per-chip temporary."""
    whole, copies = x.spec, mode in edges.COPYING_MODES
    exchange_mode = "zeros" if copies else mode
    split = [window for window in windows if x.spec.axes(window.dim)]
    for window in split:
        if window.reads_past_end and not copies:
            x = _fill_as_padding(b, x, window.dim, mode)
    exchanged = [window for window in split if window.left or window.right > 0]
    if exchanged or len(split) < len(windows) or any(window.right < 0 or (copies and window.after) for window in split):
        x = on_chip.to_layout(b, x, "row_major")
    x = on_chip.relabel(x, x.spec.per_chip())

    direct = [window for window in exchanged if not _halo_obstacle(x.spec, window)]
    if direct:
        x = _neighbour_pad(b, x, direct, exchange_mode)
    for window in windows:
        if window not in split:
            x = _cut_own_window(b, x, window, mode)
            continue
        if window in exchanged and window not in direct:
            x = _pick_from_borders(b, x, window, exchange_mode)
        if copies:
            x = _copy_to_ends(b, x, window, whole, mode)
        x = on_chip.cut(b, x, window.dim, 0, window.left + window.share + window.right, "window")
    return x


def pad(b: Builder, x: Value, dim: int, before: int, after: int, mode: PaddingMode) -> Value:
    """Of each chip's own row-major tensor."""
    if mode in edges.COPYING_MODES:
        return edges.pad_with_copies(b, x, dim, before, after, mode)
    return (on_chip.pad_zeros if mode == "zeros" else on_chip.pad_edges)(b, x, dim, before, after)


def _copy_to_ends(b: Builder, x: Value, window: Window, whole: TensorSpec, mode: PaddingMode) -> Value:
    """Only the entries that the padding copies are gathered. The chips whose windows hold padding put them there."""
    dim, size, chips = window.dim, x.spec.local[window.dim], whole.chips(window.dim)
    first, last = (
        edges.as_padding(b, _fetch(b, x, window, span), dim, mode) if span else None
        for span in edges.sources(mode, whole.shape[dim], window.left, window.after)
    )
    # Where the image ends in each chip's window. A chip's result from beyond the padding is not used.
    ends = {chip: whole.shape[dim] - chip * window.share + window.left for chip in range(chips)}
    ends = {chip: end for chip, end in ends.items() if max(end, 0) < min(end + window.after, size)}
    bounds = {
        0,
        window.left,
        size,
        *(min(max(end + more, 0), size) for end in ends.values() for more in (0, window.after)),
    }

    def by_chip(chip: int, earlier: Value, others: Value) -> Value:
        """`earlier` on the chips before `chip`."""
        if not chip:
            return others
        pixels = earlier.spec.per_chip((1, 1, prod(earlier.spec.local[:-1]), earlier.spec.local[-1]))
        tiles = [on_chip.to_layout(b, on_chip.reshape(b, its, pixels), "tile") for its in (earlier, others)]
        one_each = _as_split(tiles[0].spec, 0, window.axes, (chips, 1, 1, 1)).resized(0, chip, chips)
        expression = call("ttnn.where", on_chip.real_mask(b, one_each, 0), *tiles)
        y = b.emit("where", expression, tiles[0].spec, "chosen", l1_bytes=on_chip.stream_l1_bytes(*[tiles[0].spec] * 5))
        return on_chip.reshape(b, on_chip.to_layout(b, y, "row_major"), earlier.spec)

    parts = []
    for start, stop in pairwise(sorted(bounds)):
        part = on_chip.cut(b, x, dim, start, stop, "part")
        for chip, end in ends.items():
            if last and end <= start < end + window.after:
                part = by_chip(chip, part, on_chip.cut(b, last, dim, start - end, stop - end, "after"))
        if first and start < window.left:
            part = by_chip(1, on_chip.cut(b, first, dim, start, stop, "before"), part)
        parts.append(part)
    return edges.join(b, parts, dim, "window")


def _fetch(b: Builder, x: Value, window: Window, span: range) -> Value:
    """Gives every chip these entries of the whole dim, from the windows of the chips that own them."""
    dim, parts = window.dim, []
    for chip in range(span[0] // window.share, span[-1] // window.share + 1):
        start, stop = max(span.start - chip * window.share, 0), min(span.stop - chip * window.share, window.share)
        candidates = on_chip.cut(b, x, dim, window.left + start, window.left + stop, "candidates")
        gathered, size = side_by_side(b, candidates, dim, window.axes), stop - start
        parts.append(on_chip.cut(b, gathered, dim, chip * size, (chip + 1) * size, "copied"))
    return edges.join(b, parts, dim, "copied")


def _fill_as_padding(b: Builder, x: Value, dim: int, mode: PaddingMode) -> Value:
    """Where the mesh does not divide `dim`, the border begins in the shards' padding, which must then hold it."""
    if mode == "zeros":
        return on_chip.zero_filler(b, x, [dim], "The shards' padding serves as the border, so it must be zero.")
    spec = x.spec
    if dim not in spec.filled_dims:
        return x
    chip, index = divmod(spec.shape[dim] - 1, spec.local[dim])
    rows = on_chip.cut(b, on_chip.to_layout(b, x, "row_major"), dim, index, index + 1, "candidates")
    name = f"last_{dim_word(spec, dim)}"
    comment = f"The shards' padding serves as the border, so it must repeat the last real {dim_word(spec, dim)}."
    edge = on_chip.cut(b, side_by_side(b, rows, dim, spec.axes(dim)), dim, chip, chip + 1, name, comment=comment)
    x, edge = on_chip.to_layout(b, x, "tile"), on_chip.to_layout(b, edge, "tile")
    filled = call("ttnn.where", on_chip.real_mask(b, x.spec, dim), x, edge)
    return b.emit("where", filled, x.spec.soiled(), "filled", l1_bytes=on_chip.stream_l1_bytes(*[x.spec] * 4))


def _neighbour_pad(b: Builder, x: Value, windows: Sequence[Window], mode: PaddingMode) -> Value:
    """One program for one or two dims, corners included."""
    local, most_links = x.spec.local, collectives.links(b.context)
    received = 0
    for window in windows:
        sides = (window.left, max(window.right, 0))
        pixels = prod(local[:-1]) // local[window.dim]
        received += pixels * x.spec.pages[1] * (sum(sides) if b.mesh.shape[window.axes[0]] > 2 else max(sides))
        local = with_size(local, window.dim, local[window.dim] + sum(sides))
    result = x.spec.per_chip(local)

    # ttnn shares the work among links by the dims before the padded one, or by pixels if there are none.
    drops_batch = most_links > 1 and local[0] == 1 and [window.dim for window in windows] == [1]
    if drops_batch:
        comment = "Without the batch dim, the exchange can use every link."
        x = on_chip.reshape(b, x, x.spec.per_chip(x.spec.local[1:]), comment=comment)
    shape, dims = x.spec.local, [window.dim - drops_batch for window in windows]
    links = [min(most_links, prod(shape[:dim] if dim else shape[1:-1])) for dim in dims]
    spec = x.spec.per_chip(local[drops_batch:])

    axes = tuple(window.axes[0] for window in windows)
    options: dict[str, Expression] = {"num_links": list_of(*links), "topology": collectives.topology_name("line")}
    if is_buffered := b.context.sync == "buffer":
        options["persistent_output_buffer"] = collectives.persistent_buffers(b, "halo_buffer", spec)
    collectives.synchronise(b)
    expression = call(
        "ttnn.experimental.neighbor_pad_async",
        x,
        dim=list_of(*dims),
        padding_left=list_of(*(window.left for window in windows)),
        padding_right=list_of(*(max(window.right, 0) for window in windows)),
        padding_mode=mode,
        cluster_axis=list_of(*axes),
        neighbor_semaphore=list_of(*(collectives.semaphores("halo", axis) for axis in axes)),
        barrier_semaphore=list_of(collectives.semaphores("barrier", axes[0])),
        **options,
    )
    seconds = to_neighbours(b.mesh.chip, received, min(links), len(axes)).seconds
    collective = Collective(
        "halo", axes, windows[0].dim, "line", min(links), b.context.sync, received, seconds, "row_major"
    )
    l1_bytes = collectives.COLLECTIVE_L1_BYTES
    y = b.emit("halo", expression, spec, "window", borrowed=is_buffered, l1_bytes=l1_bytes, collective=collective)
    return on_chip.reshape(b, y, result)


def _halo_obstacle(spec: TensorSpec, window: Window) -> str | None:
    if len(window.axes) > 1:
        return "both axes split this dim"
    if is_part(spec.mesh, window.axes[0]):
        return "two roles share this axis"
    return "a pixel is larger than a fabric packet" if spec.pages[1] > MAX_HALO_PIXEL_BYTES else None


def _pick_from_borders(b: Builder, x: Value, window: Window, mode: PaddingMode) -> Value:
    """Gathers only the two ends of every shard, and gives each chip those of its neighbours."""
    dim, left, right = window.dim, window.left, max(window.right, 0)
    cause = _halo_obstacle(x.spec, window)
    b.decide("halo", "gather borders", f"neighbor_pad_async cannot serve: {cause}")
    keeps_edges = int(mode == "replicate")
    head, tail = max(right, keeps_edges), max(left, keeps_edges)
    comment = f"neighbor_pad_async cannot serve, since {cause}. Only the borders are gathered."
    ends = [on_chip.cut(b, x, dim, 0, head, "head", comment=comment)] if head else []
    if tail:
        ends.append(
            on_chip.cut(b, x, dim, window.share - tail, window.share, "tail", comment=None if head else comment)
        )
    borders = side_by_side(b, on_chip.concat(b, ends, dim, "borders"), dim, window.axes)
    # With one more block at each end, chip i finds its neighbours' in blocks i and i + 2.
    block = head + tail
    padded = pad(b, borders, dim, block, block, mode)
    before = [_shifted_share(b, padded, window, block - left, block, left, "before")] if left else []
    after = [_shifted_share(b, padded, window, 2 * block, block, right, "after")] if right else []
    return on_chip.concat(b, [*before, x, *after], dim, "window")


def _cut_own_window(b: Builder, x: Value, window: Window, mode: PaddingMode) -> Value:
    """From a dim that every chip holds whole. Windows overlap, so each is put together from shifted partitions."""
    b.decide("halo", "local", "every chip holds the whole input, so each cuts its own window and nothing is sent")
    length, chips = window.left + window.share + window.right, prod(b.mesh.shape[axis] for axis in window.axes)
    starts = range(0, length, window.share)
    pieces = [(start, min(window.share, length - start)) for start in starts]
    after = starts[-1] + chips * window.share - window.left - x.spec.local[window.dim]
    in_mode = min(max(after, 0), window.after) if mode in edges.COPYING_MODES else max(after, 0)
    padded = pad(b, pad(b, x, window.dim, window.left, in_mode, mode), window.dim, 0, max(after, 0) - in_mode, "zeros")
    names = ("body", *["overlap"] * len(pieces))
    parts = [
        _shifted_share(b, padded, window, start, window.share, size, name)
        for (start, size), name in zip(pieces, names, strict=False)
    ]
    return on_chip.concat(b, parts, window.dim, "window")


def _shifted_share(b: Builder, x: Value, window: Window, start: int, step: int, size: int, name: str) -> Value:
    """Chip i gets `size` entries from `start + i * step` of a dim that every chip holds whole."""
    chips = prod(b.mesh.shape[axis] for axis in window.axes)
    shifted = on_chip.cut(b, x, window.dim, start, start + chips * step, "shifted")
    share = route(b, shifted, _as_split(shifted.spec, window.dim, window.axes, shifted.spec.local))
    return replace(on_chip.cut(b, on_chip.relabel(share, share.spec.per_chip()), window.dim, 0, size, name), name=name)


def side_by_side(b: Builder, x: Value, dim: int, axes: tuple[int, ...]) -> Value:
    """Every chip's temporary, side by side along `dim`."""
    local = x.spec.local
    split = _as_split(x.spec, dim, axes, with_size(local, dim, local[dim] * prod(b.mesh.shape[axis] for axis in axes)))
    return route(b, on_chip.relabel(x, split), replace(split, placement=with_axes(split.placement, axes, Replicate())))


def _as_split(like: TensorSpec, dim: int, axes: tuple[int, ...], whole: tuple[int, ...]) -> TensorSpec:
    spec = like.per_chip(whole)
    return replace(spec, placement=with_axes(spec.placement, axes, Shard(dim)))
