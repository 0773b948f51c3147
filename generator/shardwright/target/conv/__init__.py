"""Plans one chip's `ttnn.conv2d` from a model of ttnn 0.81.1. See docs/conv-planning.md."""

from shardwright.target.conv.arguments import conv_arguments, fuses
from shardwright.target.conv.planner import plan_conv
from shardwright.target.conv.records import ConvPins, ConvPlan, ConvProblem

__all__ = ["ConvPins", "ConvPlan", "ConvProblem", "conv_arguments", "fuses", "plan_conv"]
