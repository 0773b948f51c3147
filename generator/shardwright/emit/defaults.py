"""Names ttnn's defaults once in a conv's arguments. Before merging, that would part strided convs from the others."""

from dataclasses import replace

from shardwright.emit.trees import rewritten
from shardwright.emit.views import Assignment, FileView
from shardwright.target.conv.arguments import CONV2D_DEFAULTS
from shardwright.target.expressions import DictOf, Name, call


def without_defaults(view: FileView) -> FileView:
    def shortened(node: object) -> Assignment | None:
        match node:
            case Assignment(_, DictOf(entries)) if "conv_config" in dict(entries):
                kept = {str(key): value for key, value in entries if (key, value) not in CONV2D_DEFAULTS.items()}
                return replace(node, expression=call("dict", Name("runtime.CONV2D_DEFAULTS"), **kept))
        return node if isinstance(node, Assignment) else None

    return rewritten(view, shortened)
