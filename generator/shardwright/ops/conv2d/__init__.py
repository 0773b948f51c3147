"""Convolutions in one and two dims, and their transposes, split by channels, by rows and columns, or both."""

from shardwright.ops.conv2d.kind import Conv2d
from shardwright.ops.conv2d.local import ConvFacts

__all__ = ["Conv2d", "ConvFacts"]
