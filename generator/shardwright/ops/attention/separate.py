"""Queries, keys and values from tensors of their own: cross attention, and attention without projections."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.ops.attention import unprojected
from shardwright.ops.attention.stream import Heads, Stream
from shardwright.ops.checkpoint_forms import allow_absent_biases
from shardwright.ops.projection import Projection, project_columns
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.records import Value
from shardwright.target.expressions import call


@dataclass(frozen=True)
class SeparateStream(Stream):
    def sources(self) -> tuple[Value, Value]:
        """Of the keys and the values. They are split as `x` is if they are as long, and else each chip has all."""
        b, spec = self.b, self.spec
        names = ("context",) if spec.projections else ("k", "v")
        *_, tokens, features = b.types[names[0]].device_shape
        rows = self.tokens.resized(FEATURES, features)
        if tokens != rows.shape[SEQUENCE]:
            rows = rows.made_whole(SEQUENCE).resized(SEQUENCE, tokens)
        if not spec.projections:
            rows = unprojected.wanted_features(rows, self.plan, self.plan.kv_order)
        given = [b.extra_input(name, rows) for name in names]
        return given[0], given[-1]

    def heads_from(self, sources: Sequence[Value]) -> Heads:
        make = self._projected if self.spec.projections else self._given
        q, k, v = (self._split(make(x, name), name) for x, name in zip(sources, "qkv", strict=True))
        return self.normed_and_rotated(q, k, v)

    def allow_checkpoint_forms(self) -> None:
        if self.spec.bias is True:
            allow_absent_biases(self.b, [*self._rows, "o_proj"] if self.spec.has_output_projection else self._rows)

    def _order(self, name: str) -> unprojected.Order:
        return self.plan.query_order if name == "q" else self.plan.kv_order

    def _given(self, x: Value, name: str) -> Value:
        return unprojected.to_heads(self.b, x, self.plan, self._order(name), name)

    def _projected(self, x: Value, name: str) -> Value:
        key, features, pad = f"{name}_proj", x.spec.shape[FEATURES], "query" if name == "q" else "kv"
        weight, bias = (
            its and call(f"padding.pad_{pad}", its, self._layout())
            for its in (self._weight(key, self._rows[key], features), self._bias(key, self._rows[key]))
        )
        width = len(self._order(name)) * self.plan.padded_head_dim
        projection = Projection(weight, bias, features, width, name, self.spec.matmul_blocks)
        return project_columns(self.b, x, projection, name, dtype="bfloat16")

    def _split(self, x: Value, name: str) -> Value:
        """ttnn's op wants keys as long as the queries, so each is split alone."""
        return self._split_alone(x, self._as_heads(x.spec, len(self._order(name))), f"{name}_heads")
