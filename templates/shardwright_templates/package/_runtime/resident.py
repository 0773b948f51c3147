"""Device tensors that are made on first use, so that a warm `forward` uploads and creates nothing."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
import ttnn

from .members import is_parameter
from .tensors import Shape, upload


class Resident:
    """Calling it gives what `make` returned. Arguments of the first call go before those given here."""

    def __init__(self, make: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], copies: int) -> None:
        self._make, self._args, self._kwargs, self._copies = make, args, kwargs, copies
        self.parameters = list(filter(is_parameter, args))
        self.is_state = make is zero_state
        self._made_from: list[ttnn.Tensor] = []
        self._made: list[Any] = []
        self._like_first: list[Callable[[], ttnn.Tensor]] = []
        self._turn = 0
        self._borrowed: ttnn.Tensor | None = None

    def __call__(self, *first: Any) -> Any:
        if self._borrowed is not None:
            return self._borrowed
        sources = [parameter.data for parameter in self.parameters]
        if not self._made or any(new is not old for new, old in zip(sources, self._made_from, strict=True)):
            self.release()
            self._made = [self._make(*first, *self._args, **self._kwargs) for _ in range(self._copies)]
            self._made_from, self._like_first = sources, [_allocator_like(tensor) for tensor in first]
            if self._copies > 1:  # other chips write to these, so every chip must have them first
                ttnn.synchronize_device(_tensors(self._made)[0].device())
        self._turn = (self._turn + 1) % self._copies
        return self._made[self._turn]

    def borrow(self, tensor: ttnn.Tensor) -> None:
        """Gives its caller's `tensor` from now on, and never frees that."""
        self.release()
        self._borrowed = tensor

    def refresh(self) -> None:
        """Makes the tensors anew from the parameters, and copies them to where the old ones lie."""
        for old in self._made:
            first = [allocate_one() for allocate_one in self._like_first]
            new = _tensors(self._make(*first, *self._args, **self._kwargs))
            for source, target in zip(new, _tensors(old), strict=True):
                ttnn.copy(source, target)
            for tensor in (*first, *new):
                ttnn.deallocate(tensor)
            self._made_from = [parameter.data for parameter in self.parameters]

    def release(self) -> None:
        for tensor in _tensors(self._made):
            ttnn.deallocate(tensor)
        self._made, self._made_from = [], []


_shared: WeakValueDictionary[Hashable, Resident] = WeakValueDictionary()


class Residents(list[Resident]):
    def __init__(self) -> None:
        super().__init__()
        self._shared: set[Resident] = set()

    def shared(self, use: str, make: Callable[..., Any], device: ttnn.MeshDevice, *args: Any, copies: int) -> Any:
        """One resident for all layers on `device` that ask alike. It is freed when the last of them lets go."""
        new = Resident(make, (device, *args), {}, copies)
        self._shared.add(resident := _shared.setdefault((use, device.id(), *args), new))
        return resident()

    def release(self) -> None:
        self._shared.clear()
        for resident in self:
            resident.release()

    def release_derived(self) -> None:
        """Those made from weights, which new weights outdate."""
        for resident in self:
            if resident.parameters:
                resident.release()

    def refresh_derived(self) -> None:
        for resident in self:
            if resident.parameters:
                resident.refresh()

    def has_state(self) -> bool:
        """False if some state has not been made yet, or went with the weights."""
        return all(resident._made for resident in self if resident.is_state)

    def reset_state(self) -> None:
        for resident in self:
            if resident.is_state:
                resident.refresh()


def _allocator_like(tensor: ttnn.Tensor) -> Callable[[], ttnn.Tensor]:
    form = (tensor.shape, tensor.dtype, tensor.layout, tensor.device(), tensor.memory_config())
    return partial(ttnn.allocate_tensor_on_device, *form)


def _tensors(made: Any) -> list[ttnn.Tensor]:
    if isinstance(made, dict | list | tuple):
        return [tensor for part in (made.values() if isinstance(made, dict) else made) for tensor in _tensors(part)]
    return [made] if isinstance(made, ttnn.Tensor) else []


def real_mask(
    device: ttnn.MeshDevice,
    *,
    dim: int,
    real: int,
    padded: int,
    axes: Sequence[int],
    dtype: ttnn.DataType,
    layout: ttnn.Layout = ttnn.TILE_LAYOUT,
    rank: int = 4,
    mesh_view: Shape | None = None,
) -> ttnn.Tensor:
    """1 for the first `real` entries of `dim` and 0 for its padding, split over `axes`."""
    mask = (torch.arange(padded) < real).float().reshape([-1 if index == dim else 1 for index in range(rank)])
    split = [dim if axis in axes else None for axis in range(len(mesh_view or (0, 1)))]
    return upload(mask, device, split=split, dtype=dtype, layout=layout, mesh_view=mesh_view)


def zero_state(device: ttnn.MeshDevice, shape: Shape, *, dtype: ttnn.DataType, layout: ttnn.Layout) -> ttnn.Tensor:
    """`shape` is that on each chip."""
    return upload(torch.zeros(shape, dtype=torch.bfloat16), device, split=(None, None), dtype=dtype, layout=layout)


def progress_counters(device: ttnn.MeshDevice) -> ttnn.Tensor:
    """In each core's L1, a counter for every core."""
    grid = device.compute_with_storage_grid_size()
    count = grid.x * grid.y
    shards = ttnn.ShardSpec(ttnn.num_cores_to_corerangeset(count, grid), (1, count), ttnn.ShardOrientation.ROW_MAJOR)
    memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shards)
    zeros = torch.zeros(count, count, dtype=torch.int32)
    return upload(
        zeros, device, split=(None, None), dtype=ttnn.uint32, layout=ttnn.ROW_MAJOR_LAYOUT, memory_config=memory
    )


def reciprocals(device: ttnn.MeshDevice, *, count: int) -> ttnn.Tensor:
    """1, 1/2, 1/3 and so on, which a running mean multiplies by. Without them its kernel divides in software."""
    values = torch.arange(1, count + 1, dtype=torch.float32).reciprocal().reshape(1, 1, 1, count)
    return upload(values, device, split=(None, None), dtype=ttnn.float32, layout=ttnn.ROW_MAJOR_LAYOUT)


def repeated(weight: Any, times: int) -> ttnn.Tensor:
    """The parameter of one head, for a norm that takes several heads side by side."""
    return ttnn.repeat(weight.data, [1, times])


def allocate(
    device: ttnn.MeshDevice, shape: Shape | list[Shape], dtype: ttnn.DataType, layout: ttnn.Layout
) -> ttnn.Tensor | list[ttnn.Tensor]:
    """An unfilled buffer on every chip, or a list of them."""
    if isinstance(shape, list):
        return [allocate(device, one, dtype, layout) for one in shape]
    return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, device, ttnn.DRAM_MEMORY_CONFIG)
