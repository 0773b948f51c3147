"""`attention`, over one stream of tokens or two."""

from shardwright.ops.attention.kind import Attention
from shardwright.ops.attention.sdpa import attend

__all__ = ["Attention", "attend"]
