"""From a plan to the text of a package."""

from shardwright.render.package import render_package

__all__ = ["render_package"]
