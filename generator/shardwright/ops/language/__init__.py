"""The primitives of a language model. `graph/library/language.py` wires them."""

from typing import Any

from shardwright.ops.kind import Kind
from shardwright.ops.language import attention, head, linear, rotary_rows, stream

PRIMITIVES: dict[str, Kind[Any]] = {
    "cached_attention": attention.CachedAttention(),
    "decoder_linear": linear.DecoderLinear(),
    "language_head": head.Head(),
    "rotary_rows": rotary_rows.RotaryRows(),
    "stream_norm": stream.StreamNorm(),
}
