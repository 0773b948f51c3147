"""The fields of a language model's parts, which no manifest names."""

from typing import Literal

from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.manifest.kinds.norms import RmsNormSpec
from shardwright.manifest.kinds.transformer import AttentionSpec, LinearSpec, MlpSpec, Rope
from shardwright.manifest.layer import LayerSpec, Signature
from shardwright.target.hardware import TILE, DType, round_up

ATTENTION_INPUTS = ("x", "cos", "sin", "offsets", "pages", "new_pages")
STEP_ROWS = TILE  # of a decode step's activations. Every prefill has more
USER_COLUMNS = 8  # each user of a step has a core, and ttnn wants those to be a rectangle


def step_users(model: LanguageModelSpec) -> int:
    """With padding."""
    return model.users if model.users <= USER_COLUMNS else round_up(model.users, USER_COLUMNS)


class StreamNormSpec(RmsNormSpec):
    kind: Literal["stream_norm"]  # type: ignore[assignment]
    feeds_projections: bool = False


class DecoderLinearSpec(LinearSpec):
    kind: Literal["decoder_linear"]  # type: ignore[assignment]


class DecoderMlpSpec(MlpSpec):
    kind: Literal["decoder_mlp"]  # type: ignore[assignment]


class CachedAttentionSpec(AttentionSpec):
    kind: Literal["cached_attention"]  # type: ignore[assignment]
    context: int
    window: int | None
    cache_pages: int
    page_size: int
    cache_dtype: DType

    @property
    def signature(self) -> Signature:
        return Signature(ATTENTION_INPUTS)


class DecoderLayerSpec(LayerSpec):
    kind: Literal["decoder_layer"]
    norm: StreamNormSpec
    attention: CachedAttentionSpec
    mlp: DecoderMlpSpec
    post_norms: bool

    @property
    def signature(self) -> Signature:
        return Signature(ATTENTION_INPUTS)


class RotaryRowsSpec(LayerSpec):
    kind: Literal["rotary_rows"]
    rope: Rope
    head_dim: int
    context: int

    @property
    def signature(self) -> Signature:
        return Signature(results=("cos", "sin"))


class HeadSpec(LayerSpec):
    kind: Literal["language_head"]
    vocabulary: int
    tied: bool

    @property
    def signature(self) -> Signature:
        return Signature(results=("logits", "best", "best_ids"))
