"""The estimated device time of ttnn's kernels, each from what bounds it. docs/estimate.md has the method."""
