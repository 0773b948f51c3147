"""Ops that combine the values along a dim of one chip."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from shardwright.mock.call import Call, Tensor
from shardwright.mock.rules import rule
from shardwright.mock.shards import embed

REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "max": torch.amax,
    "mean": torch.mean,
    "min": torch.amin,
    "std": torch.std,
    "sum": torch.sum,
    "var": torch.var,
}


@rule(*REDUCTIONS, ignore="keepdim")
def reduce(
    call: Call, tensor: Tensor, dim: int | Sequence[int] | None, /, scalar: float, correction: bool | None
) -> Tensor:
    name = call.event.op
    dims = (dim,) if isinstance(dim, int) else tuple(dim or range(len(tensor.shape)))
    options = {"correction": int(bool(correction))} if name in ("std", "var") else {}
    return call.compute(lambda x: REDUCTIONS[name](x * scalar, dims, **options), tensor)


@rule("experimental.fast_reduce_nc", ignore="output")
def fast_reduce_nc(call: Call, tensor: Tensor, /, dims: Sequence[int]) -> Tensor:
    shape = tuple(call.run().shape)  # which may show the tile padding, where the kernel leaves any values
    return call.compute(lambda x: embed(x.sum(tuple(dims), keepdim=True), shape, torch.nan), tensor)


@rule("argmax", ignore="keepdim")
def argmax(call: Call, tensor: Tensor, /, dim: int | None) -> Tensor:
    return call.compute(lambda x: x.argmax(dim), tensor)


@rule("cumsum")
def cumsum(call: Call, tensor: Tensor, dim: int, /) -> Tensor:
    return call.compute(lambda x: x.cumsum(dim), tensor)


@rule("softmax", "softmax_in_place")
def softmax(call: Call, tensor: Tensor, dim: int, /) -> Tensor:
    return call.compute(lambda x: x.softmax(dim), tensor)


@rule("topk", ignore="sorted stable")
def topk(call: Call, tensor: Tensor, /, k: int, dim: int, largest: bool) -> Any:
    """Of equal values the first wins, which the kernel promises only with `stable`."""

    def best(x: torch.Tensor) -> list[torch.Tensor]:
        return [part.narrow(dim, 0, k) for part in x.sort(dim=dim, descending=largest, stable=True)]

    return call.compute(best, tensor)
