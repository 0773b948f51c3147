"""3-D convolution. Its weights are a matrix, with a run of rows for each block of input channels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from shardwright.mock.call import Call, Tensor
from shardwright.mock.rules import rule
from shardwright.target.hardware import round_up


@rule("experimental.prepare_conv3d_weights", transfer=True)
def prepare_conv3d_weights(call: Call, weight: Tensor, /, C_in_block: int, alignment: int) -> Tensor:
    def as_matrix(raw: torch.Tensor) -> torch.Tensor:
        outputs, inputs = raw.shape[:2]
        padded = round_up(inputs, alignment)
        taps = F.pad(raw.flatten(2), (0, 0, 0, padded - inputs))
        return taps.reshape(outputs, -1, C_in_block or padded, taps.shape[-1]).permute(1, 3, 2, 0).reshape(-1, outputs)

    call.host_work("creation")
    return call.compute(as_matrix, weight)


@rule("experimental.conv3d", ignore="output_channels")
def conv3d(
    call: Call,
    tensor: Tensor,
    weight: Tensor,
    /,
    bias_tensor: Tensor,
    config: Any,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    padding_mode: str,
) -> Tensor:
    channels = tensor.shape[-1]
    if (
        len(weight.shape) != 2
        or config is None
        or channels % config.alignment
        or list(config.dilation) != list(dilation)
    ):
        raise call.unwrapped("raw weights, no config, two dilations, or input channels that need padding")
    sides = [amount for amount in reversed(padding) for _ in range(2)]

    def convolve(x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        blocks = matrix.reshape(-1, *kernel_size, config.C_in_block or channels, matrix.shape[-1])
        kernel = blocks.permute(5, 0, 4, 1, 2, 3).flatten(1, 2)
        bias = None if bias is None else bias.flatten()
        x = F.pad(x.movedim(-1, 1), sides, "constant" if padding_mode == "zeros" else "replicate")
        if x.shape[2] == 1:  # torch's 2-D kernels are much faster, and take less memory
            return F.conv2d(x[:, :, 0], kernel[:, :, 0], bias, tuple(stride[1:]), 0, tuple(dilation[1:])).movedim(1, -1)
        return F.conv3d(x, kernel, bias, tuple(stride), 0, tuple(dilation)).movedim(1, -1)

    return call.compute(convolve, tensor, weight, bias_tensor)
