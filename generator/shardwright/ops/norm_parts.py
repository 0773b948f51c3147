"""What all norms share: choosing among forms, their weights, and the exchange of statistics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from shardwright.errors import PlanError
from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, Context
from shardwright.steps.records import Collective, Resident, Value
from shardwright.steps.router import route
from shardwright.target.expressions import MESH_DEVICE, Call, Expression, call, dtype_name, list_of
from shardwright.target.hardware import VALUE_BYTES, DType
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
from shardwright.target.sizes import size_text

Form = TypeVar("Form", bound=str)

MATMUL_L1_BYTES = 128 * 1024  # ttnn sizes a matmul's blocks by the L1 that is free, down to about this
SUM_L1_BYTES = 64 * 1024


def choose_form(
    b: Builder, pinned: Form | None, objections: Mapping[Form, str | None], merits: Mapping[Form, str]
) -> Form:
    """The pinned form, or else the first with no objection. The last of `objections` never has one."""
    possible = [form for form, objection in objections.items() if objection is None]
    if pinned and pinned not in possible:
        others = " or ".join(f"`{form}`" for form in possible)
        raise PlanError(f"`form: {pinned}` {objections[pinned]}. Leave it out, or use {others}.", "form")
    chosen = pinned or possible[0]
    ahead = list(objections)[: list(objections).index(possible[0])]
    reasons = [merits[chosen], *(f"`{form}` {objections[form]}" for form in ahead)]
    b.decide("form", chosen, "; ".join(reasons), pinned=pinned is not None)
    return chosen


def l1_objection(needed: int, free: int) -> str | None:
    return f"needs {size_text(needed)} of L1, and {size_text(max(free, 0))} is free" if needed > free else None


def tuning_objection(context: Context) -> str | None:
    """An op that exchanges its own statistics has none of a collective's settings."""
    pins = (name for name in ("workers", "chunks", "buffers") if getattr(context.collectives, name) is not None)
    return next((f"cannot honour `collectives.{name}`" for name in pins), None)


def unblocked(dtype: DType) -> DType:
    """For weights and intermediate results, where bfloat8_b's shared exponents would lose too much."""
    return "bfloat16" if dtype == "bfloat8_b" else dtype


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


def binary(
    b: Builder,
    function: str,
    x: Value,
    other: Expression,
    name: str,
    *,
    dtype: DType | None = None,
    before: Expression = None,
    after: Expression = None,
) -> Value:
    """`after(ttnn.<function>(before(x), other))` in one program. `other` broadcasts, and may have another dtype."""
    spec = replace(x.spec, dtype=dtype or x.spec.dtype).soiled()
    options = {
        "input_tensor_a_activations": before,
        "activations": after,
        "dtype": None if spec.dtype == x.spec.dtype else dtype_name(spec.dtype),
    }
    expression = call(f"ttnn.{function}", x, other, **{key: value for key, value in options.items() if value})
    widest = replace(spec, dtype="float32")
    return b.emit(function, expression, spec, name, l1_bytes=on_chip.stream_l1_bytes(x.spec, spec, widest, widest))
