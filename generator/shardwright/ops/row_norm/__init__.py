"""Norms over the last dim. `rms_norm` and `layer_norm` differ in little but their weights."""

from shardwright.ops.row_norm.forms import normalise
from shardwright.ops.row_norm.norm import RowNorm, tiled, vector

__all__ = ["RowNorm", "normalise", "tiled", "vector"]
