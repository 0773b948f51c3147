"""Uploads, downloads, allocation, and the rest of what the host asks of a device."""

import math
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.errors import MockError, UnknownValues
from shardwright.mock.host import build_host, read_host
from shardwright.mock.rounding import INTEGERS
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards
from shardwright.mock.store import Traits, on_device


def _require_every_chip(call: Call, shards: int, device: Any) -> None:
    if shards != device.get_num_devices():
        raise MockError(
            f"{call.op} would fill {shards} of {device.get_num_devices()} chips, and ops on such a tensor crash "
            "ttnn's mock. Pad the dim that is split, so that every chip gets a shard"
        )


def _uploaded_traits(tensor: Tensor, pad_value: float | None = None) -> Traits:
    """A mapper's topology is true. That of an op's result may be stale."""
    topology, rank = tensor.tensor_topology(), max(len(tensor.shape), 1)
    splits = zip(topology.distribution_shape(), topology.placements(), strict=False)
    cuts = [(how.dim % rank, chips) for chips, how in splits if isinstance(how, ttnn.PlacementShard)]
    # One dim is split over both axes by folding it into another: the last into the first, or the first into the second.
    may_be_folded = [dim for dim, _ in cuts] in ([0, rank - 1], [1, 0])
    row_chips = 1 if may_be_folded else math.prod(chips for dim, chips in cuts if dim == rank - 1)
    return Traits(padding=pad_value or 0.0, row_chips=row_chips)


def _tile_padding(call: Call, host: Tensor) -> float:
    """What fills up the last tile of a host tensor's first row."""
    if not call.session.values or not len(host.shape) or host.shape[-1] == host.padded_shape[-1]:
        return 0.0
    return float(ttnn.get_device_tensors(host)[0].to_torch_with_padded_shape().flatten()[host.padded_shape[-1] - 1])


def _upload(call: Call, source: Tensor, destination: Tensor) -> Tensor:
    shards = call.values(source)
    if shards is not None and len(shards) > 1:
        _require_every_chip(call, len(shards), destination.device())
    return call.store(destination, shards, _uploaded_traits(source, _tile_padding(call, source)), rounded=True)


@rule("from_torch", ignore="spec preserve_nan_values enable_bfloat_opt", transfer=True)
def from_torch(call: Call, source: Any, /, device: Any, mesh_mapper: Any, pad_value: float | None) -> Tensor:
    session = call.session
    if source is None:
        return None
    if device is not None:
        call.host_work("upload")
    shards = None
    if session.values and (device is not None or not session.rounding):
        # ttnn may convert on the device, so the host does it again, without loss.
        whole = torch.as_tensor(source).detach()
        whole = whole.float() if whole.is_floating_point() else whole.int()
        shards = read_host(ttnn.from_torch(whole, mesh_mapper=mesh_mapper))
        if device is not None and mesh_mapper is not None:
            _require_every_chip(call, len(shards), device)
    return call.store(call.run(), shards, _uploaded_traits(call.run(), pad_value))


@rule("to_device", "Tensor.to", transfer=True)
def to_device(call: Call, tensor: Tensor, target: Any, /) -> Tensor:
    if on_device(tensor):
        return call.move(lambda x: x, tensor, traits=call.traits(tensor))
    if isinstance(target, ttnn.Layout):
        return call.store(call.run(), call.session.on_host.find(tensor))
    call.host_work("upload")
    return _upload(call, tensor, call.run())


@rule("copy_host_to_device_tensor", transfer=True)
def copy_host_to_device_tensor(call: Call, source: Tensor, destination: Tensor, /) -> None:
    call.host_work("upload")
    call.run()
    _upload(call, source, destination)


@rule("_ttnn.tensor.load_tensor_flatbuffer", transfer=True)
def load_tensor(call: Call, file_name: str, device: Any, /) -> Tensor:
    if device is None:
        return call.run()
    call.host_work("upload")
    return _upload(call, call.real(file_name, None), call.run())


@rule("distribute_tensor", transfer=True)
def distribute_tensor(call: Call, tensor: Tensor, mapper: Any, device: Any, /) -> Tensor:
    if device is not None:
        call.host_work("upload")
    shards = read_host(call.real(_on_host(call, tensor, exact=True), mapper)) if call.session.values else None
    return call.store(call.run(), shards, _uploaded_traits(call.run()))


@rule("from_host_shards", transfer=True)
def from_host_shards(call: Call, parts: list[Tensor], /, mesh_shape: Any) -> Tensor:
    tensor = call.run()
    if not any(call.session.on_host.find(part) for part in parts):
        return tensor
    return call.store(tensor, tuple(_known_values(call, part)[0] for part in parts))


def _known_values(call: Call, tensor: Tensor) -> Shards:
    shards = call.values(tensor)
    if shards is None:
        cause = "it comes from one that was only allocated, prepared for a conv, or made by ttnn.Tensor(device=...)"
        raise UnknownValues(
            f"{call.op} reads a tensor of shape {list(tensor.shape)} whose values are unknown: "
            f"{cause if call.session.values else 'the mock was opened with values=False'}"
        )
    if not on_device(tensor):
        return shards
    columns = tensor.device().shape[1]  # a tensor from get_device_tensors shares the buffer of all chips
    return tuple(shards[place[0] * columns + place[1]] for place in tensor.device_coords())


def _on_host(call: Call, tensor: Tensor, exact: bool = False) -> Tensor:
    """A host tensor with the values of `tensor`. With `exact`, values that were not rounded stay so."""
    exact = exact and not call.session.rounding and tensor.dtype not in INTEGERS
    if on_device(tensor):
        return build_host(_known_values(call, tensor), tensor, tensor.device().shape, exact)
    shards = call.session.on_host.find(tensor)
    if not exact or shards is None:
        return tensor
    mesh = call.session.device
    shape = mesh.shape if len(shards) == mesh.get_num_devices() else tensor.host_buffer().shape()
    return build_host(shards, tensor, shape, exact)


@rule("from_device", "Tensor.cpu", transfer=True)
def from_device(call: Call, tensor: Tensor, /) -> Tensor:
    if not on_device(tensor):
        return call.store(call.run(), call.session.on_host.find(tensor))
    call.host_work("synchronization")
    # The real read is left out. It gives only zeros, and ttnn's mock hangs at the 8,192nd of an open mesh.
    host = _on_host(call, tensor)
    return host if call.session.rounding else call.store(host, _known_values(call, tensor))


@rule("Tensor.to_torch", "Tensor.to_numpy", "Tensor.to_list", "Tensor.item", transfer=True)
def read(call: Call, tensor: Tensor, /, mesh_composer: Any = None) -> Any:
    if on_device(tensor):
        call.host_work("synchronization")
    host = _on_host(call, tensor, exact=True)
    return call.real(host) if mesh_composer is None else call.real(host, mesh_composer)


@rule("Tensor.to_torch_with_padded_shape", transfer=True)
def read_with_padding(call: Call, tensor: Tensor, /) -> Any:
    return call.real(_on_host(call, tensor))


@rule("Tensor.extract_shard", ignore="core core_id", transfer=True)
def extract_shard(call: Call, tensor: Tensor, /) -> Tensor:
    raise call.unwrapped("one core's shard")


@rule("aggregate_tensor", transfer=True)
def aggregate_tensor(call: Call, tensor: Tensor, composer: Any, /) -> Tensor:
    whole = call.real(_on_host(call, tensor), composer)
    if call.session.rounding:
        return whole
    return call.store(whole, read_host(call.real(_on_host(call, tensor, exact=True), composer)))


@rule("get_device_tensors", transfer=True)
def get_device_tensors(call: Call, tensor: Tensor, /) -> Any:
    for part, shard in zip(call.run(), call.session.on_host.find(tensor) or (), strict=False):
        call.store(part, (shard,))
    return call.run()


@rule("_ttnn.tensor.dump_tensor_flatbuffer", transfer=True)
def dump_tensor(call: Call, file_name: str, tensor: Tensor, mode: Any, /) -> None:
    call.real(file_name, _on_host(call, tensor), mode)


def _generated(call: Call, make: Any, padding: float = 0.0) -> Tensor:
    """ttnn fills these on the host, and uploads them."""
    tensor = call.run()
    if on_device(tensor):
        call.host_work("upload")
    return call.store(tensor, (make(tuple(tensor.shape)),) if call.session.values else None, Traits(padding))


@rule("zeros", "ones", "full", transfer=True)
def full(call: Call, shape: Any, /, fill_value: float | None = None) -> Tensor:
    value = float(call.op == "ttnn.ones") if fill_value is None else fill_value
    return _generated(call, lambda shape: torch.full(shape, value), padding=value)


@rule("zeros_like", "ones_like", "full_like", "fill")
def full_like(call: Call, tensor: Tensor, /, fill_value: float | None = None) -> Tensor:
    value = float(call.op == "ttnn.ones_like") if fill_value is None else fill_value
    if not on_device(tensor) or tensor.layout != ttnn.TILE_LAYOUT:
        return full(call, tensor.shape, value)
    shards = (torch.full(tuple(tensor.shape), value),) if call.session.values else None
    return call.store(call.run(), shards, Traits(value))


@rule("arange", transfer=True)
def arange(call: Call, /, end: int, start: int = 0, step: int = 1) -> Tensor:
    return _generated(call, lambda _: torch.arange(start, end, step))


@rule("allocate_tensor_on_device", "empty", "empty_like", transfer=True)
def allocate(call: Call, description: Any, /) -> Tensor:
    return call.store(call.run(), None)


@rule("deallocate", "Tensor.deallocate", ignore="force", transfer=True)
def deallocate(call: Call, tensor: Tensor, /) -> None:
    call.run()


@rule("create_global_semaphore", ignore="initial_value buffer_type", transfer=True)
def create_global_semaphore(call: Call, device: Any, cores: Any, /) -> Any:
    call.host_work("creation")
    call.session.fabric.add_semaphore(device, call.run(), cores)
    return call.run()


@rule("reset_global_semaphore_value", transfer=True)
def reset_global_semaphore_value(call: Call, semaphore: Any, value: int, /) -> None:
    call.host_work("upload")
    call.run()


@rule("synchronize_device", ignore="sub_device_ids", transfer=True)
def synchronize_device(call: Call, device: Any, /) -> None:
    call.host_work("synchronization")
    call.run()
    call.session.fabric.synchronize()


@rule("begin_trace_capture", transfer=True)
def begin_trace_capture(call: Call, device: Any, /) -> None:
    raise MockError("trace capture crashes ttnn's mock: check the same calls inside shardwright.testing.warm() instead")
