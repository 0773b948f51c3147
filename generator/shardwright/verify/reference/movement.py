"""`halo` and `reshard`."""

import math

import torch

from shardwright.manifest.kinds.movement import HaloSpec, ReshardSpec
from shardwright.verify.reference.scope import Reference, Scope

_DIMS = {"time": 0, "height": 1, "width": 2}
_ROLES = {"time": ("time", "batch"), "height": ("height",), "width": ("width",)}


def halo(spec: HaloSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    """The chips' windows, side by side."""
    dim = _DIMS[spec.dim]
    length = x.shape[dim]
    chips = math.prod(scope.chips.get(role, 1) for role in _ROLES[spec.dim]) if length > 1 else 1
    share = max(math.ceil(length / chips), spec.left, spec.right) if chips > 1 else length
    windows = [torch.arange(chip * share - spec.left, (chip + 1) * share + spec.right) for chip in range(chips)]
    return _entries(x, dim, torch.cat(windows), spec.mode)


def reshard(spec: ReshardSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    return _entries(x, _DIMS[spec.dim], torch.arange(spec.offset, spec.offset + spec.length), "zeros")


def _entries(x: torch.Tensor, dim: int, indices: torch.Tensor, mode: str) -> torch.Tensor:
    """Of `x`, padded without end."""
    nearest = indices.clamp(0, x.shape[dim] - 1)
    y = x.index_select(dim, nearest)
    return y.index_fill(dim, (nearest != indices).nonzero().flatten(), 0) if mode == "zeros" else y


REFERENCES: dict[str, Reference] = {"halo": halo, "reshard": reshard}
