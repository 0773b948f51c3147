"""Layers and functions that take whole videos and not frames."""

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.video import Conv3dSpec, UpsampleTimeSpec
from shardwright.verify.reference.named import Named, usual_name
from shardwright.verify.reference.scope import Reference, Scope

_MODES = {"zeros": "constant", "replicate": "replicate"}


def conv3d(spec: Conv3dSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    weight = scope.weight("weight", (spec.out_channels, x.shape[-1] // spec.groups, *spec.kernel_size))
    bias = scope.bias("bias", spec.out_channels) if spec.bias else None
    reaches = [dilation * (size - 1) for dilation, size in zip(spec.dilation, spec.kernel_size, strict=True)]
    named = {"valid": [0] * 6, "same": [side for reach in reaches for side in (reach // 2, reach - reach // 2)]}
    before, after, top, bottom, left, right = named[spec.padding] if isinstance(spec.padding, str) else spec.padding
    in_time = (reaches[0], 0) if spec.causal else (before, after)
    x = F.pad(x.movedim(-1, 1), (0, 0, 0, 0, *in_time), _MODES[spec.time_padding_mode or spec.padding_mode])
    x = F.pad(x, (left, right, top, bottom, 0, 0), _MODES[spec.padding_mode])
    return F.conv3d(x, weight, bias, spec.stride, 0, spec.dilation, spec.groups).movedim(1, -1)


def upsample_time(spec: UpsampleTimeSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    channels = x.shape[-1]
    weight = scope.weight("weight", (spec.factor * channels, channels, spec.kernel_size, 1, 1))
    bias = scope.bias("bias", spec.factor * channels) if spec.bias else None
    later = F.pad(x[:, 1:].movedim(-1, 1), (0, 0, 0, 0, spec.kernel_size, 0))
    made = F.conv3d(later, weight, bias)[:, :, 1:].unflatten(1, (spec.factor, channels))
    return torch.cat([x[:, :1], made.permute(0, 3, 1, 4, 5, 2).flatten(1, 2)], 1)


def depth_to_volume(x: Named, time: int, height: int, width: int, repeats: int, order: tuple[str, ...] | None) -> Named:
    names = [usual_name(name) for name in order or ("features", "time", "height", "width")]
    sizes = {"features": -1, "time": time, "height": height, "width": width}
    parts = x.tensor.repeat_interleave(repeats, -1).unflatten(-1, [sizes[name] for name in names])
    blocks = torch.einsum(f"nTHW{''.join(name[0] for name in names)}->nTtHhWwf", parts)
    return Named(blocks.flatten(5, 6).flatten(3, 4).flatten(1, 2), x.names)


REFERENCES: dict[str, Reference] = {"conv3d": conv3d, "upsample_time": upsample_time}
