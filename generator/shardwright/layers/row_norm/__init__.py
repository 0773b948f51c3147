"""Norms over the last dim. `rms_norm` and `layer_norm` differ in little but their weights."""

from shardwright.layers.row_norm.forms import normalise
from shardwright.layers.row_norm.norm import RowNorm, tiled, vector

__all__ = ["RowNorm", "normalise", "tiled", "vector"]
