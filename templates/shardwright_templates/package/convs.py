"""Device weights for convolutions that run without `ttnn.conv2d`. Each chip's are made from its share on the host."""

from collections.abc import Callable

import torch
import ttnn

from ._runtime import Parameter, pad_to, upload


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
    shares = [convert(ttnn.to_torch(share)) for share in ttnn.get_device_tensors(parameter.data)]
    split = (0, 0) if len(shares) > 1 else (None, None)
    return upload(torch.cat(shares), device, split=split, dtype=dtype, layout=ttnn.TILE_LAYOUT)
