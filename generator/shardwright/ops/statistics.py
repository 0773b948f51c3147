"""What all norms share: summing their statistics, and exchanging them between chips."""

from dataclasses import replace

from shardwright.ops.numerics import MATMUL_L1_BYTES, binary
from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, Context
from shardwright.steps.records import Collective, Resident, Value
from shardwright.steps.router import route
from shardwright.target.expressions import MESH_DEVICE, Call, Expression, call, dtype_name, list_of
from shardwright.target.hardware import VALUE_BYTES
from shardwright.target.placement import (
    REPLICATED,
    Partial,
    Replicate,
    Shape,
    Shard,
    TensorSpec,
    with_axes,
    with_size,
)


def tuning_objection(context: Context) -> str | None:
    """An op that exchanges its own statistics has none of a collective's settings."""
    pins = (name for name in ("workers", "chunks", "buffers") if getattr(context.collectives, name) is not None)
    return next((f"cannot honour `collectives.{name}`" for name in pins), None)


def summed(b: Builder, x: Value, wanted: TensorSpec) -> Value:
    """Partial sums become `wanted`. Any other tensor keeps its placement."""
    return route(b, x, wanted) if Partial() in x.spec.placement else x


def gather_statistics(b: Builder, statistics: Value, axes: tuple[int, ...]) -> Value:
    """Lays the tiles of all the chips along `axes` side by side."""
    own = statistics.spec.per_chip()
    shape = own.local
    for axis in axes:
        shape = with_size(shape, CHANNELS, shape[CHANNELS] * b.mesh.shape[axis])
    whole = own.per_chip(shape)
    spread = replace(whole, placement=with_axes(REPLICATED, axes, Shard(CHANNELS)))
    return route(b, on_chip.relabel(statistics, spread), whole)


def fused_exchange(
    b: Builder, op: str, axis: int, sent_bytes: int, links: int
) -> tuple[dict[str, Expression], Collective]:
    """The arguments and the record of an op that gathers its own statistics, into persistent buffers."""
    links = min(links, collectives.links(b.context))
    context = replace(b.context, collectives=b.context.collectives.model_copy(update={"links": links}))
    collective = collectives.describe(context, op, axis, None, sent_bytes * (b.mesh.shape[axis] - 1))
    collectives.decide_topology(b, collective)
    if b.context.sync == "host":
        collectives.synchronise(b)
    else:
        b.decide("sync", "buffer", "the op writes statistics to two persistent buffers in turn, and takes no barrier")
        collective = replace(collective, sync="buffer")
    arguments: dict[str, Expression] = {
        "multi_device_global_semaphore": collectives.semaphores("gather", axis),
        "topology": collectives.topology_name(collective.topology),
    }
    return arguments, collective


def statistics_buffers(b: Builder, make: Call, pages: int, page_bytes: int) -> Resident:
    """For a fused op. `make` is given the op's input before its own arguments."""
    shape = (pages, page_bytes // VALUE_BYTES["float32"])
    size = TensorSpec(shape, shape, "float32", "row_major", REPLICATED, b.mesh.shape).dram_bytes(b.mesh.chip.arch)
    # The comment also keeps apart the buffers of input shapes that need different ones.
    comment = f"The chips' statistics meet in {pages} pages of {page_bytes} bytes."
    return b.resident("statistics", make, dram_bytes=size, in_turn=True, comment=comment)


def matrix(b: Builder, name: str, shape: Shape, comment: str, *arguments: Expression, **options: Expression) -> Call:
    """One of the runtime's float32 matrices that add up channels. `shape` is that on a chip."""
    size = TensorSpec(shape, shape, "float32", "tile", REPLICATED, b.mesh.shape).dram_bytes(b.mesh.chip.arch)
    make = call(f"norms.{name}", MESH_DEVICE, *arguments, **options)
    return call(b.resident(name, make, dram_bytes=size, comment=comment))


def times_matrix(b: Builder, x: Value, other: Expression, columns: int, name: str) -> Value:
    """A matmul is the one op that sums bfloat16 into float32."""
    placement = with_axes(x.spec.placement, x.spec.axes(CHANNELS), Replicate())
    spec = replace(x.spec.resized(CHANNELS, columns), placement=placement, dtype="float32")
    expression = call("ttnn.matmul", x, other, dtype=dtype_name("float32"), compute_kernel_config=b.compute_config())
    return b.emit("matmul", expression, spec, name, l1_bytes=MATMUL_L1_BYTES)


def inverse_deviation(b: Builder, variance: Value, eps: float) -> Value:
    return binary(b, "add", variance, eps, "scale", after=b.constant("rsqrt", list_of(on_chip.unary("rsqrt"))))
