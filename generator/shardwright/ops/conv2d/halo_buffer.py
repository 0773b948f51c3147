"""Halos without a copy of the image: conv3d reads what lies around a shard from a small buffer of its own.

ttnn's `neighbor_pad_halo` fills such a buffer, but its kernels assume Blackhole's eight banks of DRAM, and it has no
barrier. So the shard's edges are cut out, and exchanged as any other halo is.
"""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.steps.windows import Window, take_windows
from shardwright.target.expressions import MESH_DEVICE, Expression, call
from shardwright.target.placement import TensorSpec, buffer_bytes

_ORIGIN_BYTES = 8


def objection(x: TensorSpec, windows: Sequence[Window], padding_mode: str) -> str | None:
    if not all(x.axes(window.dim) for window in windows):
        return "takes an input that is already split"
    if padding_mode != "zeros":
        return "pads with zeros only"
    if any(window.left != window.right for window in windows):
        return "needs padding that keeps the size of a split dim"
    if len(x.mesh) > 2:
        return "needs axes with one role each"
    return None


def halo_arguments(b: Builder, x: Value, windows: Sequence[Window], padding: tuple[int, int]) -> dict[str, Expression]:
    """For conv3d. `x` is row-major, and `padding` is the rows and the columns on each side."""
    exchanged = {window.dim: replace(window, reads_past_end=False) for window in windows if window.left}
    (batch, height, width, channels), (rows, columns) = x.spec.local, padding
    pixels = {HEIGHT: 2 * batch * rows * width, WIDTH: 2 * batch * (height + 2 * rows) * columns}
    arguments: dict[str, Expression] = {}
    programs = 0
    if HEIGHT in exchanged:
        arguments["rows"] = _around_edges(b, x, exchanged[HEIGHT], [], "rows")
        programs += _edge_programs(4 * rows, rows) if batch == 1 else 2
    if WIDTH in exchanged:
        corners = [exchanged[HEIGHT]] if HEIGHT in exchanged else []
        arguments["columns"] = _around_edges(b, x, exchanged[WIDTH], corners, "columns")
        programs += 4 if rows and not corners else 2
    arguments["padding"] = padding
    if zeros := sum(count for dim, count in pixels.items() if dim not in exchanged):
        arguments["zeros"] = zeros
    programs += (batch > 1 or WIDTH in exchanged) + (zeros > 0)  # to join the parts, and to add the zeros

    spec = x.spec.per_chip((1, 1, sum(pixels.values()), channels))
    halos = b.emit(
        "halo_buffer",
        call("convs.halo_buffer", **arguments),
        spec,
        "halos",
        programs=programs,
        l1_bytes=16 * on_chip.stream_l1_bytes(spec),  # as for any `pad`
        scratch_dram_bytes=4 * spec.dram_bytes(b.mesh.chip.arch),
    )
    return {"halo_buffer": halos, **_masks(b, x.spec, windows)}


def _around_edges(b: Builder, x: Value, window: Window, others: Sequence[Window], name: str) -> Value:
    """The shard's two edges along the window's dim, between those of its neighbours."""
    dim, size = window.dim, window.left
    spec = x.spec.resized(dim, 2 * size * x.spec.chips(dim))
    edges = b.emit(
        "edges",
        call("convs.edges", x, dim=dim, **({"size": size} if size > 1 else {})),
        spec,
        "edges",
        programs=_edge_programs(x.spec.local[dim], size),
        l1_bytes=2 * on_chip.stream_l1_bytes(spec),
        scratch_dram_bytes=spec.dram_bytes(b.mesh.chip.arch),
    )
    return b.rename(take_windows(b, edges, [*others, replace(window, share=2 * size)], "zeros"), f"edge_{name}")


def _edge_programs(length: int, size: int) -> int:
    """One strided slice, or two slices and a concat. A slice of everything takes none."""
    return 1 if length == size or (size == 1 and length > 2) else 3


def _masks(b: Builder, x: TensorSpec, windows: Sequence[Window]) -> dict[str, Expression]:
    """conv3d reads the padding of uneven shards as zeros, if it is told where that begins."""
    masked = {window.dim for window in windows if window.reads_past_end} & x.dirty & x.filled_dims
    if not masked:
        return {}
    axes = x.axes(HEIGHT), x.axes(WIDTH)
    make = call("convs.shard_origins", MESH_DEVICE, shard=x.local[HEIGHT:CHANNELS], axes=axes)
    origins = b.resident("shard_origins", make, dram_bytes=buffer_bytes(b.mesh.chip.arch, 1, _ORIGIN_BYTES))
    lengths = {f"logical_{'h' if dim == HEIGHT else 'w'}_mask": x.shape[dim] for dim in sorted(masked)}
    return {**lengths, "pad_offset_tensor": call(origins)}
