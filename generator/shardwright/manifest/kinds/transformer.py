"""`linear`, `mlp` and `attention`."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from shardwright.manifest.fields import Count, Flag, PositiveNumber, Record, Size
from shardwright.manifest.layer import Activation, LayerSpec, Signature

Chunk = Annotated[int, Field(ge=32, le=4096)]
MlpProjection = Literal["gate_proj", "up_proj", "down_proj"]
AttentionProjection = Literal["q_proj", "k_proj", "v_proj", "o_proj"]

_BIAS = "true: each projection has one, which is zero if the checkpoint lacks it. A list: exactly these have one."
_ORIGINAL = "original_max_position_embeddings"
_SCALING_FIELDS = {
    "linear": (),
    "llama3": ("low_freq_factor", "high_freq_factor", _ORIGINAL),
    "yarn": (_ORIGINAL, "attention_factor", "beta_fast", "beta_slow", "truncate"),
    "longrope": (_ORIGINAL, "attention_factor", "short_factor", "long_factor"),
}


class ProjectingSpec(LayerSpec):
    matmul_blocks: tuple[Count, Count, Count] | None = Field(
        None, description="Pins the tiles of rows, inner dim and columns that a core multiplies at a time."
    )


class LinearSpec(ProjectingSpec):
    kind: Literal["linear"]
    out_features: Size
    bias: Flag = True
    activation: Activation | None = None
    split: Literal["auto", "in", "out", "none"] = Field("auto", description="Which features the `tensor` role splits.")


class MlpSpec(ProjectingSpec):
    kind: Literal["mlp"]
    hidden_features: Size
    out_features: Size | None = Field(None, description="Default: those of the input.")
    activation: Activation = "silu"
    gated: Flag = Field(False, description="down(activation(gate(x)) * up(x)), and not down(activation(up(x))).")
    bias: Flag | tuple[MlpProjection, ...] = Field(True, description=_BIAS)

    @model_validator(mode="after")
    def _check_biases(self) -> "MlpSpec":
        if not self.gated and isinstance(self.bias, tuple) and "gate_proj" in self.bias:
            raise ValueError("`bias` lists `gate_proj`, which only a gated MLP has. Add `gated: true`, or drop it.")
        return self


class QkNorm(Record):
    eps: PositiveNumber = 1e-6
    unit_offset: Flag = Field(False, description="Scale by 1 + weight, as Gemma does.")


class RopeScaling(Record):
    """Named as in transformers' `rope_scaling`. `linear` takes only `factor`."""

    rope_type: Literal["linear", "llama3", "yarn", "longrope"]
    factor: PositiveNumber
    low_freq_factor: PositiveNumber = 1.0
    high_freq_factor: PositiveNumber = 4.0
    original_max_position_embeddings: Size = 8192
    attention_factor: PositiveNumber | None = None
    beta_fast: PositiveNumber = 32.0
    beta_slow: PositiveNumber = 1.0
    truncate: Flag = True
    short_factor: tuple[PositiveNumber, ...] = Field((), max_length=4096)
    long_factor: tuple[PositiveNumber, ...] = Field((), max_length=4096)

    @property
    def magnitude(self) -> float:
        """Of the cosines and sines."""
        if self.attention_factor or self.factor <= 1 or self.rope_type in ("linear", "llama3"):
            return self.attention_factor or 1.0
        if self.rope_type == "yarn":
            return 0.1 * math.log(self.factor) + 1
        return math.sqrt(1 + math.log(self.factor, max(self.original_max_position_embeddings, 2)))

    @property
    def in_effect(self) -> dict[str, Any]:
        """The fields that its type reads."""
        fields = {name: getattr(self, name) for name in ("factor", *_SCALING_FIELDS[self.rope_type])}
        return fields | ({"attention_factor": self.magnitude} if "attention_factor" in fields else {})

    @model_validator(mode="after")
    def _check_fields(self) -> "RopeScaling":
        if self.high_freq_factor <= self.low_freq_factor:
            raise ValueError("`high_freq_factor` must be above `low_freq_factor`.")
        if unread := self.model_fields_set - {"rope_type", *self.in_effect, *_SCALING_FIELDS["llama3"]}:
            raise ValueError(f"`{self.rope_type}` scaling has no `{min(unread)}`. Leave it out.")
        if self.rope_type == "longrope" and not 0 < len(self.short_factor) == len(self.long_factor):
            raise ValueError("`longrope` needs `short_factor` and `long_factor`, each with a number for every pair.")
        return self


class Rope(Record):
    theta: PositiveNumber | None = None
    scaling: RopeScaling | None = None
    dims: Size | None = Field(None, description="Rotate only so many leading values of each head.")
    tables: Flag = Field(False, description="`forward` takes `cos` and `sin`, each [1, tokens, head_dim].")
    pairs: Literal["halves", "adjacent"] = Field(
        "halves", description="Value i turns with i + head_dim/2, as in transformers, or with i + 1, as in FLUX."
    )

    def short_context(self, context: int) -> int | None:
        """With LongRoPE, the most tokens that get the short factors, if a sequence may have more."""
        switch = self.scaling.original_max_position_embeddings if self.scaling and self.scaling.long_factor else context
        return switch if switch < context else None

    @model_validator(mode="after")
    def _check_source(self) -> "Rope":
        if self.tables == (self.theta is not None):
            raise ValueError("`rope` needs either `theta`, or `tables: true` for tables that the caller passes.")
        if self.tables and (self.scaling or self.dims):
            raise ValueError("`scaling` and `dims` shape the tables that `theta` gives. With `tables`, leave them out.")
        return self


def _as_stream(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value if value is None or isinstance(value, dict | Record) else {"tokens": value}


class Joint(Record):
    """A second stream with its own projections. Each token of either stream attends to both."""

    tokens: Size | None = Field(None, description="A graph may leave it to the tensor that it passes.")
    features: Size | None = Field(None, description="Default: those of the input.")
    output: Flag = Field(True, description="false: only the first stream has a result, as in SD3's last block.")
    rope: Flag = Field(True, description="Whether `rope`, if there is one, turns this stream too.")
    split: Flag | None = Field(None, description="Pins whether the `sequence` role splits this stream too.")


class Cross(Record):
    """The tokens that keys and values are projected from."""

    tokens: Size | None = Field(None, description="A graph may leave it to the tensor that it passes.")
    features: Size | None = Field(None, description="Default: those of that tensor, or else of the input.")


class AttentionSpec(ProjectingSpec):
    kind: Literal["attention"]
    heads: Count
    kv_heads: Count | None = Field(None, description="Default: `heads`.")
    head_dim: Size | None = Field(None, description="Default: the input's features over `heads`.")
    scale: PositiveNumber | None = Field(None, description="Of the scores. Default: 1 / sqrt(head_dim).")
    causal: Flag = False
    qk_norm: Flag | QkNorm = Field(False, description="RMSNorm over each query and key head.")
    bias: Flag | tuple[AttentionProjection, ...] = Field(False, description=_BIAS)
    rope: Rope | None = None
    joint: Annotated[Joint | None, BeforeValidator(_as_stream)] = None
    cross: Annotated[Cross | None, BeforeValidator(_as_stream)] = None
    mask: Flag = Field(False, description="`forward` takes `mask`, [B, keys]. A key whose entry is 0 is hidden.")
    score_bias: Flag = Field(False, description="`forward` takes `score_bias`, and adds it to the scaled scores.")
    output: Flag = Field(True, description="false: there is no `o_proj`, and the result is the heads side by side.")
    out_features: Size | None = Field(None, description="Of `o_proj`. Default: those of the input.")
    projections: Flag = Field(True, description="false: `forward` takes queries, `k` and `v`, and projects nothing.")
    output_split: Literal["auto", "in", "out"] = Field("auto", description="As a `linear`'s `split`, for `o_proj`.")
    padded_heads: Count | None = Field(None, description="Pins the query heads of all chips, with padding.")
    q_chunk: Chunk | None = Field(None, description="Pins the queries that a core takes at a time.")
    k_chunk: Chunk | None = Field(None, description="Pins the keys that a core takes at a time.")

    @property
    def signature(self) -> Signature:
        tables: tuple[str, ...] = ("cos", "sin") if self.rope and self.rope.tables else ()
        if self.joint is None:
            sources = ("context",) if self.cross else () if self.projections else ("k", "v")
            offsets = (name for name in ("mask", "score_bias") if getattr(self, name))
            return Signature(("x", *sources, *offsets), tables)
        if self.joint.rope:
            tables += tuple(f"prompt_{name}" for name in tables)
        return Signature(("x", "prompt"), tables, ("x", "prompt") if self.joint.output else ("x",))

    @property
    def has_output_projection(self) -> bool:
        return self.output and self.projections

    @model_validator(mode="after")
    def _check_forms(self) -> "AttentionSpec":
        for field in ("cross", "mask", "score_bias"):
            if self.joint and getattr(self, field):
                raise ValueError(
                    f"joint attention takes no `{field}`. Join the streams with `concat`, or leave it out."
                )
        for field in ("joint", "cross", "bias", "out_features"):
            if getattr(self, field) and not self.projections:
                raise ValueError(f"`{field}` is about projections, and there are none. Leave it out.")
        if not self.output and (self.out_features or (isinstance(self.bias, tuple) and "o_proj" in self.bias)):
            raise ValueError("with `output: false` there is no `o_proj`. Leave out `out_features` and its bias.")
        return self

    @model_validator(mode="after")
    def _check_heads(self) -> "AttentionSpec":
        if self.heads % (self.kv_heads or 1):
            raise ValueError(
                f"{self.kv_heads} `kv_heads` do not divide {self.heads} `heads`. Check the model's config."
            )
        if self.joint and self.causal:
            raise ValueError("joint attention cannot be causal. Leave out `causal` or `joint`.")
        return self
