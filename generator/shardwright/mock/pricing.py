"""Reads a call that ttnn got as the estimate needs it."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial, reduce
from typing import Any, cast

import ttnn

from shardwright.mock.call import Call, tensors_in
from shardwright.mock.signatures import bind
from shardwright.mock.store import is_live, on_device
from shardwright.target.costs.calls import OpCall, Tensor
from shardwright.target.hardware import BLACKHOLE, TILE_BYTES, WORMHOLE, Chip, DType

END_OF_CALL = "shardwright.end_of_call"  # a node of ttnn's graph
_ARCHITECTURES = {arch.name: arch for arch in (WORMHOLE, BLACKHOLE)}
_DESTINATIONS = ("output", "buffer", "optional_tensor")  # in the keywords of tensors that an op only writes


def read_operands(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, Tensor]:
    """Before the op runs, since it may free them."""
    read = {key: value for key, value in kwargs.items() if not any(word in key for word in _DESTINATIONS)}
    operands: list[tuple[int | str, Any]] = [*enumerate(tensors_in(args))]
    for key, value in read.items():
        operands += ((f"{key}.{index}" if index else key, its) for index, its in enumerate(tensors_in(value)))
    return {key: _held(tensor) for key, tensor in operands if on_device(tensor) and is_live(tensor)}


def describe(
    call: Call,
    binding: Callable[..., Any],
    arguments: tuple[Sequence[Any], Mapping[str, Any]],
    operands: Mapping[int | str, Tensor],
    result: Any,
) -> OpCall:
    """Its programs are counted later, from ttnn's graph."""
    device, event = call.session.device, call.event
    grid = device.compute_with_storage_grid_size()
    chip = Chip(_ARCHITECTURES[device.arch().name.lower()], grid.x, grid.y)
    results = tuple(_held(tensor) for tensor in tensors_in(result) if on_device(tensor) and is_live(tensor))
    bound = bind(binding, *arguments)
    setting = partial(_setting, bound.values if bound else arguments[1])
    received = max(event.received.values()) if event.received else 0
    return OpCall(chip, event.op, operands, results, setting, 0, event.path, received)


def _held(tensor: Any) -> Tensor:
    memory, name = tensor.memory_config(), tensor.dtype.name.lower()
    shards = memory.shard_spec.num_cores() if memory.shard_spec else 0
    in_dram = memory.buffer_type == ttnn.BufferType.DRAM
    dtype = cast(DType, name if name in TILE_BYTES else "uint16")
    return Tensor(
        tuple(tensor.shape), dtype, "tile" if tensor.layout == ttnn.TILE_LAYOUT else "row_major", in_dram, shards
    )


def _setting(arguments: Mapping[str, Any], path: str) -> Any:
    name, *attributes = path.split(".")
    value = reduce(lambda owner, attribute: getattr(owner, attribute, None), attributes, arguments.get(name))
    if isinstance(value, ttnn.CoreCoord | ttnn.CoreGrid):
        return value.x, value.y
    if isinstance(value, Enum):
        return value.name
    return tuple(value) if isinstance(value, list) else value
