"""Ops that only change the view of a tensor."""

from collections.abc import Sequence

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked
from shardwright.importers.traced.aten.logic import compared
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.translator import CASTS, COPIES, DROPOUTS, Translator, translates


def viewed(x: Tracked, view: views.View, node: Node) -> Tracked:
    return x if view == x.view else Tracked(x.value, view, node.site)


@translates(*COPIES, *DROPOUTS)
def _copy(t: Translator, node: Node) -> Tracked:
    if node.named.get("train") and node["p"]:
        raise Unsupported("it drops values at random, even in eval mode.")
    return t.tracked(node.first)


@translates(*CASTS)
def _cast(t: Translator, node: Node) -> Tracked:
    """Floats have the manifest's `dtype`, whichever the model asks for."""
    x, before, after = t.tracked(node.first), node.first.example.dtype, node.example.dtype
    if x.value.type.dtype == "ids" and after.is_floating_point:
        return x._replace(value=t.program.call("cast", x=x.value, dtype="default"))
    if after == torch.bool != before and x.value.type.dtype != "mask":
        return compared(t.program, "ne", x, 0)
    is_kept = x.value.type.dtype == "mask" or before in (after, torch.bool) or after.is_floating_point
    if after.is_complex or not (is_kept or (not before.is_floating_point and after in (torch.int32, torch.int64))):
        raise Unsupported(f"a manifest cannot convert to {after}.")
    return x


@translates(
    *("view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
)
def _reshape(t: Translator, node: Node) -> Tracked:
    if node.example.dtype != node.first.example.dtype:
        raise Unsupported("it reads the bits of a tensor as another dtype.")
    x = t.tracked(node.first)
    return viewed(x, views.reshaped(x.view, node.shape), node)


@translates("expand", "expand_as", "broadcast_to")
def _expand(t: Translator, node: Node) -> Tracked:
    x = t.tracked(node.first)
    return viewed(x, views.expanded(x.view, node.shape), node)


@translates("repeat", "tile")
def _repeat(t: Translator, node: Node) -> Tracked:
    x = t.tracked(node.first)
    padded = ((),) * (len(node.shape) - len(x.view)) + x.view
    groups = zip(padded, node.shape, strict=True)
    return viewed(x, tuple(views.flat([views.repeated(size // views.size_of(its)), its]) for its, size in groups), node)


@translates("repeat_interleave")
def _repeat_interleave(t: Translator, node: Node) -> Tracked:
    if not isinstance(node.named.get("repeats"), int) or node["dim"] is None:
        raise Unsupported("it needs one number of repeats, and a dim.")
    x = t.tracked(node.first)
    groups = list(x.view)
    groups[node["dim"]] = views.flat([groups[node["dim"]], views.repeated(node["repeats"])])
    return viewed(x, tuple(groups), node)


@translates("permute", "transpose", "swapaxes", "swapdims", "t", "numpy_T", "mT", "movedim", "moveaxis")
def _permute(t: Translator, node: Node) -> Tracked:
    # torch itself says where each dim goes: here each has a size of its own.
    marked = torch.empty(tuple(range(2, 2 + len(node.shape))), device="meta")
    return _permuted(t.tracked(node.first), [size - 2 for size in node.run({node.first: marked}).shape], node)


def _permuted(x: Tracked, order: Sequence[int], node: Node) -> Tracked:
    return viewed(x, tuple(x.view[dim] for dim in order), node)
