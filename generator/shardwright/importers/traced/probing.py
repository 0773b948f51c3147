"""Libraries have hundreds of classes for a few norms and activations. Each is told by its values."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from shardwright.importers.known import Layer, Rule

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}
_FIELDS: dict[object, dict[str, Any] | None] = {}


def probed_rule(module: nn.Module) -> Rule | None:
    """torch's own classes need none, since each is one op."""
    cls = type(module)
    if cls.forward.__module__.startswith("torch.") or next(module.children(), None) or list(module.buffers()):
        return None
    if module._forward_hooks or module._forward_pre_hooks:  # a probe would run them
        return None
    shapes = {name: tuple(tensor.shape) for name, tensor in module.named_parameters()}
    settings = [(name, repr(value)) for name, value in vars(module).items() if not isinstance(value, dict | set)]
    if (key := (cls, repr(shapes), repr(settings))) not in _FIELDS:
        try:
            with torch.no_grad():
                _FIELDS[key] = _fields(module, shapes)
        except Exception:  # it takes something else than one tensor, so it is traced
            _FIELDS[key] = None
    if (fields := _FIELDS[key]) is None:
        return None
    channels = 1 if fields["kind"] == "snake" else -1
    return lambda _, *args, **kwargs: Layer(fields, *args, channels=channels) if len(args) == 1 and not kwargs else None


def _fields(module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any] | None:
    if re.search("(?i)(rms|layer)_?norm", type(module).__name__):
        return _norm(module, shapes)
    if "snake" in type(module).__name__.lower():
        return _snake(module, shapes)
    return None if shapes else _activation(module)


def _snake(module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any] | None:
    if shapes.keys() not in ({"alpha"}, {"alpha", "beta"}):
        return None
    eps, width = getattr(module, "eps", getattr(module, "no_div_by_zero", 1e-9)), math.prod(shapes["alpha"])
    random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    weights, x = {name: random(shape) + 0.5 for name, shape in shapes.items()}, 8 * random(2, width, 7) - 4
    y = torch.func.functional_call(module, weights, (x.clone(),))
    for logscale in (False, True):
        used = {name: (its.exp() if logscale else its).reshape(width, 1) for name, its in weights.items()}
        ours = x + torch.sin(used["alpha"] * x) ** 2 / (used.get("beta", used["alpha"]) + eps)
        if y.shape == x.shape and torch.allclose(y, ours, atol=1e-4):
            keys = {name: {"squeezed": True} for name, shape in shapes.items() if len(shape) > 1}
            return {"kind": "snake", "beta": "beta" in shapes, "logscale": logscale, "eps": eps, "keys": keys}
    return None


def _activation(module: nn.Module) -> dict[str, Any] | None:
    if not re.search("(?i)elu|silu|swish|activation", type(module).__name__):
        return None
    far = torch.logspace(1, 6, 24)
    x = torch.cat([torch.linspace(-8, 8, 192), far, -far]).reshape(2, 3, 5, 8)
    y = module.forward(x.clone())
    for name, function in _ACTIVATIONS.items():
        if y.shape == x.shape and torch.allclose(y, function(x), atol=2e-5):
            return {"kind": "activation", "function": name}
    return None


def _norm(module: nn.Module, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any] | None:
    numbers = (getattr(module, name, None) for name in ("eps", "variance_epsilon", "epsilon"))
    eps = next((its for its in numbers if isinstance(its, float) and its > 0), None)
    (width,) = shapes.get("weight", (0,))
    if eps is None or not shapes.keys() <= {"weight", "bias"}:
        return None
    if not width:  # one that works in groups of features would have to say how many there are
        sizes = (getattr(module, name, None) for name in ("normalized_shape", "dim", "hidden_size"))
        (width,) = next((its if isinstance(its, tuple) else (its,) for its in sizes if its), (840,))
    random = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    weights = {name: random(shape) for name, shape in shapes.items()}
    weight, bias = weights.get("weight", 1), weights.get("bias", 0)
    # At the small scale eps shows, and at the large one any clipping.
    inputs = [(random(*lead, width) + 0.5) * scale for lead in ((2, 3), (2, 3, 5)) for scale in (eps**0.5, 1, 1e3)]
    results = [torch.func.functional_call(module, weights, (x.clone(),)) for x in inputs]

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
