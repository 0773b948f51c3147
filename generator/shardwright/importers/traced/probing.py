"""Libraries have hundreds of classes for a few norms and activations. Each is told by its values."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from shardwright.importers.known import Layer, Rule, Unsupported

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}
_LEADING = (2, 3, 5, 2)  # sizes before the features
_RANKS = range(2, 6)  # a class may choose its dim by its input's rank
_ANY_WIDTH = 840  # which many sizes of groups divide

Shapes = dict[str, tuple[int, ...]]
Fields = dict[str, Any]

_FIELDS: dict[object, dict[int, Fields | None]] = {}


def probed_rule(module: nn.Module) -> Rule | None:
    """torch's own classes need none, since each is one op."""
    cls = type(module)
    if cls.forward.__module__.startswith("torch.") or next(module.children(), None) or list(module.buffers()):
        return None
    if module._forward_hooks or module._forward_pre_hooks:  # a probe would run them
        return None
    shapes = {name: tuple(tensor.shape) for name, tensor in module.named_parameters()}
    settings = [(name, repr(value)) for name, value in vars(module).items() if name != "_parameters"]
    if (key := (cls, repr(shapes), repr(settings))) not in _FIELDS:
        _FIELDS[key] = {rank: _fields(module, shapes, rank) for rank in _RANKS}
    if not any((by_rank := _FIELDS[key]).values()):
        return None

    def rule(_: nn.Module, *args: Any, **kwargs: Any) -> Layer | None:
        """Only for a call that is like the probe's."""
        if len(args) != 1 or kwargs or not torch.is_tensor(x := args[0]) or not (fields := by_rank.get(x.ndim)):
            return None
        if fields["kind"] == "snake":
            return Layer(fields, x, channels=1) if x.shape[1] == math.prod(shapes["alpha"]) else None
        return (
            Layer(fields, x) if fields["kind"] == "activation" or _width(module, shapes) in (0, x.shape[-1]) else None
        )

    return rule


def _fields(module: nn.Module, shapes: Shapes, rank: int) -> Fields | None:
    try:
        if re.search("(?i)(rms|layer)_?norm", type(module).__name__):
            return _norm(module, shapes, rank)
        if "snake" in type(module).__name__.lower():
            return _snake(module, shapes) if rank == 3 else None
        return None if shapes else _activation(module, rank)
    except Exception:  # it takes something else than one such tensor, so it is traced
        return None


@torch.no_grad()
def _result(module: nn.Module, weights: dict[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    y: torch.Tensor = torch.func.functional_call(module, weights, (given := x.clone(),))
    if not given.equal(x):
        raise Unsupported("later readers of its input see that it writes to it, and a layer does not.")
    return y


def _snake(module: nn.Module, shapes: Shapes) -> Fields | None:
    if shapes.keys() not in ({"alpha"}, {"alpha", "beta"}):
        return None
    eps, width = getattr(module, "eps", getattr(module, "no_div_by_zero", 1e-9)), math.prod(shapes["alpha"])
    random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    weights, x = {name: random(shape) + 0.5 for name, shape in shapes.items()}, 8 * random(2, width, 7) - 4
    y = _result(module, weights, x)
    for logscale in (False, True):
        used = {name: (its.exp() if logscale else its).reshape(width, 1) for name, its in weights.items()}
        ours = x + torch.sin(used["alpha"] * x) ** 2 / (used.get("beta", used["alpha"]) + eps)
        if y.shape == x.shape and torch.allclose(y, ours, atol=1e-4):
            keys = {name: {"squeezed": True} for name, shape in shapes.items() if len(shape) > 1}
            return {"kind": "snake", "beta": "beta" in shapes, "logscale": logscale, "eps": eps, "keys": keys}
    return None


def _activation(module: nn.Module, rank: int) -> Fields | None:
    if not re.search("(?i)elu|silu|swish|activation", type(module).__name__):
        return None
    far = torch.logspace(1, 6, 24)
    x = torch.cat([torch.linspace(-8, 8, 192), far, -far]).reshape(*_LEADING[: rank - 1], -1)
    y = _result(module, {}, x)
    for name, function in _ACTIVATIONS.items():
        if y.shape == x.shape and torch.allclose(y, function(x), atol=2e-5):
            return {"kind": "activation", "function": name}
    return None


def _width(norm: nn.Module, shapes: Shapes) -> int:
    """0 if it says none. One that works in groups of features would have to say their size or their number."""
    sizes = (shapes.get("weight"), *(getattr(norm, name, None) for name in ("normalized_shape", "dim", "hidden_size")))
    (width,) = next((its if isinstance(its, tuple) else (its,) for its in sizes if its), (0,))
    return int(width)


def _norm(module: nn.Module, shapes: Shapes, rank: int) -> Fields | None:
    numbers = (getattr(module, name, None) for name in ("eps", "variance_epsilon", "epsilon"))
    eps = next((its for its in numbers if isinstance(its, float) and its > 0), None)
    width = _width(module, shapes) or _ANY_WIDTH
    if eps is None or not shapes.keys() <= {"weight", "bias"}:
        return None
    random = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    weights = {name: random(shape) for name, shape in shapes.items()}
    weight, bias = weights.get("weight", 1), weights.get("bias", 0)
    # At the small scale eps shows, and at the large one any clipping.
    inputs = [(random(*_LEADING[: rank - 1], width) + 0.5) * scale for scale in (eps**0.5, 1, 1e3)]
    results = [_result(module, weights, x) for x in inputs]

    def computes(formula: Callable[[torch.Tensor], torch.Tensor]) -> bool:
        pairs = zip(map(formula, inputs), results, strict=True)
        return all(ours.shape == theirs.shape and torch.allclose(ours, theirs, atol=1e-4) for ours, theirs in pairs)

    affine = {} if weights else {"affine": False}
    if "bias" not in weights and computes(lambda x: F.rms_norm(x, (width,), eps=eps) * weight):
        return {"kind": "rms_norm", "eps": eps, **affine}
    if weights.keys() == {"weight"} and computes(lambda x: F.rms_norm(x, (width,), eps=eps) * (1 + weight)):
        return {"kind": "rms_norm", "eps": eps, "unit_offset": True}
    if weights.keys() != {"bias"} and computes(lambda x: F.layer_norm(x, (width,), eps=eps) * weight + bias):
        return {"kind": "layer_norm", "eps": eps, **affine, **({"bias": False} if len(weights) == 1 else {})}
    return None
