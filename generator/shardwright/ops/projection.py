"""Linear maps of the last dim, with their output or their input features split over the `tensor` role's chips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright.manifest.layer import Activation
from shardwright.ops import gathering_matmul, matmul, scattering_matmul, short_matmul
from shardwright.ops.kind import OUTER_DIMS
from shardwright.steps import on_chip, overlap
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
from shardwright.target.sizes import time_text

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
    return as_gathered(whole, given, context)


def as_gathered(whole: TensorSpec, given: TensorSpec, context: Context) -> TensorSpec:
    """`whole` in the dtype in which the features of `given` travel."""
    coarse = context.preset.gather_dtype
    return replace(whole, dtype=coarse) if coarse and (given.axes(FEATURES) or given.dtype == coarse) else whole


def split_features(given: TensorSpec, context: Context) -> TensorSpec:
    """`given` with a shard of the features on each chip."""
    axes, whole = context.axes(FEATURES), whole_features(given, context)
    is_split = given.axes(FEATURES) == axes
    size = given.padded[FEATURES] if is_split else tiled_shares(given.shape[FEATURES], context)
    padded, placement = with_size(whole.padded, FEATURES, size), with_axes(whole.placement, axes, Shard(FEATURES))
    return replace(whole, padded=padded, placement=placement, dtype=context.dtype).soiled()


def columns_input(
    given: TensorSpec, whole: TensorSpec, out_features: int, blocks: matmul.Blocks | None, context: Context
) -> tuple[TensorSpec, overlap.Verdict | None]:
    """How a column-parallel projection takes `given`: as `whole`, or still split if its product should gather it."""
    axes = context.axes(FEATURES)
    if not axes or given.axes(FEATURES) != axes:
        return whole, None
    split = replace(whole, placement=with_axes(whole.placement, axes, Shard(FEATURES)))
    columns = tiled_shares(out_features, context) // context.chips(FEATURES)
    verdict = gathering_matmul.plan(context, split, columns, blocks).verdict
    return split if verdict.overlaps else whole, verdict


def for_columns(b: Builder, x: Value, whole: TensorSpec, out_features: int, blocks: matmul.Blocks | None) -> Value:
    """Converts `x` to what `columns_input` gives."""
    target, verdict = columns_input(x.spec, whole, out_features, blocks, b.context)
    if verdict:
        overlap.decide(b, verdict)
    return route(b, x, target)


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
    """Each chip computes its shard of the result's features, or without `is_split` all of them.

    It holds all features of `x`, unless `for_columns` has left them split.
    """
    return project_chunks(b, x, projection, [name], is_split=is_split, activation=activation, dtype=dtype)[1][0]


def project_chunks(
    b: Builder,
    x: Value,
    projection: Projection,
    names: Sequence[str],
    *,
    is_split: bool = True,
    activation: Activation | None = None,
    dtype: DType | None = None,
) -> tuple[TensorSpec, Sequence[Value]]:
    """As `project_columns`, but each chip cuts its columns into equal parts. Gives the uncut result's placement too."""
    operands, result = _columns(b, x, projection, is_split, dtype or b.context.dtype)
    if not x.spec.axes(FEATURES):
        return result, _on_each_chip(b, x, projection, operands, result, names, activation)
    config, pinned = projection.attribute("matmul_config"), projection.blocks
    return result, gathering_matmul.multiply(
        b, x, operands, result, names, config=config, activation=activation, pinned=pinned
    )


def _on_each_chip(
    b: Builder,
    x: Value,
    projection: Projection,
    operands: matmul.Operands,
    result: TensorSpec,
    names: Sequence[str],
    activation: Activation | None,
) -> list[Value]:
    config, pinned = projection.attribute("matmul_config"), projection.blocks

    def in_blocks(b: Builder) -> list[Value]:
        options: dict[str, Any] = {"config": config, "activation": activation, "pinned": pinned}
        if len(names) > 1:
            return matmul.multiply_in_chunks(b, x, operands, result, names, **options)
        return [projection.product(b, x, operands, result, *names, **options)]

    def by_columns(b: Builder) -> list[Value]:
        return short_matmul.multiply(b, x, operands, result, names, config=config, activation=activation)

    if pinned or projection.product is not matmul.multiply or not short_matmul.is_possible(b, x.spec, operands, result):
        return in_blocks(b)
    if (saving := b.seconds_of(in_blocks) - b.seconds_of(by_columns)) < short_matmul.LEAST_SAVING_SECONDS:
        return in_blocks(b)
    why = f"there are few rows, so each core reads its own columns of the weight, which saves {time_text(saving)}"
    b.decide("matmul_blocks", "none", why)
    return by_columns(b)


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
    verdict, blocks = scattering_matmul.plan(b, x.spec, operands, result, projection.blocks)
    if projection.product is matmul.multiply and (b.mesh.fabric == "ring" or b.context.collectives.overlap):
        overlap.decide(b, verdict)
    if projection.product is matmul.multiply and verdict.overlaps:
        config, is_pinned = projection.attribute("matmul_config"), projection.blocks is not None
        y = scattering_matmul.multiply(b, x, operands, result, blocks, config=config, is_pinned=is_pinned)
    else:
        addends = replace(result, placement=with_axes(result.placement, axes, Partial()))
        y = route(b, _on_each_chip(b, x, projection, operands, addends, ["addend"], None)[0], result)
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
