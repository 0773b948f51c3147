"""How a module takes its inputs and gives its results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall, Graph, Layer, Primitive
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import LayerSpec, Spread
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.demands import Demands
from shardwright.passes.expand import at_call, blamed
from shardwright.steps.context import Context
from shardwright.target.hardware import TILE, DType, Layout, round_up
from shardwright.target.placement import TensorSpec

PLACEMENTS = 7  # that are tried for an input
MAX_ALIGNMENT_GROWTH = 2  # beyond this much padding, it is cheaper to cut the tensor anew when it has become small


@dataclass(frozen=True)
class Unplaced:
    """An input of a module that no node has read yet. The first that does chooses its placement."""

    dtype: DType
    layout: Layout
    multiples: tuple[int, ...]  # for each dim's shards
    is_first: bool  # the roles always split a module's first input

    def placements(self, its_type: TensorType, context: Context, wanted: TensorSpec | None) -> Iterator[TensorSpec]:
        """`wanted` is what the node would like. Each input has as many, so that a node's inputs can go in step."""
        context = context.for_type(its_type)
        whole, (*rows, features) = context.whole(its_type.device_shape), context.all_dims
        tiles = {features: TILE}
        options = [(context.all_dims, tiles), (tuple(rows), tiles), (context.all_dims, {})]
        options += options if self.is_first else [((0, features), tiles), ((0,), tiles), ((), tiles)]
        specs = [context.split(whole, dims, multiples) for dims, multiples in options]
        for spec in (wanted or specs[0], *specs):
            yield (
                replace(aligned(spec, self.multiples), dtype=self.dtype, layout="tile").in_layout(self.layout).soiled()
            )


def asked_for(
    spec: TensorSpec, placement: Spread | None, layout: Layout | None, context: Context, side: str
) -> TensorSpec:
    """`spec` as the manifest asks for an input or an output."""
    if layout == "row_major" and context.dtype == "bfloat8_b":
        raise PlanError("bfloat8_b exists in tiles only. Use `tile`, or another `dtype`.", f"{side}_layout")
    if placement:
        placed = context.split(spec, context.all_dims if placement == "sharded" else (), layout=spec.layout)
        if (placed.placement, placed.padded) != (spec.placement, spec.padded):
            spec = placed
    if layout and layout != spec.layout:
        spec = replace(spec, dtype=context.dtype, l1=None).in_layout(layout)
    return spec


def boundary_layout(spec: LayerSpec, context: Context) -> Layout:
    kind = PRIMITIVES.get(spec.kind)
    return kind.boundary_layout if kind and context.dtype != "bfloat8_b" else "tile"


def module_input(wanted: TensorSpec, spec: LayerSpec, context: Context) -> TensorSpec:
    """It may be another module's output, whose padding need not be zero."""
    layout = spec.input_layout or boundary_layout(spec, context)
    tiles = replace(wanted, dtype=context.dtype, layout="tile")
    return asked_for(tiles, spec.input_placement, layout, context, "input").soiled()


def whole_input(its_type: TensorType, context: Context) -> TensorSpec:
    """Of a module's input with a dtype of its own. These are small, and so have no shards or padding."""
    whole = context.whole(its_type.device_shape)
    if its_type.dtype == "ids":
        return replace(whole, dtype="uint32", layout="row_major")
    return replace(whole, dtype="float32" if its_type.dtype == "float32" else "bfloat16")


def wanted_input(layer: Layer, context: Context, demands: Demands) -> TensorSpec:
    """Of a layer's first input: as the first layer inside would like it, in shards that serve the later ones too."""
    shape = next(iter(layer.inputs.values())).device_shape
    if isinstance(layer, Primitive):
        return PRIMITIVES[layer.spec.kind].wanted_input(layer.spec, shape, context)
    tensor, like = next(iter(layer.arguments.values())), layer.blueprint.takes_input_as
    if like and len(shape) <= PRIMITIVES[like.kind].max_rank:
        return PRIMITIVES[like.kind].wanted_input(like, shape, context)
    first = next((node for node in layer.nodes if tensor in node.operands), None)
    if first is None or isinstance(first.op, FunctionCall) or first.operands[0] != tensor:
        wanted = context.split(context.whole(shape), context.all_dims)
    else:
        context = context.calling(first.op.spec, first.op.inputs)
        try:
            wanted = wanted_input(first.op, context, demands)
        except PlanError as error:
            raise blamed(layer.spec, layer.blueprint, at_call(error, first, layer.blueprint)) from None
        if placement := first.op.spec.input_placement:
            wanted = context.split(wanted, context.all_dims if placement == "sharded" else ())
    return aligned(wanted, multiples_of(layer, tensor, demands))


def multiples_of(graph: Graph, tensor: int, demands: Demands) -> tuple[int, ...]:
    return tuple(demands.alignment(graph, tensor, dim) for dim in range(len(graph.types[tensor].device_shape)))


def aligned(spec: TensorSpec, multiples: tuple[int, ...]) -> TensorSpec:
    padded = list(spec.padded)
    for dim, multiple in enumerate(multiples):
        shard = round_up(spec.local[dim], multiple)
        if spec.axes(dim) and shard <= max(MAX_ALIGNMENT_GROWTH * spec.local[dim], TILE):
            padded[dim] = shard * spec.chips(dim)
    return spec if tuple(padded) == spec.padded else replace(spec, padded=tuple(padded), l1=None)
