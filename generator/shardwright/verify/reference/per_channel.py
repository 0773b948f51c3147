"""`batch_norm` and `snake`."""

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.per_channel import BatchNormSpec, SnakeSpec
from shardwright.verify.reference.pointwise import activate
from shardwright.verify.reference.scope import Reference, Scope


def batch_norm(spec: BatchNormSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    channels = x.shape[-1]
    weight, bias = (scope.gamma("weight", channels), scope.bias("bias", channels)) if spec.affine else (None, None)
    mean, variance = scope.bias("running_mean", channels), scope.positive("running_var", (channels,))
    y = F.batch_norm(x.reshape(-1, channels), mean, variance, weight, bias, eps=spec.eps)
    return activate(y.reshape(x.shape), spec.activation)


def snake(spec: SnakeSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    def weight(name: str) -> torch.Tensor:
        return scope.bias(name, x.shape[-1]).exp() if spec.logscale else scope.positive(name, x.shape[-1:])

    return x + torch.sin(weight("alpha") * x) ** 2 / (weight("beta" if spec.beta else "alpha") + spec.eps)


REFERENCES: dict[str, Reference] = {"batch_norm": batch_norm, "snake": snake}
