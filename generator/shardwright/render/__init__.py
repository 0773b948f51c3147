"""From a plan to the text of a package."""

from shardwright.render.package import render_package
from shardwright.render.shared_runtime import share_runtime

__all__ = ["render_package", "share_runtime"]
