"""Walks and rewrites expressions, and the frozen records that hold them."""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, TypeVar, cast

from shardwright.target.expressions import Name, Symbol

Tree = TypeVar("Tree")


def nodes(tree: object) -> Iterator[object]:
    """Everything in `tree`, each before its parts."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, tuple):
            pending += reversed(node)
        elif _has_parts(node):
            pending += reversed(vars(node).values())


def rewritten(tree: Tree, rewrite: Callable[[Any], Any]) -> Tree:
    """`rewrite` gives what replaces a node, or None to keep it and go on to its parts."""
    if (new := rewrite(tree)) is not None:
        return cast(Tree, new)
    if isinstance(tree, tuple):
        return cast(Tree, tuple(rewritten(item, rewrite) for item in tree))
    if _has_parts(tree):
        parts = {name: rewritten(part, rewrite) for name, part in vars(tree).items()}
        return type(tree)(**parts)
    return tree


def _has_parts(node: object) -> bool:
    return is_dataclass(node) and not isinstance(node, (Name, Symbol))
