"""What generated norms need beside the runtime."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import ttnn

from ._runtime import Layer, upload

# A mixin must not bring a `Layer` of its own.
if TYPE_CHECKING:
    _Layer = Layer
else:
    _Layer = object


class Updatable(_Layer):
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


def _membership(real: int, padded: int, size: int) -> torch.Tensor:
    """1 where a channel is in a group of `size`. Groups come in whole tiles, and padding is in none."""
    groups = -(-real // size // ttnn.TILE_SIZE) * ttnn.TILE_SIZE
    channels = torch.arange(padded)[:, None]
    return ((channels // size == torch.arange(groups)) & (channels < real)).float()


def _upload_matrix(matrix: torch.Tensor, device: ttnn.MeshDevice, dim: int, axes: Sequence[int]) -> ttnn.Tensor:
    split = [dim if axis in axes else None for axis in (0, 1)]
    return upload(matrix, device, split=split, dtype=ttnn.float32, layout=ttnn.TILE_LAYOUT)
