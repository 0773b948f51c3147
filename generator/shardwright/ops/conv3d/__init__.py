"""Convolutions over time, height and width."""

from shardwright.ops.conv3d.kind import Conv3d
from shardwright.ops.conv3d.upsampling import UpsampleTime

__all__ = ["Conv3d", "UpsampleTime"]
