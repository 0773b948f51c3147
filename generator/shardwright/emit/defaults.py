"""Leaves ttnn's defaults out of a conv's arguments. Before merging, that would part strided convs from the others."""

from dataclasses import replace

from shardwright.emit.trees import rewritten
from shardwright.emit.views import Assignment, FileView
from shardwright.target.conv.arguments import CONV2D_DEFAULTS
from shardwright.target.expressions import DictOf


def without_defaults(view: FileView) -> FileView:
    def shortened(node: object) -> Assignment | None:
        match node:
            case Assignment(_, DictOf(entries)) if "conv_config" in dict(entries):
                kept = tuple(entry for entry in entries if entry not in CONV2D_DEFAULTS.items())
                return replace(node, expression=DictOf(kept))
        return node if isinstance(node, Assignment) else None

    return rewritten(view, shortened)
