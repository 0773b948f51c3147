"""`attention`, over one stream of tokens or two."""

from shardwright.layers.attention.kind import Attention
from shardwright.layers.attention.sdpa import attend

__all__ = ["Attention", "attend"]
