"""Converts convolutions' weights: from other forms to a plain conv's, and for those that run without `ttnn.conv2d`."""

from collections.abc import Callable

import torch
import ttnn

from ._runtime import Parameter, pad_to, upload


def with_norms(directions: torch.Tensor, norms: torch.Tensor) -> torch.Tensor:
    """The weight that torch's `weight_norm` stands for."""
    return directions * norms / directions.square().sum((1, 2), keepdim=True).sqrt()


def scale_outputs(weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return weight * scale.reshape(-1, 1, 1, 1)


def outputs_first(weight: torch.Tensor, *, groups: int) -> torch.Tensor:
    """A transposed conv's [inputs, outputs of a group, ...] becomes [outputs, inputs of a group, ...]."""
    return torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)


def by_phases(weight: torch.Tensor, *sweeps: tuple[int, ...], shards: int) -> torch.Tensor:
    """The kernel of a plain conv that gives each phase of a transposed conv's stride as channels of its own.

    Down and across, `sweeps` are the stride, dilation and padding of the transposed conv, and then the first offset,
    the dilation and the size of the plain one. Each of `shards` runs over the phases, and within each over its outputs.
    """
    for stride, dilation, padding, first, step, size in sweeps:
        spread = weight.new_zeros(*weight.shape[:2], *weight.shape[3:], stride, size)
        for tap, values in enumerate(weight.unbind(2)):
            behind, phase = divmod(tap * dilation - padding, stride)
            spread[..., phase, (-behind - first) // step] = values
        weight = spread
    return torch.unflatten(weight, 0, (shards, -1)).permute(0, 3, 5, 1, 2, 4, 6).flatten(0, 3)


def for_each_phase(bias: torch.Tensor, *, phases: int, shards: int) -> torch.Tensor:
    return bias.reshape(shards, 1, -1).repeat(1, phases, 1).reshape(1, 1, 1, -1)


def prepare_taps(
    device: ttnn.MeshDevice, weight: Parameter, bias: Parameter | None, *, dtype: ttnn.DataType
) -> dict[str, ttnn.Tensor]:
    """Of a depthwise conv: each row of the kernel as [columns, 1, 1, channels].

    The bias has that shape too. Only its first column is not zero, so the sum over columns adds it once.
    """
    channels, _, rows, columns = weight.data.shape
    shape = (columns, 1, 1, channels)
    taps = {
        f"row_{row}": _converted(weight, lambda kernel, row=row: kernel[:, 0, row].T.reshape(shape), device, dtype)
        for row in range(rows)
    }
    if bias is not None:
        taps["bias"] = _converted(bias, lambda values: pad_to(values, shape), device, dtype)
    return taps


def prepare_matrix(
    device: ttnn.MeshDevice,
    weight: Parameter,
    bias: Parameter | None,
    *,
    channels: int,
    groups: int,
    dtype: ttnn.DataType,
) -> dict[str, ttnn.Tensor]:
    """For a matmul of patches that run over rows, then columns, then `channels` with their padding."""
    outputs, inputs, rows, columns = weight.data.shape

    def as_matrix(kernel: torch.Tensor) -> torch.Tensor:
        matrix = kernel.new_zeros(rows, columns, channels, outputs)
        for group, block in enumerate(kernel.permute(2, 3, 1, 0).chunk(groups, dim=3)):
            matrix.narrow(2, group * inputs, inputs).chunk(groups, dim=3)[group].copy_(block)
        return matrix.reshape(1, 1, -1, outputs)

    tensors = {"weight": _converted(weight, as_matrix, device, dtype)}
    if bias is not None:
        tensors["bias"] = _converted(bias, lambda values: values, device, dtype)
    return tensors


def _converted(
    parameter: Parameter, convert: Callable[..., torch.Tensor], device: ttnn.MeshDevice, dtype: ttnn.DataType
) -> ttnn.Tensor:
    """Each chip's tensor is made from its shard on the host."""
    shares = [convert(ttnn.to_torch(share)) for share in ttnn.get_device_tensors(parameter.data)]
    split = (0, 0) if len(shares) > 1 else (None, None)
    return upload(torch.cat(shares), device, split=split, dtype=dtype, layout=ttnn.TILE_LAYOUT)
