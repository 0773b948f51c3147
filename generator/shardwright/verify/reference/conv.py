"""`conv2d`."""

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.verify.reference.pointwise import activate
from shardwright.verify.reference.scope import Reference, Scope


def conv2d(spec: Conv2dSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    weight = scope.weight("weight", (spec.out_channels, x.shape[-1] // spec.groups, *spec.kernel_size))
    bias = scope.bias("bias", spec.out_channels) if spec.bias else None
    top, bottom, left, right = _padding(spec)
    mode = "constant" if spec.padding_mode == "zeros" else spec.padding_mode
    padded = F.pad(x.permute(0, 3, 1, 2), (left, right, top, bottom), mode)
    y = F.conv2d(padded, weight, bias, spec.stride, 0, spec.dilation, spec.groups)
    return activate(y.permute(0, 2, 3, 1), getattr(spec, "activation", None))


def _padding(spec: Conv2dSpec) -> tuple[int, int, int, int]:
    if spec.padding == "valid":
        return 0, 0, 0, 0
    if spec.padding == "same":  # torch puts the odd one at the end
        rows, columns = (dilation * (size - 1) for dilation, size in zip(spec.dilation, spec.kernel_size, strict=True))
        return rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
    return spec.padding


REFERENCES: dict[str, Reference] = {"conv2d": conv2d}
