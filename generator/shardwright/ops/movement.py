"""`halo` and `reshard`, which only move data between chips."""

from dataclasses import replace
from math import prod

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.movement import HaloSpec, ReshardForm, ReshardSpec
from shardwright.ops.forms import choose_form
from shardwright.ops.kind import ALL_DIMS, Kind, Spec, require_images
from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import IMAGE_DIMS, Context
from shardwright.steps.records import Collective, Value
from shardwright.steps.router import route
from shardwright.steps.windows import MAX_HALO_PIXEL_BYTES, Window, pad, take_windows
from shardwright.target.costs.links import to_neighbours
from shardwright.target.expressions import call
from shardwright.target.hardware import Architecture, Layout, div_up
from shardwright.target.placement import Replicate, Shape, TensorSpec, with_axes, with_size
from shardwright.target.shared_axes import is_part

_RESHARD_MERITS: dict[ReshardForm, str] = {
    "direct": "slice_reshard_async sends only the rows that change chips",
    "gathered": "the whole tensor is gathered, and cut again",
}


class _RowMajorKind(Kind[Spec]):
    boundary_layout = "row_major"

    def wanted_layout(self, spec: Spec, context: Context) -> Layout | None:
        return "row_major"

    def alignment(self, spec: Spec, dim: int, after: int) -> int:
        return 1


class Halo(_RowMajorKind[HaloSpec]):
    """The result is the chips' windows side by side, so its length depends on the mesh."""

    purpose = "Extends each chip's shard with the edges of its neighbours."
    result_depends_on_roles = True

    def infer(self, spec: HaloSpec, inputs: Types, context: Context) -> TensorType:
        x, dim = require_images(spec, inputs["x"]), IMAGE_DIMS[spec.dim]
        shards = _in_halo_shares(spec, context.whole(x.shape), context)
        return x.resized(dim, shards.chips(dim) * (spec.left + shards.local[dim] + spec.right))

    def wanted_input(self, spec: HaloSpec, shape: Shape, context: Context) -> TensorSpec:
        return _in_halo_shares(spec, context.whole(shape), context)

    def lower(self, b: Builder, spec: HaloSpec, x: Value) -> Value:
        b.describe(
            "Halo", f"Extends each chip's {spec.dim} by {spec.left} before and {spec.right} after ({spec.mode})."
        )
        dim, target = IMAGE_DIMS[spec.dim], _in_halo_shares(spec, x.spec, b.context)
        axes, share, chips = target.axes(dim), target.local[dim], target.chips(dim)
        if not axes:
            given = route(b, x, target.in_layout("row_major"))
            y = pad(b, given, dim, spec.left, spec.right, spec.mode)
        else:
            given = route(b, x, replace(target, layout=x.spec.layout, dtype=x.spec.dtype))
            y = take_windows(b, given, [Window(dim, axes, share, spec.left, spec.right, True)], spec.mode)
        result = given.spec.resized(dim, chips * (spec.left + share + spec.right))
        return on_chip.relabel(y, replace(result, layout=y.spec.layout, dtype=y.spec.dtype))


def _in_halo_shares(spec: HaloSpec, given: TensorSpec, context: Context) -> TensorSpec:
    """The shortest shards that can supply a neighbour. The result depends on their length, so it is fixed."""
    dim, split = IMAGE_DIMS[spec.dim], context.split(given, ALL_DIMS)
    if not split.axes(dim):
        return split
    share = max(div_up(given.shape[dim], split.chips(dim)), spec.left, spec.right)
    return replace(split, padded=with_size(split.padded, dim, share * split.chips(dim))).soiled()


class Reshard(_RowMajorKind[ReshardSpec]):
    purpose = "Takes a range of one dim, and shards it evenly again."

    def infer(self, spec: ReshardSpec, inputs: Types, context: Context) -> TensorType:
        return require_images(spec, inputs["x"]).resized(IMAGE_DIMS[spec.dim], spec.length)

    def lower(self, b: Builder, spec: ReshardSpec, x: Value) -> Value:
        b.describe(
            "Reshard", f"Takes {spec.length} of the {spec.dim} from {spec.offset} on, and splits them evenly again."
        )
        dim = IMAGE_DIMS[spec.dim]
        if spec.offset >= x.spec.shape[dim]:
            raise PlanError(f"the {spec.dim} is {x.spec.shape[dim]} long, so nothing lies at {spec.offset}.", "offset")
        given = b.context.split(x.spec, ALL_DIMS, layout="row_major")
        whole = replace(given, placement=with_axes(given.placement, given.axes(dim), Replicate()))
        result = b.context.split(whole.resized(dim, spec.length), ALL_DIMS, layout="row_major")
        obstacle = reshard_obstacle(given, result, dim, spec.offset, b.mesh.chip.arch)
        objections: dict[ReshardForm, str | None] = {"direct": obstacle, "gathered": None}
        if choose_form(b, spec.form, objections, _RESHARD_MERITS) == "gathered":
            return route(b, _cut_whole(b, route(b, x, whole.resized(dim, whole.shape[dim])), spec, dim), result)
        reads_padding = spec.offset + spec.length > given.shape[dim]
        x = route(b, x, replace(given, dirty=given.dirty - {dim} if reads_padding else given.dirty))
        return slice_reshard(b, x, result, dim, spec.offset)


def reshard_obstacle(given: TensorSpec, result: TensorSpec, dim: int, offset: int, arch: Architecture) -> str | None:
    if len(given.axes(dim)) != 1 or given.axes(dim) != result.axes(dim):
        return "needs a dim that one axis splits"
    if is_part(given.mesh, *given.axes(dim)):
        return "needs an axis with one role"
    if prod(given.local[:dim]) > 1:
        return "takes the leading dim only"
    if given.pages[1] > MAX_HALO_PIXEL_BYTES:
        return "needs a pixel to fit one fabric packet"
    if given.pages[1] % arch.dram_alignment:  # its buffer packs pixels with no gaps, and reads into each from DRAM
        return f"needs pixels of a multiple of {arch.dram_alignment} bytes"
    old, new = given.local[dim], result.local[dim]
    if offset >= new:
        return "needs an offset within the first shard"
    # The kernel always copies at least one of a chip's own rows. If each chip keeps one, no row moves two hops.
    for chip in range(given.chips(dim)):
        if max(offset + chip * new, chip * old) >= min(offset + (chip + 1) * new, (chip + 1) * old):
            return f"needs every chip to keep some of its own rows, and chip {chip} would keep none"
    return None


def _cut_whole(b: Builder, x: Value, spec: ReshardSpec, dim: int) -> Value:
    end = min(spec.offset + spec.length, x.spec.shape[dim])
    kept = on_chip.cut(b, x, dim, spec.offset, end, "kept")
    padded = on_chip.pad_zeros(b, kept, dim, 0, spec.offset + spec.length - end)
    return on_chip.relabel(padded, x.spec.resized(dim, spec.length))


def slice_reshard(b: Builder, x: Value, result: TensorSpec, dim: int, offset: int) -> Value:
    def leading(spec: TensorSpec) -> TensorSpec:
        return spec.per_chip((spec.local[dim], *(1,) * (dim + 4 - len(spec.local)), *spec.local[dim + 1 :]))

    (axis,), old, new = x.spec.axes(dim), x.spec.local[dim], result.local[dim]
    most_taken = max(
        _taken_from_others(chip, old, new, offset, x.spec.padded[dim]) for chip in range(x.spec.chips(dim))
    )
    received = most_taken * x.spec.bytes // old
    links = min(collectives.links(b.context), prod(x.spec.local[dim + 1 : -1]))
    x = on_chip.reshape(b, x, leading(x.spec))
    collectives.synchronise(b)
    expression = call(
        "ttnn.experimental.slice_reshard_async",
        x,
        dim=0,
        output_dim_offset=offset,
        output_dim_shape=result.padded[dim],
        cluster_axis=axis,
        final_semaphore=collectives.semaphores("reshard", axis),
        barrier_semaphore=collectives.semaphores("barrier", axis),
        num_links=links,
        topology=collectives.topology_name("line"),
    )
    seconds = to_neighbours(b.mesh.chip, received, links).seconds
    collective = Collective("reshard", (axis,), dim, "line", links, "barrier", received, seconds, "row_major")
    y = b.emit(
        "reshard", expression, leading(result), "y", l1_bytes=collectives.COLLECTIVE_L1_BYTES, collective=collective
    )
    return on_chip.reshape(b, y, result)


def _taken_from_others(chip: int, old: int, new: int, offset: int, total: int) -> int:
    first, end = offset + chip * new, min(offset + (chip + 1) * new, total)
    own = min(end, (chip + 1) * old) - max(first, chip * old)
    return max(end - first, 0) - max(own, 0)
