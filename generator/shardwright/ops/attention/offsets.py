"""Masks and biases, summed into the one tensor that ttnn's attention adds to its scores."""

from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.manifest.kinds.transformer import AttentionSpec
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, SEQUENCE
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call, list_of
from shardwright.target.hardware import TILE
from shardwright.target.placement import Shape, Shard, TensorSpec, with_axes

HIDDEN = -1e9  # finite, so that a query without any key gives no NaN for later layers to spread
_HEADS = 1


def score_offsets(b: Builder, spec: AttentionSpec, plan: HeadPlan, tokens: TensorSpec) -> Value | None:
    """[B or 1, heads or 1, this chip's queries, all real keys]. `tokens` is how the queries are split."""
    terms = []
    if spec.mask:
        mask = b.extra_input("mask", _placed(b.types["mask"].device_shape, plan, tokens))
        expression = call("ttnn.multiply", mask, HIDDEN, input_tensor_a_activations=list_of(on_chip.unary("eqz")))
        terms.append(b.emit("multiply", expression, mask.spec, "offsets", l1_bytes=_l1_bytes(mask.spec)))
    if spec.score_bias:
        terms.append(b.extra_input("score_bias", _placed(b.types["score_bias"].device_shape, plan, tokens)))
    if not terms:
        return None
    total, *others = terms
    for other in others:
        total = _sum(b, total, other, other.spec.local)
    keys, queries = total.spec.local[FEATURES], tokens.local[SEQUENCE]
    if spec.causal or total.spec.local[SEQUENCE] < queries:  # ttnn broadcasts over the batch and the heads alone
        options: dict[str, Expression] = {"keys": keys, "later": HIDDEN} if spec.causal else {}
        options |= {"axes": tokens.axes(SEQUENCE)} if tokens.axes(SEQUENCE) else {}
        make = call("attention_tables.row_offsets", MESH_DEVICE, queries=tokens.padded[SEQUENCE], **options)
        shape = (1, 1, queries, keys if spec.causal else 1)
        rows = b.resident("row_offsets", make, dram_bytes=total.spec.per_chip(shape).dram_bytes(b.mesh.chip.arch))
        total = _sum(b, total, call(rows), shape)
    if keys % TILE:
        why = "With a mask, the kernel also attends to the padding of the last tile of keys."
        total = on_chip.fill_tile_padding(b, total, why, HIDDEN)
    return total


def _placed(shape: Shape, plan: HeadPlan, tokens: TensorSpec) -> TensorSpec:
    """Split as the scores are, in each dim that it does not broadcast."""
    spec = replace(tokens.per_chip(shape), dtype="bfloat16")
    splits = {dim: (tokens.axes(dim), tokens.padded[dim]) for dim in (BATCH, SEQUENCE)}
    if shape[_HEADS] > 1 and plan.query_order[: plan.heads] != tuple(range(plan.heads)):
        message = "a `score_bias` for each head needs the heads in their order, and padding falls between these groups."
        raise PlanError(f"{message} Split them over a number of chips that divides `heads`.", "score_bias")
    for dim, (axes, padded) in {**splits, _HEADS: (plan.axes, plan.padded_heads)}.items():
        if shape[dim] > 1:
            spec = replace(spec.resized(dim, shape[dim], padded), placement=with_axes(spec.placement, axes, Shard(dim)))
    return spec


def _sum(b: Builder, total: Value, other: Expression, shape: Shape) -> Value:
    spec = total.spec.per_chip(tuple(map(max, total.spec.local, shape)))
    return b.emit("add", call("ttnn.add", total, other), spec, "offsets", l1_bytes=_l1_bytes(spec))


def _l1_bytes(spec: TensorSpec) -> int:
    return on_chip.stream_l1_bytes(*[spec] * 5)
