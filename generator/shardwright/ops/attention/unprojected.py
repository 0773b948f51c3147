"""Moves features to each chip's padded heads and back, where no projection's weights do that on the way."""

from dataclasses import replace

from shardwright.ops import matmul
from shardwright.ops.projection import tiled_shares
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import MESH_DEVICE, call
from shardwright.target.placement import Partial, Shard, TensorSpec, with_axes

Order = tuple[int | None, ...]  # the true head at each place of all chips


def wanted_features(rows: TensorSpec, plan: HeadPlan, order: Order) -> TensorSpec:
    """What `to_heads` takes. `rows` has all features on each chip."""
    rows = replace(rows, dtype="bfloat16")
    return _in_shards(rows, plan, order) if _only_ends_differ(plan, order) else rows


def to_heads(b: Builder, x: Value, plan: HeadPlan, order: Order, name: str) -> Value:
    """Each chip's heads, side by side."""
    if _only_ends_differ(plan, order):
        return x
    operands = _selection(b, plan, order, x.spec.padded[FEATURES], name, to_heads=True)
    result = _in_shards(x.spec.resized(FEATURES, len(order) * plan.padded_head_dim), plan, order)
    return matmul.multiply(b, x, operands, result, name, config=f"{name}_matmul_config")


def from_heads(b: Builder, attended: Value, plan: HeadPlan, tokens: TensorSpec) -> Value:
    """The real heads' values, in shards. `attended` is each chip's heads, side by side."""
    order, features = plan.query_order, plan.heads * plan.head_dim
    result = replace(tokens.resized(FEATURES, features), dtype="bfloat16")
    if _only_ends_differ(plan, order):
        return on_chip.typecast(b, on_chip.relabel(attended, _in_shards(result, plan, order)), b.context.dtype)
    width = tiled_shares(features, b.context)
    result = result.resized(FEATURES, features, width)
    addends = replace(result, placement=with_axes(result.placement, plan.axes, Partial()))
    y = matmul.multiply(b, attended, _selection(b, plan, order, width, "y", to_heads=False), addends, "y")
    placement = with_axes(result.placement, plan.axes, Shard(FEATURES))
    return route(b, y, replace(result, placement=placement, dtype=b.context.dtype))


def _only_ends_differ(plan: HeadPlan, order: Order) -> bool:
    real = [head for head in order if head is not None]
    return plan.head_dim == plan.padded_head_dim and order[: len(real)] == tuple(range(len(real)))


def _in_shards(rows: TensorSpec, plan: HeadPlan, order: Order) -> TensorSpec:
    spec = rows.resized(FEATURES, rows.shape[FEATURES], len(order) * plan.padded_head_dim)
    return replace(spec, placement=with_axes(spec.placement, plan.axes, Shard(FEATURES)))


def _selection(
    b: Builder, plan: HeadPlan, order: Order, features: int, name: str, *, to_heads: bool
) -> matmul.Operands:
    make = call(
        "attention_tables.selection",
        MESH_DEVICE,
        order,
        head_dim=plan.head_dim,
        features=features,
        to_heads=to_heads,
        axes=plan.axes,
    )
    shard = replace(b.context.whole((features, len(order) // plan.chips * plan.padded_head_dim)), dtype="bfloat16")
    why = "Ones and zeros that move values between true heads and padded ones."
    matrix = b.resident(f"{name}_selection", make, dram_bytes=shard.dram_bytes(b.mesh.chip.arch), comment=why)
    return matmul.Operands(call(matrix), "bfloat16")
