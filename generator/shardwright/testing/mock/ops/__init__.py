"""The rule of each wrapped op, by family."""

from shardwright.testing.mock.ops import collectives, conv, elementwise, halos, matmul, movement, reductions, transfers

__all__ = ["collectives", "conv", "elementwise", "halos", "matmul", "movement", "reductions", "transfers"]
