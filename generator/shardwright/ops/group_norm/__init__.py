"""`group_norm`."""

from shardwright.ops.group_norm.kind import GroupNorm

__all__ = ["GroupNorm"]
