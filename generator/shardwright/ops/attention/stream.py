"""One stream of tokens, from its features to its heads and back, with the weights that this takes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from shardwright.graph.blueprint import Split
from shardwright.manifest.kinds.transformer import AttentionSpec, QkNorm
from shardwright.ops.attention import head_norm, unprojected
from shardwright.ops.attention.rotary import Rotary
from shardwright.ops.checkpoint_forms import allow_absent_biases, allow_fused, has_bias
from shardwright.ops.matmul import multiply
from shardwright.ops.projection import (
    Product,
    Projection,
    as_gathered,
    for_columns,
    project_chunks,
    project_columns,
    project_rows,
)
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import CheckpointTensor, Parameter, Value
from shardwright.target.expressions import Expression, Index, call
from shardwright.target.placement import Shard, TensorSpec, with_axes

HEADS = 1  # the dim of [B, heads, S, size]
SPLIT_L1_BYTES = 32 * 1024
NORM_L1_BYTES = 172 * 1024  # ttnn's norm streams its rows through this much, where no more is free


class Heads(NamedTuple):
    q: Value
    k: Value
    v: Value


@dataclass(frozen=True)
class Stream:
    b: Builder
    spec: AttentionSpec
    plan: HeadPlan
    tokens: TensorSpec  # with all features on each chip
    prefix: str = ""  # of variables and attributes
    key_prefix: str = ""  # of the checkpoint's tensors
    start: int | None = 0  # the rotary position of the first token. None: it is not rotated.
    has_output: bool = True  # a projection for it
    out_features: int | None = None
    product: Product = multiply
    output_split: Split = "in"

    def heads(self, x: Value) -> Heads:
        """Heads of padding, and the padding of each head, come out as zeros."""
        if self.spec.qk_norm and self.product is multiply and head_norm.is_chosen(self.b, self.plan, self.tokens):
            return self._heads_from_norms(x)
        q, k, v = self._split_heads(project_columns(self.b, x, self.qkv(), f"{self.prefix}qkv", dtype="bfloat16"))
        return self.normed_and_rotated(q, k, v)

    def _heads_from_norms(self, x: Value) -> Heads:
        b, plan = self.b, self.plan
        qkv, (q, k, v) = project_chunks(b, x, self.qkv(), [self.prefix + name for name in "qkv"], dtype="bfloat16")
        heads, eps = self._as_heads(qkv, plan.padded_heads), plan.norm_eps(self._norm.eps)
        rotary = self._rotary(heads)
        q = head_norm.normed_heads(b, q, plan, heads, self._norm_weight("q_norm"), eps, rotary)
        k = head_norm.normed_heads(b, k, plan, heads, self._norm_weight("k_norm"), eps, rotary)
        return Heads(q, k, self._split_alone(v, heads, f"{v.name}_heads"))

    def _rotary(self, heads: TensorSpec) -> Rotary | None:
        if not self.spec.rope or self.start is None:
            return None
        return Rotary(self.b, self.spec.rope, self.plan, heads, self.prefix, self.start)

    def normed_and_rotated(self, q: Value, k: Value, v: Value) -> Heads:
        if self.spec.qk_norm:
            q, k = self.normalise(q, "q_norm"), self.normalise(k, "k_norm")
        if rotary := self._rotary(q.spec):
            q, k = rotary.rotate(q), rotary.rotate(k)
        return Heads(q, k, v)

    def output(self, attended: Value) -> Value:
        """`attended` is each chip's heads, side by side."""
        plan, features = self.plan, self.out_features or self.tokens.shape[FEATURES]
        if not self.has_output:
            return unprojected.from_heads(self.b, attended, plan, self.tokens)
        width = plan.padded_heads * plan.padded_head_dim
        weight: Expression = self._weight("o_proj", features, plan.heads * plan.head_dim)
        if plan.waste:
            weight = call("padding.pad_output", weight, self._layout())
        bias, name = self._bias("o_proj", features), f"{self.prefix}o"
        placement = with_axes(self.tokens.placement, plan.axes, Shard(FEATURES))
        share = replace(self.tokens.resized(FEATURES, width), placement=placement, dtype=attended.spec.dtype)
        projection = Projection(weight, bias, width, features, name, self.spec.matmul_blocks, product=self.product)
        x, name = on_chip.relabel(attended, share), f"{self.prefix}y"
        if self.output_split == "in":
            return project_rows(self.b, x, projection, name)
        whole = as_gathered(share.made_whole(FEATURES), share, self.b.context)
        return project_columns(self.b, for_columns(self.b, x, whole, features, projection.blocks), projection, name)

    def allow_checkpoint_forms(self) -> None:
        parts = [self.key_prefix + name for name in self._rows]
        if self.spec.bias is True:
            allow_absent_biases(self.b, [*parts, f"{self.key_prefix}o_proj"] if self.has_output else parts)
        allow_fused(self.b, f"{self.key_prefix}qkv_proj", parts)

    @property
    def _rows(self) -> dict[str, int]:
        queries, keys = self.plan.heads * self.plan.head_dim, self.plan.kv_heads * self.plan.head_dim
        return {"q_proj": queries, "k_proj": keys, "v_proj": keys}

    def _layout(self) -> Expression:
        plan = self.plan
        sizes = {name: getattr(plan, name) for name in ("heads", "kv_heads", "head_dim", "chips", "padded_heads")}
        comment = f"Each chip holds {plan.heads_per_chip} query and {plan.kv_heads_per_chip} KV heads."
        return self.b.constant("heads", call("head_layout.HeadLayout", **sizes), comment=comment)

    def _weight(self, projection: str, outputs: int, inputs: int) -> CheckpointTensor:
        return self.b.checkpoint_tensor(f"{self.key_prefix}{projection}.weight", (outputs, inputs))

    def _bias(self, projection: str, outputs: int) -> CheckpointTensor | None:
        if not has_bias(self.spec.bias, projection):
            return None
        return self.b.checkpoint_tensor(f"{self.key_prefix}{projection}.bias", (outputs,))

    def qkv(self) -> Projection:
        plan, features = self.plan, self.tokens.shape[FEATURES]
        weights = [self._weight(name, rows, features) for name, rows in self._rows.items()]
        biases = [self._bias(name, rows) for name, rows in self._rows.items()]
        return Projection(
            call("padding.fuse_qkv", *weights, self._layout()),
            call("padding.fuse_qkv", *biases, self._layout()) if any(biases) else None,
            features,
            plan.qkv_features,
            f"{self.prefix}qkv",
            self.spec.matmul_blocks,
            "Each chip's columns are its query heads, its key heads, then its value heads.",
            self.product,
        )

    def _as_heads(self, given: TensorSpec, count: int) -> TensorSpec:
        size = self.plan.padded_head_dim
        shape, padded = ((dims[0], count, dims[SEQUENCE], size) for dims in (given.shape, given.padded))
        placement = with_axes(given.placement, self.plan.axes, Shard(HEADS))
        return replace(given, shape=shape, padded=padded, placement=placement).soiled()

    def _split_alone(self, x: Value, heads: TensorSpec, name: str) -> Value:
        """As queries without any keys."""
        expression = call(
            "ttnn.experimental.nlp_create_qkv_heads",
            x,
            num_heads=heads.local[HEADS],
            num_kv_heads=0,
            transpose_k_heads=False,
        )
        return self.b.emit("split_heads", Index(expression, 0), heads, name, l1_bytes=SPLIT_L1_BYTES)

    def _split_heads(self, qkv: Value) -> tuple[Value, ...]:
        plan = self.plan
        expression = call(
            "ttnn.experimental.nlp_create_qkv_heads",
            qkv,
            num_heads=plan.heads_per_chip,
            num_kv_heads=plan.kv_heads_per_chip,
            transpose_k_heads=False,
        )
        counts = {"q": plan.padded_heads, "k": plan.stored_kv_heads, "v": plan.stored_kv_heads}
        results = {self.prefix + name: self._as_heads(qkv.spec, count) for name, count in counts.items()}
        return self.b.emit_many("split_heads", expression, results, l1_bytes=SPLIT_L1_BYTES)

    @property
    def _norm(self) -> QkNorm:
        return self.spec.qk_norm if isinstance(self.spec.qk_norm, QkNorm) else QkNorm()

    def _norm_weight(self, norm_name: str) -> Parameter:
        b, plan = self.b, self.plan
        gamma = b.checkpoint_tensor(f"{self.key_prefix}{norm_name}.weight", (plan.head_dim,))
        offset = {"unit_offset": True} if self._norm.unit_offset else {}
        value = call("padding.pad_norm", gamma, self._layout(), **offset)
        return b.parameter(f"{self.prefix}{norm_name}_weight", value, (1, plan.padded_head_dim), dtype="bfloat16")

    def normalise(self, x: Value, norm_name: str) -> Value:
        b, plan, weight = self.b, self.plan, self._norm_weight(norm_name)
        expression = call(
            "ttnn.rms_norm",
            x,
            epsilon=plan.norm_eps(self._norm.eps),
            weight=weight.data,
            compute_kernel_config=b.compute_config(of="norm"),
        )
        is_padded = plan.padded_head_dim > plan.head_dim
        comment = (
            f"Epsilon and the weight are scaled to give the norm over {plan.head_dim} values." if is_padded else None
        )
        return b.emit("norm", expression, x.spec, f"normed_{x.name}", l1_bytes=NORM_L1_BYTES, comment=comment)
