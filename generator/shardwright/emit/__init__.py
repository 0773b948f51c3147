"""From a plan to the text of a package."""

from shardwright.emit.package import render_package
from shardwright.emit.shared_runtime import share_runtime

__all__ = ["render_package", "share_runtime"]
