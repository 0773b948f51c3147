"""3-D convolution. Its weights are a matrix, with a run of rows for each block of input channels."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.rules import rule
from shardwright.target.hardware import TILE, round_up

KERNEL_RESERVE_BYTES, MAX_WINDOW_BYTES = 200 * 1024, 500 * 1024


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
    halo_buffer: Tensor,
    logical_h_mask: int,
    logical_w_mask: int,
    pad_offset_tensor: Tensor,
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
    if (logical_h_mask or logical_w_mask) and (halo_buffer is None or pad_offset_tensor is None):
        raise call.unwrapped("a logical mask, and no `halo_buffer` or no `pad_offset_tensor`")
    if halo_buffer is not None:
        _check_halo_buffer(call, tensor, halo_buffer, config, kernel_size, stride, padding)

    def convolve(
        x: torch.Tensor,
        matrix: torch.Tensor,
        bias: torch.Tensor | None,
        halos: torch.Tensor | None,
        origin: torch.Tensor | None,
    ) -> torch.Tensor:
        blocks = matrix.reshape(-1, *kernel_size, config.C_in_block or channels, matrix.shape[-1])
        kernel = blocks.permute(5, 0, 4, 1, 2, 3).flatten(1, 2)
        bias = None if bias is None else bias.flatten()
        if halos is None:
            x = F.pad(x.movedim(-1, 1), sides, "constant" if padding_mode == "zeros" else "replicate")
        else:
            x = _with_halos(x, halos, *padding[1:])
            for dim, length in enumerate((logical_h_mask, logical_w_mask), 2):
                if length and origin is not None:
                    places = torch.arange(x.shape[dim]) + int(origin.flatten()[dim - 2]) - padding[dim - 1]
                    x = x.index_fill(dim, ((places < 0) | (places >= length)).nonzero().flatten(), 0)
            x = F.pad(x.movedim(-1, 1), [0, 0, 0, 0, *sides[4:]])
        if x.shape[2] == 1:  # torch's 2-D kernels are much faster, and take less memory
            return F.conv2d(x[:, :, 0], kernel[:, :, 0], bias, tuple(stride[1:]), 0, tuple(dilation[1:])).movedim(1, -1)
        return F.conv3d(x, kernel, bias, tuple(stride), 0, tuple(dilation)).movedim(1, -1)

    return call.compute(convolve, tensor, weight, bias_tensor, halo_buffer, pad_offset_tensor)


def _halo_sections(shape: Sequence[int], rows: int, columns: int) -> list[tuple[int, ...]]:
    """Above, below, left and right. The last two have the corners."""
    batch, frames, height, width, channels = shape
    above, left = (batch, frames, rows, width, channels), (batch, frames, height + 2 * rows, columns, channels)
    return [above, above, left, left]


def _with_halos(x: torch.Tensor, halos: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    shapes = _halo_sections(x.shape, rows, columns)
    sizes = [prod(shape) for shape in shapes]
    above, below, left, right = map(torch.reshape, halos.flatten()[: sum(sizes)].split(sizes), shapes)
    return torch.cat([left, torch.cat([above, x, below], 2), right], 3)


def _check_halo_buffer(
    call: Call,
    tensor: Tensor,
    buffer: Tensor,
    config: Any,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
) -> None:
    channels = tensor.shape[-1]
    pixels = sum(prod(shape[:-1]) for shape in _halo_sections(list(tensor.shape), *padding[1:]))
    if (buffer.layout, buffer.shape[-1]) != (tensor.layout, channels) or prod(buffer.shape) < pixels * channels:
        raise call.hazard(
            f"reads {pixels} row-major pixels of {channels} channels from its `halo_buffer`, which has the shape "
            f"{list(buffer.shape)} ({buffer.layout.name}). Silicon would give wrong values"
        )
    block = (config.T_out_block, config.H_out_block, config.W_out_block)
    depth, outputs = config.C_in_block or channels, config.C_out_block or call.run().shape[-1]
    window = depth * prod((size - 1) * step + taps for size, step, taps in zip(block, stride, kernel, strict=True))
    # The least that its other buffers take: the weights, a row of patches before and after tilizing, and the results.
    others = prod(kernel) * depth * (outputs + 2 * TILE) + 2 * prod(block) * outputs
    room = ttnn.get_max_worker_l1_unreserved_size() - KERNEL_RESERVE_BYTES - others * tensor.element_size()
    if window * tensor.element_size() > min(room, MAX_WINDOW_BYTES):
        raise call.hazard(
            "has no room in L1 for a block's window, and its other reader ignores `halo_buffer`. Silicon would pad "
            "with zeros: use smaller blocks"
        )
