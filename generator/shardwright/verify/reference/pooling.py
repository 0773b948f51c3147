"""Max and average pooling."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.pooling import AdaptivePoolSpec, AvgPoolSpec, MaxPoolSpec, PoolSpec
from shardwright.verify.reference.scope import Reference, Scope


def max_pool2d(spec: MaxPoolSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    return _pooled(F.max_pool2d, spec, x, -torch.inf, dilation=spec.dilation)


def avg_pool2d(spec: AvgPoolSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    means = _pooled(F.avg_pool2d, spec, x, 0)
    return means if spec.count_include_pad else means / _pooled(F.avg_pool2d, spec, torch.ones_like(x), 0)


def _pooled(
    pool: Callable[..., torch.Tensor], spec: PoolSpec, x: torch.Tensor, fill: float, **more: Any
) -> torch.Tensor:
    """torch's pools pad both sides alike, so this pads for them, and drops the windows that begin past the image."""
    (top, bottom, left, right), (down, across) = spec.padding, spec.stride or spec.kernel_size
    padded = F.pad(x.permute(0, 3, 1, 2), (left, right, top, bottom), value=fill)
    y = pool(padded, spec.kernel_size, (down, across), ceil_mode=spec.ceil_mode, **more).permute(0, 2, 3, 1)
    return y[:, : len(range(0, top + x.shape[1], down)), : len(range(0, left + x.shape[2], across))]


def _adaptive(pool: Callable[..., torch.Tensor]) -> Reference:
    def reference(spec: AdaptivePoolSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
        return pool(x.permute(0, 3, 1, 2), spec.output_size).permute(0, 2, 3, 1)

    return reference


REFERENCES: dict[str, Reference] = {
    "adaptive_avg_pool2d": _adaptive(F.adaptive_avg_pool2d),
    "adaptive_max_pool2d": _adaptive(F.adaptive_max_pool2d),
    "avg_pool2d": avg_pool2d,
    "max_pool2d": max_pool2d,
}
