"""The functions of a graph's `forward`, in plain torch."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F

from shardwright.verify.reference import token_functions
from shardwright.verify.reference.named import Named, named, usual_name
from shardwright.verify.reference.pointwise import activate
from shardwright.verify.reference.video import depth_to_volume

_OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}


def call(name: str, operands: Mapping[str, Named], options: Mapping[str, Any]) -> list[Named]:
    if name in _OPERATORS:
        return [_arithmetic(_OPERATORS[name], **operands, **options)]
    if name == "concat":
        return [_concat(list(operands.values()), **options)]
    if name not in _FUNCTIONS:
        return [Named(activate(operands["x"].tensor, name), operands["x"].names)]
    results = _FUNCTIONS[name](**operands, **options)
    return results if isinstance(results, list) else [results]


def _arithmetic(function: Callable[[Any, Any], torch.Tensor], left: Named | float, right: Named | float) -> Named:
    tensors = sorted((side for side in (left, right) if isinstance(side, Named)), key=lambda its: -len(its.names))
    needed = {name for its in tensors for name in its.long_dims()}
    names = next(its.names for its in tensors if needed - {"batch"} <= set(its.names))
    if "batch" in needed and "batch" not in names:
        names = ("batch", *names)
    return Named(function(*(side.under(names) if isinstance(side, Named) else side for side in (left, right))), names)


def _concat(parts: list[Named], dim: int | str) -> Named:
    position = next(its for its in parts if isinstance(dim, int) or usual_name(dim) in its.names).position(dim)
    names = next((its.names for its in parts if its.names[position] == "sequence"), parts[0].names)
    return Named(torch.cat([its.tensor for its in parts], position), names)


def _chunk(x: Named, chunks: int, dim: int | str) -> list[Named]:
    return [Named(part, x.names) for part in x.tensor.chunk(chunks, x.position(dim))]


def _slice(x: Named, dim: int | str, start: Named | int | None, stop: Named | int | None) -> Named:
    start, stop = (token_functions.size_of(end, x, dim) for end in (start, stop))
    return Named(x.tensor[(*[slice(None)] * x.position(dim), slice(start, stop))], x.names)


def _pad(x: Named, dim: int | str, before: int, after: int, mode: str) -> Named:
    lines = x.tensor.movedim(x.position(dim), -1)
    padded = F.pad(lines.reshape(1, -1, lines.shape[-1]), [before, after], "constant" if mode == "zeros" else mode)
    return Named(padded.reshape(*lines.shape[:-1], -1).movedim(-1, x.position(dim)), x.names)


def _upsample(x: Named, factor: int, mode: str) -> Named:
    corners = {"nearest": None, "bilinear": False, "bilinear_aligned": True}[mode]
    y = F.interpolate(x.tensor.movedim(3, 1), None, factor, mode.removesuffix("_aligned"), corners)
    return Named(y.movedim(1, 3), x.names)


def _rename(x: Named, dim: int | str, name: str) -> Named:
    return Named(x.tensor, tuple(usual_name(name) if old == x.names[x.position(dim)] else old for old in x.names))


def _to_tokens(x: Named) -> Named:
    return Named(x.tensor.flatten(1, -2), (x.names[0], "sequence", "features"))


def _to_image(x: Named, height: Named | int, width: int | None) -> Named:
    if isinstance(height, Named):
        return Named(x.tensor.unflatten(1, height.tensor.shape[1:-1]), (x.names[0], *height.names[1:]))
    return Named(x.tensor.unflatten(1, (height, width or 1)), (x.names[0], "height", "width", "features"))


def _channels_first(function: Callable[[torch.Tensor, int], torch.Tensor]) -> Callable[[Named, int], Named]:
    return lambda x, factor: Named(function(x.tensor.movedim(-1, -3), factor).movedim(-3, -1), x.names)


_FUNCTIONS: dict[str, Callable[..., Named | list[Named]]] = {
    **token_functions.FUNCTIONS,
    "chunk": _chunk,
    "depth_to_space": _channels_first(F.pixel_shuffle),
    "depth_to_volume": depth_to_volume,
    "leaky_relu": lambda x, negative_slope: Named(F.leaky_relu(x.tensor, negative_slope), x.names),
    "pad": _pad,
    "rearrange": lambda x, parts, order, shape: named(x.tensor.reshape(parts).permute(order).reshape(shape), shape),
    "rename": _rename,
    "slice": _slice,
    "space_to_depth": _channels_first(F.pixel_unshuffle),
    "to_image": _to_image,
    "to_tokens": _to_tokens,
    "upsample": _upsample,
}
