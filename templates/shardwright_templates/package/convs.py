"""What generated convolutions need beside the runtime: their weights in other forms, and conv3d's halos."""

from collections.abc import Callable
from itertools import product

import torch
import ttnn

from ._runtime import Parameter, allocate, pad_to, upload
from .freeing import consume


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


def prepare_doubled(
    device: ttnn.MeshDevice, weight: Parameter, bias: Parameter | None, *, in_block: int
) -> dict[str, ttnn.Tensor]:
    """For conv3d: a 3x3 conv after a doubling, as a 2x2 conv with channels for each pixel of a square, row by row.

    Of three taps along a dim, two meet copies of the same pixel: the last two or the first two, by turns.
    """
    merged = torch.tensor([[[1.0, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]])  # [pixel, new tap, old tap]

    def as_matrix(kernel: torch.Tensor) -> torch.Tensor:
        blocks = torch.unflatten(kernel.float(), 1, (-1, in_block))
        return torch.einsum("ayh,bxw,okihw->kyxiabo", merged, merged, blocks).flatten(0, 3).flatten(1)

    tensors = {"weight_tensor": _converted(weight, as_matrix, device, ttnn.bfloat16)}
    if bias is not None:
        tensors["bias_tensor"] = _converted(bias, lambda row: row.reshape(1, -1).repeat(1, 4), device, ttnn.bfloat16)
    return tensors


def interleave_squares(squares: ttnn.Tensor, *, through_l1: bool) -> ttnn.Tensor:
    """The image, from one frame of a conv3d with the weights of `prepare_doubled`, which has a spare row and column."""
    batch, _, rows, columns, depth = squares.shape
    squares, channels = ttnn.reshape(squares, (batch, rows, columns, depth)), depth // 4
    shape = (batch, 2 * (rows - 1), 2 * (columns - 1), channels)
    image = allocate(squares.device(), shape, squares.dtype, squares.layout)
    memory_config = ttnn.L1_MEMORY_CONFIG if through_l1 else ttnn.DRAM_MEMORY_CONFIG
    for index, (row, column) in enumerate(product(range(2), repeat=2)):
        start = (0, row, column, index * channels)
        end = (batch, row + rows - 1, column + columns - 1, (index + 1) * channels)
        pixels = ttnn.slice(squares, start, end, memory_config=memory_config)
        ttnn.experimental.slice_write(pixels, image, (0, row, column, 0), shape, (1, 2, 2, 1))
        ttnn.deallocate(pixels)
    return image


def edges(x: ttnn.Tensor, *, dim: int, size: int = 1) -> ttnn.Tensor:
    """The first and the last `size` entries of a dim of a row-major image."""
    if size == 1 and x.shape[dim] > 2:
        return _cut(x, dim, 0, x.shape[dim], step=x.shape[dim] - 1)
    return ttnn.concat([x, x], dim) if size == x.shape[dim] else consume(ttnn.concat, _ends(x, dim, size), dim)


def halo_buffer(
    *,
    rows: ttnn.Tensor | None = None,
    columns: ttnn.Tensor | None = None,
    padding: tuple[int, int],
    zeros: int = 0,
) -> ttnn.Tensor:
    """For conv3d: the pixels above a shard, below, left and right of it. The last two have the corners.

    `rows` and `columns` are the shard's `edges` with their halos. For a dim that is not split, it has so many `zeros`.
    """
    parts = []
    if rows is not None:
        parts += [edges(rows, dim=1, size=padding[0])] if rows.shape[0] == 1 else _ends(rows, 1, padding[0])
    if columns is not None:
        sides = _ends(columns, 2, padding[1])
        if rows is None and padding[0]:
            corners = [(0, 0), (padding[0], padding[0]), (0, 0), (0, 0)]
            sides = [consume(ttnn.pad, side, corners, value=0.0) for side in sides]
        parts += sides
    parts = [ttnn.reshape(part, (1, 1, -1, part.shape[3])) for part in parts]
    pixels = consume(ttnn.concat, parts, 2) if len(parts) > 1 else parts[0]
    amounts = [(0, 0), (0, 0), (zeros, 0) if rows is None else (0, zeros), (0, 0)]
    return consume(ttnn.pad, pixels, amounts, value=0.0) if zeros else pixels


def _ends(x: ttnn.Tensor, dim: int, size: int) -> list[ttnn.Tensor]:
    return [_cut(x, dim, start, start + size) for start in (0, x.shape[dim] - size)]


def _cut(x: ttnn.Tensor, dim: int, start: int, end: int, step: int = 1) -> ttnn.Tensor:
    bounds = [(start, end, step) if index == dim else (0, size, 1) for index, size in enumerate(x.shape)]
    return ttnn.slice(x, *zip(*bounds, strict=True))


def shard_origins(device: ttnn.MeshDevice, *, shard: tuple[int, int], axes: tuple[tuple[int, ...], ...]) -> ttnn.Tensor:
    """The row and the column at which each chip's shard begins. `axes` split the height, and then the width."""
    origins = torch.zeros(*device.shape, 2, dtype=torch.int32)
    places = torch.meshgrid(*map(torch.arange, device.shape), indexing="ij")
    for dim, (size, splitting) in enumerate(zip(shard, axes, strict=True)):
        for axis in splitting:
            origins[..., dim] = origins[..., dim] * device.shape[axis] + places[axis] * size
    return upload(origins, device, split=(0, 1), dtype=ttnn.uint32, layout=ttnn.ROW_MAJOR_LAYOUT)


def _converted(
    parameter: Parameter, convert: Callable[..., torch.Tensor], device: ttnn.MeshDevice, dtype: ttnn.DataType
) -> ttnn.Tensor:
    """Each chip's tensor is made from its shard on the host."""
    shares = [convert(ttnn.to_torch(share)) for share in ttnn.get_device_tensors(parameter.data)]
    split = (0, 0) if len(shares) > 1 else (None, None)
    return upload(torch.cat(shares), device, split=split, dtype=dtype, layout=ttnn.TILE_LAYOUT)
