"""Moves tensors between torch, where they are whole, and the mesh, where they are padded and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Literal

import torch
import ttnn

from . import labels, token_shapes
from .errors import Unplanned
from .shared_axes import chip_number, stacked_shards
from .state import fold, pad_to

Shape = tuple[int, ...]


def width_sharded(*, grid: tuple[int, int], shard: tuple[int, int]) -> ttnn.MemoryConfig:
    """L1 of a rectangle of (columns, rows) cores, each with one shard of (height, width)."""
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(grid[0] - 1, grid[1] - 1))])
    spec = ttnn.ShardSpec(cores, shard, ttnn.ShardOrientation.ROW_MAJOR)
    return ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, ttnn.BufferType.L1, spec)


def split_over(dim: int, axes: Sequence[int]) -> list[int | None]:
    """The `split` of a tensor whose `dim` the mesh's `axes` split."""
    return [dim if axis in axes else None for axis in (0, 1)]


def upload(
    tensor: torch.Tensor,
    device: ttnn.MeshDevice,
    *,
    split: Sequence[int | None],
    dtype: ttnn.DataType,
    layout: ttnn.Layout,
    memory_config: ttnn.MemoryConfig | None = ttnn.DRAM_MEMORY_CONFIG,
    tile_padding: float = 0,
    mesh_view: Shape | None = None,
) -> ttnn.Tensor:
    """`split` gives the dim that each mesh axis splits. With no `memory_config`, the result stays on the host."""
    if mesh_view:
        splits = [split[axis] is not None or split[axis + 2] is not None for axis in (0, 1)]
        view = [chips if splits[axis % 2] else 1 for axis, chips in enumerate(mesh_view)]
        tensor = stacked_shards(tensor, split, view)
        split = [0 if view[axis] * view[axis + 2] > 1 else None for axis in (0, 1)]
    if tensor.is_meta and memory_config is not None:
        shape = [size // _chips(device.shape, split, dim) for dim, size in enumerate(tensor.shape)]
        return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, device, memory_config)
    if tensor.is_meta:
        tensor = torch.zeros(tensor.shape, dtype=torch.bfloat16)
    first, second = split
    if first is not None and first == second:
        other = int(first == 0)
        tensor, first = fold(tensor, dim=first, into=other, parts=device.shape[0]), other
    placements = [ttnn.PlacementReplicate() if dim is None else ttnn.PlacementShard(dim) for dim in (first, second)]
    mapper = ttnn.create_mesh_mapper(device, ttnn.MeshMapperConfig(placements, device.shape))
    # Converting on the host keeps the device free of programs and temporaries that no plan counts.
    tensor = tensor.detach().cpu().contiguous()
    host = ttnn.from_torch(tensor, dtype=dtype, layout=layout, mesh_mapper=mapper, pad_value=tile_padding)
    return host if memory_config is None else ttnn.to_device(host, device, memory_config=memory_config)


@dataclass(frozen=True)
class Spread:
    """How a tensor is placed on the mesh. Padding is at the end of each dim, and axis 0 makes the coarser cut."""

    shape: Shape  # whole, as in torch
    local: Shape  # on each chip, where [B, S, D] is [B, 1, S, D]
    split: tuple[int | Literal["sum"] | None, ...] = (None, None)  # the dim of `local` that each axis splits
    dtype: ttnn.DataType = ttnn.bfloat16
    layout: ttnn.Layout = ttnn.TILE_LAYOUT
    memory_config: ttnn.MemoryConfig = ttnn.DRAM_MEMORY_CONFIG
    has_batch: bool = True  # two dims are [B, 1, 1, D] on a chip, or without a batch [1, 1, S, D]
    limit: int | None = None  # of ids and masks, which are whole numbers from 0 to below this
    mesh_view: Shape | None = None  # where two roles share an axis, the four that `split` is of: see shared_axes.py

    def __str__(self) -> str:
        share = describe(self.local, self.dtype, self.layout, self.memory_config)
        return f"{list(self.shape)} {labels.describe_split(self.split)}, which on each chip is {share}"

    @property
    def label(self) -> labels.Label:
        return labels.Label(self._device_shape, self.local, self.split)

    @property
    def is_tokens(self) -> bool:
        return len(self.shape) == 3

    def view(self, tensor: ttnn.Tensor) -> ttnn.Tensor:
        """Tokens in one of tt_dit's shapes become [B, 1, S, D], without a copy. Any other tensor is left as it is."""
        return token_shapes.as_planned(tensor) if self.is_tokens else tensor

    def mark(self, tensor: ttnn.Tensor) -> ttnn.Tensor:
        """Says that `tensor` is this whole tensor, split in this way, so that no layer takes it for another."""
        if tuple(self.view(tensor).shape) != self.local:
            raise Unplanned(f"a tensor of {list(tensor.shape)} on each chip cannot be marked as {self}.")
        labels.attach(tensor, self.label)
        return tensor

    def agrees_with(self, tensor: ttnn.Tensor) -> bool:
        """False if `tensor` is known to be of another whole shape, split or padding."""
        return labels.of(self.view(tensor)) in (None, self.label)

    def holds(self, tensor: ttnn.Tensor) -> bool:
        """Whether a device tensor has this form on each chip."""
        if (tuple(tensor.shape), tensor.dtype, tensor.layout) != (self.local, self.dtype, self.layout):
            return False
        return _shards(tensor.memory_config()) == _shards(self.memory_config)

    def upload(self, whole: torch.Tensor, device: ttnn.MeshDevice, filler: float = 0) -> ttnn.Tensor:
        if self.limit:
            whole = self._whole_numbers(whole, self.limit)
        if "sum" in self.split:
            whole = whole / _chips(self.mesh_view or device.shape, self.split, "sum")
        split = [dim if isinstance(dim, int) else None for dim in self.split]
        padded = [size * _chips(self.mesh_view or device.shape, split, dim) for dim, size in enumerate(self.local)]
        tensor = pad_to(whole.reshape(self._device_shape), padded, filler)
        form = {"dtype": self.dtype, "layout": self.layout, "memory_config": self.memory_config}
        return self.mark(upload(tensor, device, split=split, tile_padding=filler, mesh_view=self.mesh_view, **form))

    def allocate(self, device: ttnn.MeshDevice) -> ttnn.Tensor:
        """A tensor of this form, whose values are whatever its memory held. Ids are zero, which any table has."""
        if self.limit:
            return self.upload(torch.zeros(self.shape), device)
        shape = ttnn.Shape(self.local)
        return self.mark(ttnn.allocate_tensor_on_device(shape, self.dtype, self.layout, device, self.memory_config))

    def download(self, tensor: ttnn.Tensor, mesh_shape: Sequence[int], replica: Sequence[int] = ()) -> torch.Tensor:
        """Along an axis that splits nothing, only the chip at `replica` is read."""
        shares = ttnn.get_device_tensors(self.view(tensor))
        view = self.mesh_view or tuple(mesh_shape)
        read = [
            [replica[axis] if replica else 0] if dim is None else range(view[axis])
            for axis, dim in enumerate(self.split)
        ]
        parts: list[torch.Tensor] = [ttnn.to_torch(shares[chip_number(view, at)]) for at in product(*read)]
        for dim, chips in zip(reversed(self.split), map(len, reversed(read)), strict=True):
            if dim is not None:
                groups = (parts[first : first + chips] for first in range(0, len(parts), chips))
                parts = [torch.stack(group).sum(0) if dim == "sum" else torch.cat(group, dim) for group in groups]
        (padded,) = parts
        return padded[tuple(map(slice, self._device_shape))].reshape(self.shape).as_subclass(torch.Tensor)

    def _whole_numbers(self, tensor: torch.Tensor, limit: int) -> torch.Tensor:
        """The kernels check nothing, and would read an id's row from whatever lies beyond the table."""
        values = torch.zeros(self.shape) if tensor.is_meta else tensor.detach().cpu().double()
        is_ids = self.dtype == ttnn.uint32
        if len(wrong := values[(values < 0) | (values >= limit) | (values != values.round())]):
            if is_ids:
                advice = "Check that the tokenizer is the model's."
                raise Unplanned(f"ids are whole numbers from 0 to {limit - 1}, and one is {wrong[0]:.10g}. {advice}")
            raise Unplanned(f"a mask is 1 for each token to attend to and else 0, and this has {wrong[0]:g}.")
        return values.int() if is_ids else values.float()

    @property
    def _device_shape(self) -> Shape:
        batch = int(self.has_batch and len(self.shape) > 1)
        return (*self.shape[:batch], *[1] * (len(self.local) - len(self.shape)), *self.shape[batch:])


def describe(shape: Sequence[int], dtype: ttnn.DataType, layout: ttnn.Layout, memory_config: ttnn.MemoryConfig) -> str:
    return f"{list(shape)} {dtype.name.lower()} in {layout.name.lower()} layout{_shards(memory_config)}"


def _shards(memory_config: ttnn.MemoryConfig) -> str:
    """A program config holds for one cut over the cores only."""
    if (spec := memory_config.shard_spec) is None:
        return " sharded over cores" if memory_config.is_sharded() else ""
    grid = spec.grid.bounding_box().grid_size()
    return f" in shards of {list(spec.shape)} over {grid.x}x{grid.y} cores"


def _chips(mesh_shape: Sequence[int], split: Sequence[int | str | None], dim: int | str) -> int:
    return prod(mesh_shape[axis] for axis, split_dim in enumerate(split) if split_dim == dim)
