"""More functions of a `forward` in plain torch, and the tensors that a graph holds itself."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds import GraphSpec
from shardwright.verify.reference.named import Named, named, usual_name
from shardwright.verify.reference.scope import Scope

_OF_TORCH = ("abs", "clamp", "cos", "erf", "exp", "log", "pow", "rsqrt", "sign", "sin", "sqrt", "square")
_OF_NN = ("elu", "hardsigmoid", "hardswish", "mish", "relu6", "softplus")


def held(spec: GraphSpec, name: str, scope: Scope) -> Named:
    if constant := spec.constants.get(name):
        tensor = torch.zeros(constant.sizes, dtype=torch.long if constant.dtype == "ids" else torch.float32)
        tensor.view(-1)[:] = torch.tensor(constant.values, dtype=torch.float64)
        return named(tensor, constant.shape)
    parameter = spec.parameters[name]
    tensor = scope.tensor(name, parameter.stored_sizes)
    return named(
        tensor.permute(parameter.permute or tuple(range(tensor.ndim))).reshape(parameter.sizes), parameter.shape
    )


def size_of(given: Named | int | None, x: Named, dim: int | str) -> int | None:
    """A tensor stands for its size in the dim of that name, or else in the dim at that place."""
    if not isinstance(given, Named):
        return given
    name = x.names[x.position(dim)]
    return given.tensor.shape[given.names.index(name) if name in given.names else x.position(dim)]


def _of_each_value(function: Callable[..., torch.Tensor]) -> Callable[..., Named]:
    return lambda x, **numbers: Named(function(x.tensor, **numbers), x.names)


def _without(x: Named, kept: torch.Tensor, positions: list[int]) -> Named:
    names = tuple(name for position, name in enumerate(x.names) if position not in positions or name == "features")
    return Named(Named(kept, x.names).under(names), names)


def _reduction(function: Callable[..., torch.Tensor]) -> Callable[..., Named]:
    def reduced(x: Named, dim: tuple[int | str, ...]) -> Named:
        positions = sorted(set(map(x.position, dim)))
        return _without(x, function(x.tensor, positions, keepdim=True), positions)

    return reduced


def _select(x: Named, dim: int | str, index: int) -> Named:
    position = x.position(dim)
    return _without(x, x.tensor.select(position, index).unsqueeze(position), [position])


def _expand(x: Named, dim: int | str, size: Named | int) -> Named:
    sizes = [-1] * x.tensor.ndim
    sizes[x.position(dim)] = size_of(size, x, dim) or 1
    return Named(x.tensor.expand(sizes), x.names)


def _split_features(x: Named, size: int, name: str) -> Named:
    return Named(x.tensor.reshape(*x.tensor.shape[:-1], -1, size), (*x.names[:-1], usual_name(name), "features"))


def _number_tokens(x: Named, padding: int) -> Named:
    numbers = torch.full_like(x.tensor, padding)
    for row, ids in zip(numbers, x.tensor, strict=True):
        row[ids != padding] += 1 + torch.arange(int((ids != padding).sum()))
    return Named(numbers, x.names)


def _take(x: Named, index: Named) -> Named:
    return Named(x.tensor[torch.arange(len(x.tensor)), index.tensor.flatten()], (x.names[0], "features"))


def _unpatchify(x: Named, factor: int) -> Named:
    patches = x.tensor.reshape(*x.tensor.shape[:-1], factor, factor, -1)
    return Named(torch.einsum("...hwpqc->...hpwqc", patches).flatten(-5, -4).flatten(-3, -2), x.names)


FUNCTIONS: dict[str, Callable[..., Named]] = {
    **{name: _of_each_value(getattr(torch, name)) for name in _OF_TORCH},
    **{name: _of_each_value(getattr(F, name)) for name in _OF_NN},
    **{name: _reduction(getattr(torch, name)) for name in ("amax", "mean", "sum")},
    "argmax": lambda x: Named(x.tensor.argmax(-1, keepdim=True), x.names),
    "cast": lambda x, dtype: Named(x.tensor.float(), x.names),
    "expand": _expand,
    "find": lambda x, value: Named((x.tensor == value).int().argmax(-1, keepdim=True), x.names),
    "masked_fill": lambda x, mask, value: Named(x.tensor.masked_fill(mask.under(x.names) != 0, value), x.names),
    "matmul": lambda x, other: Named(x.tensor @ other.tensor, x.names),
    "merge_features": lambda x: Named(x.tensor.flatten(-2), (*x.names[:-2], "features")),
    "number_tokens": _number_tokens,
    "select": _select,
    "softmax": lambda x, dim: Named(x.tensor.softmax(x.position(dim)), x.names),
    "split_features": _split_features,
    "take": _take,
    "transpose": lambda x: Named(x.tensor.mT, x.names),
    "unpatchify": _unpatchify,
}
