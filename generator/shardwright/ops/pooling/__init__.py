"""Max and average pooling, of plain ops. `ttnn.max_pool2d` would need a plan of slices and L1 of its own."""

from shardwright.ops.pooling.kind import Pool

__all__ = ["Pool"]
