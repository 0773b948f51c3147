"""One stream of tokens, from its features to its heads and back, with the weights that this takes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from shardwright.manifest.kinds.transformer import AttentionSpec, QkNorm
from shardwright.ops.attention import unprojected
from shardwright.ops.attention.rotary import Rotary
from shardwright.ops.checkpoint_forms import allow_absent_biases, allow_fused, has_bias
from shardwright.ops.matmul import multiply
from shardwright.ops.projection import Product, Projection, project_columns, project_rows
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import CheckpointTensor, Value
from shardwright.target.expressions import Expression, call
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

    def heads(self, x: Value) -> Heads:
        """Heads of padding, and the padding of each head, come out as zeros."""
        q, k, v = self._split_heads(project_columns(self.b, x, self.qkv(), f"{self.prefix}qkv", dtype="bfloat16"))
        return self.normed_and_rotated(q, k, v)

    def normed_and_rotated(self, q: Value, k: Value, v: Value) -> Heads:
        if self.spec.qk_norm:
            q, k = self.normalise(q, "q_norm"), self.normalise(k, "k_norm")
        if self.spec.rope and self.start is not None:
            rotary = Rotary(self.b, self.spec.rope, self.plan, q.spec, self.prefix, self.start)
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
        return project_rows(self.b, on_chip.relabel(attended, share), projection, f"{self.prefix}y")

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
            (plan.padded_heads + 2 * plan.stored_kv_heads) * plan.padded_head_dim,
            f"{self.prefix}qkv",
            self.spec.matmul_blocks,
            "Each chip's columns are its query heads, its key heads, then its value heads.",
            self.product,
        )

    def _split_heads(self, qkv: Value) -> tuple[Value, ...]:
        plan, given = self.plan, qkv.spec

        def spec(count: int) -> TensorSpec:
            shape, padded = (
                (dims[0], count, dims[SEQUENCE], plan.padded_head_dim) for dims in (given.shape, given.padded)
            )
            placement = with_axes(given.placement, plan.axes, Shard(HEADS))
            return replace(given, shape=shape, padded=padded, placement=placement).soiled()

        expression = call(
            "ttnn.experimental.nlp_create_qkv_heads",
            qkv,
            num_heads=plan.heads_per_chip,
            num_kv_heads=plan.kv_heads_per_chip,
            transpose_k_heads=False,
        )
        counts = {"q": plan.padded_heads, "k": plan.stored_kv_heads, "v": plan.stored_kv_heads}
        results = {self.prefix + name: spec(count) for name, count in counts.items()}
        return self.b.emit_many("split_heads", expression, results, l1_bytes=SPLIT_L1_BYTES)

    def normalise(self, x: Value, norm_name: str) -> Value:
        b, plan = self.b, self.plan
        norm = self.spec.qk_norm if isinstance(self.spec.qk_norm, QkNorm) else QkNorm()
        gamma = b.checkpoint_tensor(f"{self.key_prefix}{norm_name}.weight", (plan.head_dim,))
        offset = {"unit_offset": True} if norm.unit_offset else {}
        value = call("padding.pad_norm", gamma, self._layout(), **offset)
        weight = b.parameter(f"{self.prefix}{norm_name}_weight", value, (1, plan.padded_head_dim), dtype="bfloat16")
        expression = call(
            "ttnn.rms_norm",
            x,
            epsilon=plan.norm_eps(norm.eps),
            weight=weight.data,
            compute_kernel_config=b.compute_config(compute_defaults(b.context, "matmul")),
        )
        is_padded = plan.padded_head_dim > plan.head_dim
        comment = (
            f"Epsilon and the weight are scaled to give the norm over {plan.head_dim} values." if is_padded else None
        )
        return b.emit("norm", expression, x.spec, f"normed_{x.name}", l1_bytes=NORM_L1_BYTES, comment=comment)
