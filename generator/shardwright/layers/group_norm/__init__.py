"""`group_norm`."""

from shardwright.layers.group_norm.kind import GroupNorm

__all__ = ["GroupNorm"]
