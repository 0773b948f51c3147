"""`rms_norm`, `layer_norm` and `group_norm`."""

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.norms import GroupNormSpec, LayerNormSpec, RmsNormSpec
from shardwright.verify.reference.pointwise import activate
from shardwright.verify.reference.scope import Reference, Scope


def rms_norm(spec: RmsNormSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    if not spec.affine:
        return F.rms_norm(x, x.shape[-1:], eps=spec.eps)
    offset = float(spec.unit_offset)
    return F.rms_norm(x, x.shape[-1:], scope.gamma("weight", x.shape[-1], 1 - offset) + offset, spec.eps)


def layer_norm(spec: LayerNormSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    y = F.layer_norm(x, x.shape[-1:], eps=spec.eps)
    if spec.affine and not spec.bias:
        return y * scope.gamma("weight", x.shape[-1])
    return _affine(y, scope) if spec.affine else y


def group_norm(spec: GroupNormSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    # F.group_norm refuses a group of one value, and this does not.
    y = torch.group_norm(x.movedim(-1, 1).contiguous(), spec.groups, eps=spec.eps).movedim(1, -1)
    return activate(_affine(y, scope) if spec.affine else y, spec.activation)


def _affine(x: torch.Tensor, scope: Scope) -> torch.Tensor:
    return x * scope.gamma("weight", x.shape[-1]) + scope.bias("bias", x.shape[-1])


REFERENCES: dict[str, Reference] = {"rms_norm": rms_norm, "layer_norm": layer_norm, "group_norm": group_norm}
