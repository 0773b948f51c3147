"""Convolutions in one and two dims, and their transposes."""

import math

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.conv import (
    Conv1dFields,
    Conv1dSpec,
    Conv2dSpec,
    ConvTranspose1dSpec,
    ConvTranspose2dSpec,
)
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


def conv1d(spec: Conv1dSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    weight = _weight_1d(spec, (spec.out_channels, x.shape[-1] // spec.groups), scope)
    bias = scope.bias("bias", spec.out_channels) if spec.bias else None
    reach = spec.dilation * (spec.kernel_size - 1)
    named = {"same": (reach // 2, reach - reach // 2), "valid": (0, 0)}
    sides = named[spec.padding] if isinstance(spec.padding, str) else spec.padding
    padded = F.pad(x.mT, sides, "constant" if spec.padding_mode == "zeros" else spec.padding_mode)
    return activate(F.conv1d(padded, weight, bias, spec.stride, 0, spec.dilation, spec.groups).mT, spec.activation)


def conv_transpose1d(spec: ConvTranspose1dSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    sizes = (x.shape[-1], spec.out_channels // spec.groups)
    weight = _weight_1d(spec, sizes, scope, _gain(sizes, spec.groups, min(spec.stride, spec.kernel_size)))
    bias = scope.bias("bias", spec.out_channels) if spec.bias else None
    more = 0 if spec.padding_mode == "zeros" else spec.kernel_size * spec.dilation + spec.output_padding
    padded = F.pad(x.mT, (more, more), "replicate")
    y = F.conv_transpose1d(padded, weight, bias, spec.stride, 0, spec.output_padding, spec.groups, spec.dilation)
    return activate(
        F.pad(y, [-sum(side) - more * spec.stride for side in zip(spec.padding, spec.crop, strict=True)]).mT,
        spec.activation,
    )


def conv_transpose2d(spec: ConvTranspose2dSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    sizes = (x.shape[-1], spec.out_channels // spec.groups)
    gain = _gain(sizes, spec.groups, math.prod(map(min, spec.stride, spec.kernel_size)))
    weight = scope.weight("weight", (*sizes, *spec.kernel_size), gain)
    bias = scope.bias("bias", spec.out_channels) if spec.bias else None
    y = F.conv_transpose2d(
        x.movedim(3, 1), weight, bias, spec.stride, 0, spec.output_padding, spec.groups, spec.dilation
    )
    top, bottom, left, right = spec.padding
    return activate(F.pad(y, (-left, -right, -top, -bottom)).movedim(1, 3), spec.activation)


def _gain(sizes: tuple[int, int], groups: int, phases: int) -> float:
    """A transposed conv's output sums over its weight's first dim, and over only one phase of the taps."""
    return math.sqrt(sizes[1] * groups * phases / sizes[0])


def _weight_1d(spec: Conv1dFields, sizes: tuple[int, int], scope: Scope, gain: float = 1) -> torch.Tensor:
    shape = (*((1, 1) if spec.shared_kernel else sizes), spec.kernel_size)
    if spec.weight_norm:
        weight = torch._weight_norm(scope.weight("weight_v", shape, 3), scope.positive("weight_g", (shape[0], 1, 1)))
    else:
        weight = scope.weight("weight", shape, gain)
    return weight.expand(*sizes, -1)


REFERENCES: dict[str, Reference] = {
    "conv1d": conv1d,
    "conv2d": conv2d,
    "conv_transpose1d": conv_transpose1d,
    "conv_transpose2d": conv_transpose2d,
}
