"""Ops that only change the view of a tensor."""

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked
from shardwright.importers.traced.aten.logic import compared
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.translator import CASTS, COPIES, DROPOUTS, Translator, translates

RESHAPES = ("view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
PERMUTES = ("permute", "transpose", "swapaxes", "swapdims", "t", "numpy_T", "mT", "movedim", "moveaxis")
_WHOLE_PATCHES = "its patches must cover its input exactly once."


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
    if after == torch.bool and before != torch.bool and x.value.type.dtype != "mask":
        return compared(t.program, "ne", x, 0)
    is_kept = x.value.type.dtype == "mask" or before in (after, torch.bool) or after.is_floating_point
    if after.is_complex or not (is_kept or (not before.is_floating_point and after in (torch.int32, torch.int64))):
        raise Unsupported(f"a manifest cannot convert to {after}.")
    return x


@translates(*RESHAPES)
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


@translates(*PERMUTES)
def _permute(t: Translator, node: Node) -> Tracked:
    x = t.tracked(node.first)
    return viewed(x, tuple(x.view[dim] for dim in order_of(node)), node)


def order_of(permute: Node) -> list[int]:
    """torch itself says where each dim goes: here each has a size of its own."""
    marked = torch.empty(tuple(range(2, 2 + len(permute.shape))), device="meta")
    return [size - 2 for size in permute.run({permute.first: marked}).shape]


@translates("unfold")
def _unfold(t: Translator, node: Node) -> Tracked:
    x, dim, size = t.tracked(node.first), node["dimension"] % len(node.first.shape), node["size"]
    if node["step"] != size or x.shape[dim] % size:
        raise Unsupported(_WHOLE_PATCHES)
    patches, within = views.reshaped([x.view[dim]], (x.shape[dim] // size, size))
    return viewed(x, (*x.view[:dim], patches, *x.view[dim + 1 :], within), node)


@translates("im2col", "col2im")
def _patches(t: Translator, node: Node) -> Tracked:
    x, (down, across), is_cutting = t.tracked(node.first), node["kernel_size"], node.op == "im2col"
    *lead, height, width = node.first.shape if is_cutting else node.shape
    if (
        node["stride"] != [down, across]
        or any(node["padding"])
        or max(node["dilation"]) > 1
        or height % down
        or width % across
    ):
        raise Unsupported(_WHOLE_PATCHES)
    rows, columns = height // down, width // across
    parts = (rows, down, columns, across) if is_cutting else (down, across, rows, columns)
    view = views.reshaped(x.view, (*lead, *parts))
    moved = (view[len(lead) + part] for part in ((1, 3, 0, 2) if is_cutting else (2, 0, 3, 1)))
    return viewed(x, views.reshaped([*view[:-4], *moved], node.shape), node)
