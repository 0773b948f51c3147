"""Norms over the last dim. `rms_norm` and `layer_norm` differ in little but their weights."""

from shardwright.ops.row_norm.forms import normalise
from shardwright.ops.row_norm.modulated import can_modulate, modulated
from shardwright.ops.row_norm.norm import RowNorm, tiled, vector

__all__ = ["RowNorm", "can_modulate", "modulated", "normalise", "tiled", "vector"]
