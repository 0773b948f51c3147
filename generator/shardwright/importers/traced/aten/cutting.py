"""Slicing, joining and padding."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged, conformed, isolated, literal, settled, spelt_out
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program, Value
from shardwright.importers.traced.translator import Translator, translates
from shardwright.importers.traced.views import Run

PAD_MODES = {"constant": "zeros", "reflect": "reflect", "replicate": "replicate", "circular": "circular"}


def _leading(program: Program, x: Tracked, dim: int) -> tuple[Tracked, int, int]:
    """Over a tensor in which torch's `dim` is the slowest part of one of ours. Also gives that dim, and the stride."""
    x = settled(program, x)
    run, *others = x.view[dim]
    if others or run.dim is None or run.stride * run.size != x.value.shape[run.dim]:
        x = isolated(program, x, [dim])
    (run,) = x.view[dim]
    assert run.dim is not None
    return x, run.dim, run.stride


def _with(x: Tracked, value: Value, dim: int, ours: int, stride: int) -> Tracked:
    """`value` is `x`'s, with another length where torch has `dim`."""
    groups = list(x.view)
    groups[dim] = views.merged([Run(ours, stride, value.shape[ours] // stride)])
    return Tracked(value, tuple(groups))


def cut(program: Program, x: Tracked, dim: int, start: int | None, stop: int | None) -> Tracked:
    length = x.shape[dim]
    if not (kept := range(length)[start:stop]):
        raise Unsupported("a tensor cannot be empty.")
    if len(kept) == length:
        return x
    if not views.real(x.view[dim]):
        return x._replace(view=(*x.view[:dim], views.repeated(len(kept)), *x.view[dim:][1:]))
    x, ours, stride = _leading(program, x, dim)
    # An end that counts from the back stays so, and then serves every size.
    first = start * stride if start and kept.start else None
    last = stop * stride if stop and kept.stop < length else None
    return _with(x, sliced(program, x.value, ours, first, last), dim, ours, stride)


def sliced(program: Program, value: Value, dim: int, start: int | None, stop: int | None) -> Value:
    kept = range(value.shape[dim])[start:stop]
    if (joined := value.made_by("concat")) and joined["dim"] == dim and joined.members == program.members:
        ends = accumulate(part.shape[dim] for part in joined["tensors"])
        for part, end in zip(joined["tensors"], ends, strict=True):
            if kept == range(end - part.shape[dim], end):
                return part  # type: ignore[no-any-return]
    return program.call("slice", x=value, dim=dim, start=start, stop=stop)


def slice_of(value: Value) -> tuple[Value, int, range] | None:
    """The tensor that it was cut from, the dim, and what it has of that."""
    if not (op := value.made_by("slice", "chunk")):
        return None
    whole = op["x"]
    dim = whole.type.index(-1 if op["dim"] is None else op["dim"])
    if op.name == "slice":
        return whole, dim, range(whole.shape[dim])[op["start"] : op["stop"]]
    start = op.results.index(value) * op.results[0].shape[dim]
    return whole, dim, range(start, start + value.shape[dim])


def joined(program: Program, parts: Sequence[Value], dim: int) -> Value:
    """Parts that were cut from one tensor, as between FLUX's single blocks, are that tensor."""
    cuts = [its for part in parts if (its := slice_of(part))]
    if len(cuts) == len(parts) and {its[:2] for its in cuts} == {(cuts[0][0], dim)}:
        ends = [0, *(its[2].stop for its in cuts)]
        if ends == [*(its[2].start for its in cuts), cuts[0][0].shape[dim]]:
            return cuts[0][0]
    return program.call("concat", tensors=list(parts), dim=dim)


@translates("slice", "narrow")
def _slice(t: Translator, node: Node) -> Tracked:
    x, start = t.tracked(node.first), node["start"]
    if node.inputs[1:]:
        raise Unsupported("a slice must have fixed ends.")
    stop, dim = node["end"] if node.op == "slice" else (start + node["length"]) or None, node["dim"] % len(x.view)
    if (step := node.named.get("step", 1)) == 1:
        return cut(t.program, x, dim, start, stop)
    kept = range(x.shape[dim])[start:stop:step]
    first = kept.start - kept.start % step
    if (lacking := first + len(kept) * step - x.shape[dim]) > 0:
        x = _padded(t.program, x, dim, 0, lacking)
    x = cut(t.program, x, dim, first, first + len(kept) * step)
    view = (*x.view[:dim], *views.reshaped([x.view[dim]], (len(kept), step)), *x.view[dim + 1 :])
    return _selected(t.program, x._replace(view=view), dim + 1, kept.start % step)


@translates("select")
def _select(t: Translator, node: Node) -> Tracked:
    return _selected(t.program, t.tracked(node.first), node["dim"], node["index"])


def _selected(program: Program, x: Tracked, dim: int, index: int) -> Tracked:
    dim %= len(x.view)
    if views.real(x.view[dim]):
        x, ours, stride = _leading(program, x, dim)
        if stride == 1 and 0 < ours < len(x.value.shape) - 1:
            value = program.call("select", x=x.value, dim=ours, index=index)
            others = [group for place, group in enumerate(views.plain(x.value.shape)) if place != ours]
            return Tracked(value, views.rebased(x.view[:dim] + x.view[dim + 1 :], tuple(others)))
    x = cut(program, x, dim, index, index + 1 or None)
    return x._replace(view=x.view[:dim] + x.view[dim + 1 :])


@translates("chunk", "split", "split_with_sizes", "tensor_split", "unbind")
def _split(t: Translator, node: Node) -> list[Tracked]:
    x = t.tracked(node.first)
    dim = node["dim"] % len(x.view)
    sizes = [1 if node.op == "unbind" else part.shape[dim] for part in node.example]
    if sum(sizes) != x.shape[dim]:
        raise Unsupported("its parts overlap.")
    are_equal = len(sizes) > 1 and len(set(sizes)) == 1
    if are_equal and views.real(x.view[dim]) and not x.value.made_by("concat"):
        x, ours, stride = _leading(t.program, x, dim)
        values = t.program.calls("chunk", x=x.value, chunks=len(sizes), dim=ours if x.value.shape[ours + 1 :] else -1)
        parts = [_with(x, value, dim, ours, stride) for value in values]
    else:
        parts = [cut(t.program, x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
    return [its._replace(view=its.view[:dim] + its.view[dim + 1 :]) for its in parts] if node.op == "unbind" else parts


@translates("cat", "concat", "concatenate", "stack")
def _concat(t: Translator, node: Node) -> Tracked:
    dim = node["dim"] % len(node.shape)
    parts = [t.tracked(its) for its in node["tensors"] if 0 not in its.shape]
    if node.op == "stack":
        parts = [its._replace(view=(*its.view[:dim], (), *its.view[dim:])) for its in parts]
    return concatenated(t.program, parts, dim)


def concatenated(program: Program, parts: Sequence[Tracked], dim: int) -> Tracked:
    if len(parts) == 1:
        return parts[0]
    chosen = max(parts, key=lambda its: (its.shape[dim] > 1, not its.is_unsettled, its.shape[dim]))
    base = settled(program, chosen)
    if repeats := [place for place, group in enumerate(base.view) if views.real(group) != group]:
        base = spelt_out(program, base, repeats)
    if base.view[dim]:
        base, ours, stride = _leading(program, base, dim)
    elif base.view == views.plain(base.value.shape):
        ours, stride = dim, 1
    else:  # the new dim is the slowest part of the features
        ours, stride = len(base.value.shape) - 1, base.value.shape[-1]

    def conforming(part: Tracked) -> Value:
        if part is chosen:
            return base.value
        goal, names = list(conformed(base, part.view, skip=dim)), list[Any](base.value.names)
        goal[ours] = views.flat([part.view[dim], goal[ours]])
        names[ours] = names[ours] if part.is_unsettled else None
        return arranged(program, part, tuple(goal), names)

    return _with(base, joined(program, [*map(conforming, parts)], ours), dim, ours, stride)


@translates("pad", "constant_pad_nd")
def _pad(t: Translator, node: Node) -> Tracked:
    x, mode = t.tracked(node.first), PAD_MODES[node.named.get("mode", "constant")]
    for back, (before, after) in enumerate(zip(node["pad"][::2], node["pad"][1::2], strict=True)):
        dim = len(x.view) - 1 - back
        if min(before, after) < 0 and mode != "zeros":
            raise Unsupported("it pads by a negative amount.")
        x = cut(t.program, x, dim, max(-before, 0), min(after, 0) or None)
        if max(before, after) > 0 and (node["value"] or (mode == "zeros" and not x.view[dim])):
            fill = torch.tensor(t.finite(node["value"] or 0, node))
            first, last = (
                [literal(t.program, fill.expand(*x.shape[:dim], size, *x.shape[dim + 1 :]))] if size > 0 else []
                for size in (before, after)
            )
            x = concatenated(t.program, [*first, x, *last], dim)
        elif max(before, after) > 0:
            x = _padded(t.program, x, dim, max(before, 0), max(after, 0), mode)
    return x


def _padded(program: Program, x: Tracked, dim: int, before: int, after: int, mode: str = "zeros") -> Tracked:
    if not x.view[dim]:
        raise Unsupported("it pads a dim of size 1.")
    x, ours, stride = _leading(program, x, dim)
    if stride > 1 and mode != "zeros":
        x, ours, stride = _leading(program, isolated(program, x, [dim]), dim)
    value = program.call("pad", x=x.value, dim=ours, mode=mode, before=before * stride, after=after * stride)
    return _with(x, value, dim, ours, stride)


@translates("roll")
def _roll(t: Translator, node: Node) -> Tracked:
    x = t.tracked(node.first)
    if len(node["shifts"]) != len(node["dims"]):
        raise Unsupported("it needs a dim for each shift.")
    for shift, dim in zip(node["shifts"], node["dims"], strict=True):
        if (split := -shift % x.shape[dim]) and views.real(x.view[dim]):
            x, ours, stride = _leading(t.program, x, dim)
            parts = [
                sliced(t.program, x.value, ours, *ends) for ends in ((split * stride, None), (None, split * stride))
            ]
            x = x._replace(value=joined(t.program, parts, ours), site=None)
    return x
