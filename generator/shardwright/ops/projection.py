"""Linear maps of the last dim, with their output or their input features split over the `tensor` role's chips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardwright.manifest.layer import Activation
from shardwright.ops import matmul
from shardwright.ops.kind import OUTER_DIMS
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Attribute, Expression, call
from shardwright.target.hardware import TILE, DType, round_up
from shardwright.target.placement import (
    Partial,
    Placement,
    Replicate,
    Shape,
    Shard,
    TensorSpec,
    with_axes,
    with_size,
)

Product = Callable[..., Value]  # takes what `matmul.multiply` does


@dataclass(frozen=True)
class Projection:
    """Weights as torch has them: [out_features, in_features] and [out_features]."""

    weight: Expression
    bias: Expression
    in_features: int
    out_features: int
    name: str = ""  # before the names of its attributes, where a layer has several
    blocks: matmul.Blocks | None = None
    comment: str | None = None
    product: Product = matmul.multiply

    def attribute(self, what: str) -> str:
        return f"{self.name}_{what}" if self.name else what


def tiled_shares(features: int, context: Context) -> int:
    """With the padding that gives each chip whole tiles, which a collective moves in one program."""
    chips = context.chips(FEATURES)
    return round_up(features, TILE * chips) if chips > 1 else features


def whole_features(given: TensorSpec, context: Context) -> TensorSpec:
    """`given` with all features on each chip. Rows stay split as they are, or else are split by their roles.

    Padding features stay too: their weights are zero, which is cheaper than cutting them off. Features that have to be
    gathered may travel in a smaller dtype, which they then keep.
    """
    splitting = [axis for dim in OUTER_DIMS for axis in given.axes(dim)]
    rows = given
    if not splitting or set(splitting) & set(context.axes(FEATURES)):
        rows = context.split(given, OUTER_DIMS)
    placement = tuple(on if isinstance(on, Shard) and on.dim != FEATURES else Replicate() for on in rows.placement)
    padded = with_size(rows.padded, FEATURES, given.padded[FEATURES])
    whole = replace(context.whole(given.shape), padded=padded, placement=placement).soiled()
    coarse = context.preset.gather_dtype
    return replace(whole, dtype=coarse) if coarse and (given.axes(FEATURES) or given.dtype == coarse) else whole


def split_features(given: TensorSpec, context: Context) -> TensorSpec:
    """`given` with a shard of the features on each chip."""
    axes, whole = context.axes(FEATURES), whole_features(given, context)
    is_split = given.axes(FEATURES) == axes
    size = given.padded[FEATURES] if is_split else tiled_shares(given.shape[FEATURES], context)
    padded, placement = with_size(whole.padded, FEATURES, size), with_axes(whole.placement, axes, Shard(FEATURES))
    return replace(whole, padded=padded, placement=placement, dtype=context.dtype).soiled()


def project_columns(
    b: Builder,
    x: Value,
    projection: Projection,
    name: str,
    *,
    is_split: bool = True,
    activation: Activation | None = None,
    dtype: DType | None = None,
) -> Value:
    """Each chip holds all features of `x`, and computes its shard of the result's, or without `is_split` all."""
    operands, result = _columns(b, x, projection, is_split, dtype or b.context.dtype)
    config = projection.attribute("matmul_config")
    return projection.product(
        b, x, operands, result, name, config=config, activation=activation, pinned=projection.blocks
    )


def project_chunks(
    b: Builder, x: Value, projection: Projection, chunks: int, *, is_split: bool, activation: Activation | None
) -> tuple[TensorSpec, Sequence[Value]]:
    """As `project_columns`, but each chip cuts its columns into equal parts. Gives the uncut result's placement too."""
    operands, result = _columns(b, x, projection, is_split, b.context.dtype)
    return result, matmul.multiply_in_chunks(b, x, operands, result, chunks, activation, projection.blocks)


def _columns(
    b: Builder, x: Value, projection: Projection, is_split: bool, dtype: DType
) -> tuple[matmul.Operands, TensorSpec]:
    axes = b.context.axes(FEATURES) if is_split else ()
    width = tiled_shares(projection.out_features, b.context) if axes else projection.out_features
    operands = _operands(b, projection, (x.spec.padded[FEATURES], width), 1, axes)
    placement = with_axes(x.spec.placement, axes, Shard(FEATURES))
    return operands, _result(x.spec, projection.out_features, width, placement, dtype)


def project_rows(
    b: Builder, x: Value, projection: Projection, name: str, *, activation: Activation | None = None
) -> Value:
    """Each chip holds a shard of the features of `x`. The products are summed, into shards of the result's."""
    axes = b.context.axes(FEATURES)
    if not axes:
        return project_columns(b, x, projection, name, activation=activation)
    width = tiled_shares(projection.out_features, b.context)
    operands = _operands(b, projection, (x.spec.padded[FEATURES], width), 0, axes)
    result = _result(x.spec, projection.out_features, width, x.spec.placement, b.context.dtype)
    addends = replace(result, placement=with_axes(result.placement, axes, Partial()))
    config = projection.attribute("matmul_config")
    y = route(b, projection.product(b, x, operands, addends, "addend", config=config, pinned=projection.blocks), result)
    return on_chip.activate(b, y, activation, name) if activation else y


def _result(x: TensorSpec, features: int, padded: int, placement: Placement, dtype: DType) -> TensorSpec:
    spec = replace(x.resized(FEATURES, features, padded), placement=placement, dtype=dtype, l1=None)
    return replace(spec, dirty=spec.filled_dims - {FEATURES})


def _operands(b: Builder, projection: Projection, shape: Shape, dim: int, axes: tuple[int, ...]) -> matmul.Operands:
    """`shape` is [inputs, outputs] with padding, and `axes` split its `dim`."""
    value: Expression = Attribute(projection.weight, "T")
    if shape != (projection.in_features, projection.out_features):
        value = call("runtime.pad_to", value, shape)
    weight = b.parameter(
        projection.attribute("weight"),
        value,
        shape,
        split={dim: axes},
        dtype=b.context.matrix_dtype,
        comment=projection.comment,
    )
    if projection.bias is None:
        return matmul.Operands(weight.data, weight.dtype)
    is_summed = dim == 0
    row = (1, shape[1] * (b.context.chips(FEATURES) if is_summed else 1))
    once = "Only the first chip's shard is not zero, so the sum over chips adds the bias once."
    bias = b.parameter(
        projection.attribute("bias"),
        call("runtime.pad_to", projection.bias, row),
        row,
        split={1: axes},
        dtype="float32" if weight.dtype == "float32" else "bfloat16",
        comment=once if is_summed else None,
    )
    return matmul.Operands(weight.data, weight.dtype, bias)
