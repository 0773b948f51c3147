"""What generated norms need beside the runtime."""

from collections.abc import Sequence

import torch
import ttnn

from ._runtime import allocate, upload
from ._runtime.layer import LayerMixin
from ._runtime.tensors import split_over
from .freeing import consume


class Updatable(LayerMixin):
    def update(self, weight: torch.Tensor | ttnn.Tensor, bias: torch.Tensor | ttnn.Tensor | None = None) -> None:
        """Replaces the weights in every copy. Their addresses stay, and so do captured traces.

        Each is as the checkpoint would have it, without any unit offset, in torch or replicated on the mesh.
        """
        given = {"weight": weight} if bias is None else {"weight": weight, "bias": bias}
        self.update_weights({name: _on_host(tensor).flatten() for name, tensor in given.items()})


def _on_host(tensor: torch.Tensor | ttnn.Tensor) -> torch.Tensor:
    if isinstance(tensor, torch.Tensor):
        return tensor
    replica: torch.Tensor = ttnn.to_torch(ttnn.get_device_tensors(tensor)[0])
    return replica.as_subclass(torch.Tensor)


def group_mask(device: ttnn.MeshDevice, channels: int, groups: int, cores: int) -> ttnn.Tensor:
    """Picks each group's channels out of the tiles that hold them, where `cores` share out the channels."""
    return ttnn.to_device(ttnn.create_group_norm_input_mask(channels, groups, cores, ttnn.bfloat16), device)


def to_groups(
    device: ttnn.MeshDevice, real: int, padded: int, *, size: int, axes: Sequence[int], divisor: int
) -> ttnn.Tensor:
    """[channels, groups], with the channels split over `axes`."""
    return _upload_matrix(_membership(real, padded, size) / divisor, device, 0, axes)


def to_channels(
    device: ttnn.MeshDevice, real: int, padded: int, *, size: int, axes: Sequence[int], chips: int
) -> ttnn.Tensor:
    """[chips * groups, channels], with the channels split over `axes`."""
    return _upload_matrix(_membership(real, padded, size).T.repeat(chips, 1), device, 1, axes)


def identity(device: ttnn.MeshDevice, channels: int) -> ttnn.Tensor:
    return upload(torch.eye(channels), device, split=(None, None), dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)


def group_sums(
    x: ttnn.Tensor,
    to_groups: ttnn.Tensor,
    columns: ttnn.Tensor,
    *,
    divisor: int,
    compute_kernel_config: object,
    has_padding: bool = False,
) -> ttnn.Tensor:
    """This chip's sum of each group of an image over `divisor`, in float32. `columns` is 1 where a column is real."""
    _, _, width, channels = x.shape
    settings = {"compute_kernel_config": compute_kernel_config}
    sums = allocate(x.device(), (1, 1, width, channels), ttnn.float32, ttnn.TILE_LAYOUT)
    sums = ttnn.experimental.fast_reduce_nc(x, dims=[1], output=sums, **settings)
    if has_padding:
        sums = consume(ttnn.multiply, sums, columns)
    sums = consume(ttnn.sum, sums, dim=2, keepdim=True, scalar=1 / divisor, **settings)
    return consume(ttnn.matmul, sums, to_groups, dtype=ttnn.float32, **settings)


def centred_squares(x: ttnn.Tensor, mean: ttnn.Tensor, columns: ttnn.Tensor, *, in_l1: bool) -> ttnn.Tensor:
    """Each tile of `x` reads a tile of the mean. That is repeated, or all cores would wait for the same few."""
    memory_config = ttnn.L1_MEMORY_CONFIG if in_l1 else ttnn.DRAM_MEMORY_CONFIG
    repeated = ttnn.multiply(columns, mean, memory_config=memory_config)
    square = [ttnn.UnaryWithParam(ttnn.UnaryOpType.SQUARE)]
    squares = ttnn.subtract(x, repeated, activations=square, memory_config=memory_config)
    ttnn.deallocate(repeated)
    return squares


def scale_and_shift(
    x: ttnn.Tensor,
    mean: ttnn.Tensor,
    variance: ttnn.Tensor,
    identity: ttnn.Tensor,
    weight: ttnn.Tensor | float = 1.0,
    bias: ttnn.Tensor | float = 0.0,
    *,
    eps: float,
    as_rows: bool,
    **matmul_settings: object,
) -> ttnn.Tensor:
    """Normalises `x` in one pass, as a matmul by a diagonal. `as_rows`: its result is untilized from L1."""
    inverse = [ttnn.UnaryWithParam(ttnn.UnaryOpType.ADD_UNARY_SFPU, eps), ttnn.UnaryWithParam(ttnn.UnaryOpType.RSQRT)]
    scale = ttnn.multiply(variance, weight, input_tensor_a_activations=inverse, dtype=ttnn.bfloat16)
    # The shift is made from the rounded scale, so that a large mean cancels.
    negated = [ttnn.UnaryWithParam(ttnn.UnaryOpType.NEG)]
    shift = consume(ttnn.add, ttnn.multiply(mean, scale), bias, input_tensor_a_activations=negated)
    diagonal = ttnn.multiply(identity, scale)
    memory_config = ttnn.L1_MEMORY_CONFIG if as_rows else ttnn.DRAM_MEMORY_CONFIG
    y = ttnn.linear(x, diagonal, bias=shift, memory_config=memory_config, **matmul_settings)
    for tensor in (scale, shift, diagonal):
        ttnn.deallocate(tensor)
    return consume(ttnn.to_layout, y, ttnn.ROW_MAJOR_LAYOUT, memory_config=ttnn.DRAM_MEMORY_CONFIG) if as_rows else y


def scaling_config(
    *,
    grid: tuple[int, int],
    channels: int,
    per_core_M: int,
    block_rows: int,
    block_depth: int,
    activation: ttnn.UnaryWithParam | None,
) -> ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig:
    """For `scale_and_shift`: each core takes rows of tiles, and all share the diagonal."""
    columns = channels // ttnn.TILE_SIZE
    return ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(
        compute_with_storage_grid_size=grid,
        in0_block_w=block_depth,
        out_subblock_h=1,
        out_subblock_w=max(width for width in (1, 2, 3, 4) if columns % width == 0),
        out_block_h=block_rows,
        out_block_w=columns,
        per_core_M=per_core_M,
        per_core_N=columns,
        fuse_batch=True,
        fused_activation=activation,
        mcast_in0=False,
    )


def _membership(real: int, padded: int, size: int) -> torch.Tensor:
    """1 where a channel is in a group of `size`. Groups come in whole tiles, and padding is in none."""
    groups = -(-real // size // ttnn.TILE_SIZE) * ttnn.TILE_SIZE
    channels = torch.arange(padded)[:, None]
    return ((channels // size == torch.arange(groups)) & (channels < real)).float()


def _upload_matrix(matrix: torch.Tensor, device: ttnn.MeshDevice, dim: int, axes: Sequence[int]) -> ttnn.Tensor:
    return upload(matrix, device, split=split_over(dim, axes), dtype=ttnn.float32, layout=ttnn.TILE_LAYOUT)
