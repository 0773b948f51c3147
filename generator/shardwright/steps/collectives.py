"""One collective on one axis, as a step: its topology, links, semaphores and synchronisation.

Layers do not call `all_gather`, `reduce_scatter` or `all_to_all`. They ask the router for a placement.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from shardwright.errors import PlanError
from shardwright.manifest.mesh import Sync
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.on_chip import memory_config, stream_l1_bytes
from shardwright.steps.records import Collective, ProgramMemory, Value
from shardwright.target import estimate
from shardwright.target.costs.links import Axis, Exchange, exchange
from shardwright.target.expressions import MESH_DEVICE, Call, Expression, Name, call, dtype_name, layout_name, list_of
from shardwright.target.hardware import VALUE_BYTES, Architecture, Chip, DType, Layout, Topology, div_up, round_up
from shardwright.target.placement import L1Shards, Replicate, Shape, Shard, TensorSpec, with_axes, with_size

# The circular buffers of a collective's workers, and the multiplexer that they share a link through.
COLLECTIVE_L1_BYTES = 128 * 1024

_SYNC_REASONS: dict[Sync, str] = {
    "barrier": "each collective waits until every chip has allocated its result",
    "buffer": "collectives write to two persistent buffers in turn, and need no barrier",
    "host": "the host waits for every chip before each collective, which rules out tracing",
}


class Links(NamedTuple):
    """All that the price of a collective takes from a context. It hashes quickly, and most layers share one."""

    chip: Chip
    topologies: tuple[Topology, Topology]
    per_hop: int
    has_all_to_all: bool

    def along(self, axis: int, chips: int) -> Axis:
        return Axis(chips, self.topologies[axis % 2], self.per_hop)


def links_of(context: Context) -> Links:
    """A pin of too many links is refused only when a collective is taken."""
    mesh, pins = context.mesh, context.collectives
    # An all-to-all always has a barrier, and takes no tuning. Each of its programs keeps semaphores, for which the plan
    # has room in L1_SMALL only.
    is_tuned = bool(pins.workers or pins.chunks or pins.buffers)
    has_all_to_all = context.sync == "barrier" and not is_tuned and mesh.l1_small_size > 0 and len(mesh.shape) == 2
    return Links(mesh.chip, (topology(context, 0), topology(context, 1)), pins.links or mesh.links, has_all_to_all)


def topology(context: Context, axis: int) -> Topology:
    return "ring" if context.mesh.wraps(axis) and context.collectives.topology != "line" else "line"


def links(context: Context) -> int:
    pinned = context.collectives.links
    if pinned and pinned > context.mesh.links:
        message = f"collectives cannot use {pinned} links: the mesh has {context.mesh.links}. More would hang."
        raise PlanError(message, "collectives", "links")
    return pinned or context.mesh.links


def topology_name(value: Topology) -> Name:
    return Name("ttnn.Topology.Ring" if value == "ring" else "ttnn.Topology.Linear")


def semaphores(kind: str, axis: int) -> Call:
    """The next bank of `gather`, `reduce_scatter`, `barrier`, `halo` or `reshard` semaphores."""
    return call(f"self.semaphores.{kind}", axis)


def describe(context: Context, op: str, axis: int, dim: int | None, received_bytes: int) -> Collective:
    """A collective among all the chips of an axis."""
    chips, form, count = context.mesh.shape[axis], topology(context, axis), links(context)
    kinds: dict[str, Exchange] = {"reduce_scatter": "reduce_scatter", "all_to_all": "all_to_all"}
    shard_bytes = received_bytes / (chips - 1) * (chips if op == "all_to_all" else 1)
    seconds = exchange(context.mesh.chip, kinds.get(op, "all_gather"), shard_bytes, Axis(chips, form, count)).seconds
    return Collective(op, (axis,), dim, form, count, context.sync, received_bytes, seconds)


def synchronise(b: Builder) -> None:
    """Comes before each asynchronous collective."""
    sync = b.context.sync
    b.decide("sync", sync, _SYNC_REASONS[sync], pinned=sync != "barrier")
    if sync == "host":
        b.effect("sync", call("ttnn.synchronize_device", MESH_DEVICE), seconds=estimate.HOST_SYNC_SECONDS)


def persistent_buffers(b: Builder, name: str, *specs: TensorSpec) -> Expression:
    """The next of two sets of buffers: one tensor, or a list of several."""
    shapes = list_of(*(spec.local for spec in specs)) if len(specs) > 1 else specs[0].local
    make = call("runtime.allocate", MESH_DEVICE, shapes, dtype_name(specs[0].dtype), layout_name(specs[0].layout))
    size = sum(spec.dram_bytes(b.mesh.chip.arch) for spec in specs)
    return call(b.resident(name, make, dram_bytes=size, in_turn=True))


def all_gather(b: Builder, x: Value, axis: int, l1: L1Shards | None = None) -> Value:
    """Of whole tiles, or of rows. Where `gathers_in_l1` allows it, `x` may be in L1, and `l1` may take the result."""
    on_axis = x.spec.placement[axis]
    assert isinstance(on_axis, Shard)
    spec = replace(x.spec, placement=with_axes(x.spec.placement, (axis,), Replicate()), l1=l1)
    collective = describe(b.context, "all_gather", axis, on_axis.dim, x.spec.bytes * (b.mesh.shape[axis] - 1))
    if spec.layout == "row_major":
        return _gather_rows(b, x, spec, replace(collective, sync=None, layout="row_major"))
    is_buffered = b.context.sync == "buffer"
    expression = call(
        "ttnn.experimental.all_gather_async",
        x,
        persistent_output_buffer=persistent_buffers(b, "gather_buffer", spec) if is_buffered else None,
        **async_arguments(b, collective, "gather"),
        **({"memory_config": memory_config(b, l1)} if l1 or x.spec.l1 else {}),
    )
    return b.emit(
        "all_gather",
        expression,
        spec,
        "gathered",
        borrowed=is_buffered,
        l1_bytes=COLLECTIVE_L1_BYTES,
        collective=collective,
    )


def gathers_in_l1(context: Context, spec: TensorSpec, dim: int) -> bool:
    """Whether a gather of `dim` can read or write this tensor where it lies. Persistent buffers are in DRAM."""
    if not spec.l1 or spec.layout != "tile" or dim != len(spec.shape) - 1 or context.sync == "buffer":
        return False
    return (prod(spec.local[:-1]), spec.local[-1]) == (spec.l1.shard[0], prod(spec.l1.grid) * spec.l1.shard[1])


def gather_programs(share: Shape, layout: Layout, dtype: DType, dim: int, chips: int, arch: Architecture) -> int:
    """ttnn joins rows that are not aligned in DRAM by broadcasting, transposing and concatenating them."""
    joins_rows = layout == "row_major" and dim == len(share) - 1
    return 3 + chips if joins_rows and share[-1] * VALUE_BYTES[dtype] % arch.dram_alignment else 1


def _gather_rows(b: Builder, x: Value, spec: TensorSpec, collective: Collective) -> Value:
    def transposed_bytes(of: TensorSpec) -> int:
        return of.per_chip((*of.local[:-2], of.local[-1], of.local[-2])).dram_bytes(arch)

    arch, (axis,) = b.mesh.chip.arch, collective.axes
    _decide_links(b, collective)
    assert collective.dim is not None
    programs = gather_programs(x.spec.local, "row_major", spec.dtype, collective.dim, b.mesh.shape[axis], arch)
    staged = b.mesh.shape[axis] * (x.spec.dram_bytes(arch) + transposed_bytes(x.spec)) + transposed_bytes(spec)
    _count_own_semaphores(b, x, collective)
    return b.emit(
        "all_gather",
        call("ttnn.all_gather", x, dim=collective.dim, cluster_axis=axis),
        spec,
        "gathered",
        programs=programs,
        l1_bytes=COLLECTIVE_L1_BYTES + stream_l1_bytes(spec),
        scratch_dram_bytes=0 if programs == 1 else staged,
        comment="This form takes rows, and keeps its own semaphores.",
        collective=collective,
    )


def _count_own_semaphores(b: Builder, x: Value, collective: Collective, *arguments: int) -> None:
    """Of an op that makes two for each of its programs. Without L1_SMALL they go to L1."""
    if b.mesh.l1_small_size:
        program = (x.spec.local, x.spec.dtype, collective, *arguments)
        b.hold(ProgramMemory(program, l1_small_bytes=2 * b.mesh.chip.arch.dram_alignment))


def all_to_all(b: Builder, x: Value, axis: int, dim: int) -> Value:
    """Moves the split of `axis` to `dim`. Shards are whole tiles of the two dims, before and after."""
    on_axis, chips = x.spec.placement[axis], b.mesh.shape[axis]
    assert isinstance(on_axis, Shard)
    spec = replace(x.spec, placement=with_axes(x.spec.placement, (axis,), Shard(dim)))
    collective = replace(describe(b.context, "all_to_all", axis, dim, spec.bytes // chips * (chips - 1)), sync=None)
    _decide_links(b, collective)
    _count_own_semaphores(b, x, collective, on_axis.dim)
    expression = call(
        "ttnn.experimental.all_to_all_async_generic",
        x,
        in_dim=on_axis.dim,
        out_dim=dim,
        cluster_axis=axis,
        topology=topology_name(collective.topology),
        num_links=collective.links,
    )
    comment = "Joins `in_dim` and splits `out_dim`. This op keeps its own semaphores."
    return b.emit(
        "all_to_all", expression, spec, "resplit", l1_bytes=COLLECTIVE_L1_BYTES, comment=comment, collective=collective
    )


def reduce_scatter(b: Builder, x: Value, axis: int, dim: int) -> Value:
    """Of tiles, into shards of whole tiles."""
    spec = replace(x.spec, placement=with_axes(x.spec.placement, (axis,), Shard(dim)))
    collective = describe(b.context, "reduce_scatter", axis, dim, spec.bytes * (b.mesh.shape[axis] - 1))
    # On a line, sums travel both ways and are staged apart.
    copies = 2 if collective.topology == "line" else 1
    staging = x.spec.per_chip(with_size(x.spec.local, 0, copies * x.spec.local[0]))
    is_buffered = b.context.sync == "buffer"
    expression = call(
        "ttnn.experimental.reduce_scatter_minimal_async",
        x,
        persistent_output_buffers=persistent_buffers(b, "scatter_buffers", staging, spec) if is_buffered else None,
        **async_arguments(b, collective, "reduce_scatter"),
    )
    arch = b.mesh.chip.arch
    is_chunked = collective.topology == "ring" and dim > 0
    scratch = _ring_staging_bytes(spec, b.mesh.shape[axis], arch) if is_chunked else staging.dram_bytes(arch)
    return b.emit(
        "reduce_scatter",
        expression,
        spec,
        "summed",
        borrowed=is_buffered,
        l1_bytes=2 * COLLECTIVE_L1_BYTES,
        scratch_dram_bytes=0 if is_buffered else scratch,
        collective=collective,
    )


def _ring_staging_bytes(share: TensorSpec, chips: int, arch: Architecture) -> int:
    """A ring stages every chip's shard and one more, in pages of several tiles that no two planes have in common."""
    tiles, tile_bytes = share.pages
    planes, page_tiles = prod(share.local[:-2]), 4 if share.dtype == "float32" else 8
    pages = planes * div_up(tiles // planes, page_tiles)
    return sum(round_up(count, arch.dram_banks) for count in (chips * pages, pages)) * page_tiles * tile_bytes


def partition(b: Builder, x: Value, axis: int, dim: int, name: str = "shard") -> Value:
    """Each chip keeps its part of what all hold. Nothing is sent."""
    spec = replace(x.spec, placement=with_axes(x.spec.placement, (axis,), Shard(dim)))
    expression = call("ttnn.mesh_partition", x, dim=dim, cluster_axis=axis)
    return b.emit("partition", expression, spec, name, l1_bytes=stream_l1_bytes(x.spec))


def decide_topology(b: Builder, collective: Collective) -> None:
    pins, (axis,) = b.context.collectives, collective.axes
    may_wrap = [b.mesh.fabric == "ring" and length in b.mesh.system.ring_lengths for length in b.mesh.shape]
    if pins.topology == "ring" and not any(may_wrap):
        message = "ring collectives need `fabric: ring` and an axis that wraps around; here they would deadlock."
        raise PlanError(f"{message} Use `topology: line`.", "collectives", "topology")
    wraps = "wraps around" if b.mesh.wraps(axis) else f"does not wrap around on a {b.mesh.fabric} fabric"
    if may_wrap[axis] and not b.mesh.wraps(axis):
        wraps = f"may be a part of a longer axis of the {b.mesh.system.name}, which does not wrap around"
        if pins.topology == "ring":
            b.warn(f"collectives use a line, since axis {axis} {wraps}. Leave `topology` out.", "collectives")
    b.decide(
        "collectives.topology", collective.topology, f"axis {axis} {wraps}", pinned=pins.topology == collective.topology
    )


def _decide_links(b: Builder, collective: Collective) -> None:
    decide_topology(b, collective)
    is_pinned = b.context.collectives.links is not None
    b.decide("collectives.links", collective.links, f"the mesh has {b.mesh.links}", pinned=is_pinned)


def async_arguments(b: Builder, collective: Collective, bank: str) -> dict[str, Expression]:
    _decide_links(b, collective)
    synchronise(b)
    pins, (axis,) = b.context.collectives, collective.axes
    arguments: dict[str, Expression] = {
        "dim": collective.dim,
        "cluster_axis": axis,
        "topology": topology_name(collective.topology),
        "num_links": collective.links,
        "multi_device_global_semaphore": semaphores(bank, axis),
    }
    if b.context.sync == "barrier":
        arguments["barrier_semaphore"] = semaphores("barrier", axis)
    # Each link takes, in each direction, a core for every worker and one for their multiplexer.
    if pins.workers and (cores := 2 * collective.links * (pins.workers + 1)) > b.mesh.chip.cores:
        most = b.mesh.chip.cores // (2 * collective.links) - 1
        message = f"{pins.workers} workers per link need {cores} cores, and a chip has {b.mesh.chip.cores}."
        raise PlanError(f"{message} Use at most {most}.", "collectives", "workers")
    tuning = {"workers": "num_workers_per_link", "chunks": "chunks_per_sync", "buffers": "num_buffers_per_channel"}
    for field, argument in tuning.items():
        if (value := getattr(pins, field)) is not None:
            arguments[argument] = value
            b.decide(f"collectives.{field}", value, "ttnn would choose by the tensor's size", pinned=True)
    return arguments
