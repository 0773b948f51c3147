"""`language_model`: a decoder-only transformer with its KV cache."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from shardwright.manifest.fields import Amount, Count, Flag, PositiveNumber, Record, Size, as_list
from shardwright.manifest.kinds.transformer import AttentionProjection, QkNorm, Rope
from shardwright.manifest.layer import Activation, LayerSpec, Signature
from shardwright.target.hardware import TILE, div_up, round_up

MAX_USERS = TILE  # a decode step is one tile of rows
LEAST_BUCKET, USUAL_BUCKETS = 2 * TILE, (128, 512, 2048)
TABLE_MULTIPLE = 16  # entries of a page table, so that its rows are aligned in every chip's DRAM
INPUTS = ("tokens", "positions", "offsets", "pages", "new_pages", "picks")
RESULTS = ("logits", "best", "best_ids")


class Sliding(Record):
    window: Size = Field(description="The tokens that a token attends to, with itself.")
    layers: tuple[Amount, ...] | None = Field(None, description="The numbers of those that slide. Default: all.")
    rope: Rope | None = Field(None, description="Default: the model's.")


class LanguageModelSpec(LayerSpec):
    kind: Literal["language_model"]
    vocabulary: Size
    features: Size
    depth: Count = Field(description="How many decoder layers it has.")
    heads: Count
    kv_heads: Count | None = Field(None, description="Default: `heads`.")
    head_dim: Size | None = Field(None, description="Default: `features` over `heads`.")
    scale: PositiveNumber | None = Field(None, description="Of the scores. Default: 1 / sqrt(head_dim).")
    qk_norm: Flag = False
    attention_bias: Flag | tuple[AttentionProjection, ...] = False
    rope: Rope
    sliding: Sliding | None = None
    hidden_features: Size
    activation: Activation = "silu"
    mlp_bias: Flag = False
    eps: PositiveNumber
    unit_offset: Flag = Field(False, description="Every norm scales by 1 + weight, as Gemma's do.")
    post_norms: Flag = Field(False, description="Attention and the MLP each end in a norm too, as Gemma 3's do.")
    embedding_scale: PositiveNumber = 1.0
    tied: Flag = Field(False, description="The head has the embedding's weight.")
    stop_tokens: Annotated[tuple[Amount, ...], BeforeValidator(as_list)] = ()
    pad_token: Amount | None = Field(None, description="Fills a row after its stop token. Default: the first of those.")

    context: Size = Field(description="The most tokens of one user.")
    users: Annotated[int, Field(ge=1, le=MAX_USERS)] = 1
    cache_tokens: Size | None = Field(None, description="Of all users together. Default: a whole context for each.")
    cache_dtype: Literal["bfloat16", "bfloat8_b"] = "bfloat16"
    page_size: Annotated[int, Field(ge=TILE, le=512)] = 64
    buckets: Annotated[tuple[Size, ...], Field(max_length=16), BeforeValidator(as_list)] = Field(
        (), description="The lengths that prefill is planned for. A longer prompt goes in chunks of the longest."
    )

    @property
    def signature(self) -> Signature:
        return Signature(INPUTS, (), RESULTS)

    @property
    def layer_count(self) -> int:
        return 8 * self.depth

    @property
    def head_size(self) -> int:
        return self.head_dim or self.features // self.heads

    @property
    def head_norm(self) -> QkNorm | Literal[False]:
        return QkNorm(eps=self.eps, unit_offset=self.unit_offset) if self.qk_norm else False

    @property
    def prefill_lengths(self) -> tuple[int, ...]:
        """By default the usual ones, up to the first power of two that holds the context."""
        enough = max(1 << (self.context - 1).bit_length(), LEAST_BUCKET)
        return tuple(sorted({*self.buckets} or {max(min(usual, enough), self.page_size) for usual in USUAL_BUCKETS}))

    @property
    def table_width(self) -> int:
        """Of a user's page table. It covers the padding of a prompt's last chunk too."""
        return round_up(round_up(self.context, self.prefill_lengths[-1]) // self.page_size, TABLE_MULTIPLE)

    @property
    def cache_pages(self) -> int:
        """ttnn takes no cache with fewer pages than a page table has entries."""
        whole_contexts = self.users * div_up(self.context, self.page_size)
        return max(div_up(self.cache_tokens or 0, self.page_size) or whole_contexts, self.table_width)

    def slides(self, layer: int) -> bool:
        return self.sliding is not None and (self.sliding.layers is None or layer in self.sliding.layers)

    @model_validator(mode="after")
    def _check_model(self) -> "LanguageModelSpec":
        if self.heads % (self.kv_heads or 1):
            raise ValueError(
                f"{self.kv_heads} `kv_heads` do not divide {self.heads} `heads`. Check the model's config."
            )
        if self.head_dim is None and self.features % self.heads:
            raise ValueError(f"{self.heads} `heads` do not divide {self.features} `features`. Give `head_dim`.")
        own_rope = self.sliding.rope if self.sliding else None
        if self.rope.tables or (own_rope and own_rope.tables):
            raise ValueError("a language model looks up its own rotary tables. Give `rope` a `theta`.")
        if own_rope and any(its.scaling and its.scaling.rope_type == "longrope" for its in (self.rope, own_rope)):
            raise ValueError("`longrope` must be the one `rope` of all layers. Leave out the `rope` of `sliding`.")
        for layer in (self.sliding.layers or ()) if self.sliding else ():
            if layer >= self.depth:
                raise ValueError(f"`sliding` lists layer {layer}, and the last is {self.depth - 1}. Count from 0.")
        return self

    @model_validator(mode="after")
    def _check_sizes(self) -> "LanguageModelSpec":
        if self.page_size.bit_count() > 1:
            raise ValueError("`page_size` must be a power of two, such as 64.")
        least = max(self.page_size, LEAST_BUCKET)
        if any(length.bit_count() > 1 or length < least for length in self.buckets):
            raise ValueError(
                f"each of `buckets` must be a power of two from {least} on, such as [{least}, {4 * least}]."
            )
        if self.cache_tokens and self.cache_tokens < self.context:
            raise ValueError(f"`cache_tokens` must hold one `context` at least. Make it {self.context} or more.")
        return self

    @model_validator(mode="after")
    def _check_boundary(self) -> "LanguageModelSpec":
        for name in ("input", "input_placement", "output_placement", "input_layout", "output_layout"):
            if getattr(self, name):
                raise ValueError(f"a language model has no `{name}`: `context` and `users` say what it takes.")
        if self.dtype not in (None, "bfloat16"):
            raise ValueError(
                "ttnn's ops for decoding take bfloat16 activations. Leave `dtype` out: `weight_dtype` and "
                "`cache_dtype` save memory."
            )
        return self
