"""The projections on either side of attention with a cache. Prefill and decode share their weights."""

from dataclasses import dataclass, replace

from shardwright.ops.attention.stream import Heads, Stream
from shardwright.ops.language import cores
from shardwright.ops.language.stream import in_l1, project_update, update_dtype
from shardwright.ops.projection import Projection, for_columns, project_columns, tiled_shares, whole_features
from shardwright.steps import on_chip
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Call, Expression, call
from shardwright.target.placement import Shard, with_axes


@dataclass(frozen=True)
class CachedStream(Stream):
    def qkv(self) -> Projection:
        """ttnn can split a step's second kind of heads off to other cores. Keys must stay by the rotary tables."""
        plain = super().qkv()
        comment = "Each chip's columns are its query heads, its value heads, then its key heads."
        return replace(plain, weight=_values_first(plain.weight), bias=_values_first(plain.bias), comment=comment)

    def heads(self, x: Value) -> Heads:
        b, qkv = self.b, self.qkv()
        x = for_columns(b, x, self.tokens, qkv.out_features, qkv.blocks)
        q, v, k = self._split_heads(project_columns(b, x, qkv, "qkv", dtype="bfloat16"))
        return self.normed_and_rotated(q, b.rename(k, "k"), b.rename(v, "v"))

    def output(self, attended: Value) -> Value:
        b, plan, features = self.b, self.plan, self.tokens.shape[FEATURES]
        width = plan.padded_heads * plan.padded_head_dim
        weight: Expression = self._weight("o_proj", features, plan.heads * plan.head_dim)
        if plan.waste:
            weight = call("padding.pad_output", weight, self._layout())
        projection = Projection(weight, self._bias("o_proj", features), width, features, "o", product=self.product)
        projection = replace(projection, blocks=self.spec.matmul_blocks)
        placement = with_axes(self.tokens.placement, plan.axes, Shard(FEATURES))
        share = replace(
            self.tokens.resized(FEATURES, width), placement=placement, dtype="bfloat16", l1=attended.spec.l1
        )
        x = on_chip.relabel(attended, share)
        if not plan.axes:
            return project_columns(b, x, projection, "y")
        if width > tiled_shares(features, b.context):
            b.decide("output_split", "in", "the sums of the output projection are narrower than the heads")
            return project_update(b, x, projection)
        b.decide("output_split", "out", "gathering the heads sends no more than summing would, and rounds no sums")
        if cores.is_step(share):
            whole = in_l1(replace(share.made_whole(FEATURES), l1=None), b.context)
            return project_columns(b, route(b, x, whole), projection, "y", dtype=update_dtype(b.context))
        x = for_columns(b, x, whole_features(share, b.context), features, projection.blocks)
        return project_columns(b, x, projection, "y")


def _values_first(fused: Expression) -> Expression:
    if not isinstance(fused, Call):
        return fused
    q, k, v, layout = fused.arguments
    return replace(fused, arguments=(q, v, k, layout))
