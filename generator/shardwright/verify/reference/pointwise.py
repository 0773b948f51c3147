"""`activation` and `upsample`."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.movement import ActivationSpec, UpsampleSpec
from shardwright.verify.reference.scope import Reference, Scope

_FUNCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "leaky_relu": F.leaky_relu,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}


def activate(x: torch.Tensor, function: str | None) -> torch.Tensor:
    return _FUNCTIONS[function](x) if function else x


def activation(spec: ActivationSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    return activate(x, spec.function)


def upsample(spec: UpsampleSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    if spec.mode == "bilinear":
        planes = x.movedim(3, 1)
        return F.interpolate(planes, None, spec.scale_factor, "bilinear", spec.align_corners).movedim(1, 3)
    return x.repeat_interleave(spec.scale_factor[0], 1).repeat_interleave(spec.scale_factor[1], 2)


REFERENCES: dict[str, Reference] = {"activation": activation, "upsample": upsample}
