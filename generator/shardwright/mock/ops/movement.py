"""Ops that rearrange values, or change only how they are stored."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.rounding import MANTISSA_BITS, as_stored
from shardwright.mock.rules import rule
from shardwright.mock.shards import corner, embed
from shardwright.mock.store import Traits
from shardwright.target.hardware import TILE


def _same(x: torch.Tensor) -> torch.Tensor:
    return x


def _row_traits(call: Call, tensor: Tensor) -> Traits:
    """The traits of a result whose rows are those of `tensor`, if they are as long."""
    return call.traits(tensor) if tuple(call.run().shape)[-1:] == tuple(tensor.shape)[-1:] else Traits()


@rule("clone", "move", "reallocate", "reshard", "to_dtype", "to_memory_config", ignore="output_memory_config")
@rule("interleaved_to_sharded", ignore="grid shard_shape shard_scheme shard_orientation sharded_memory_config")
@rule("sharded_to_interleaved", ignore="is_l1_aligned")
def keep(call: Call, tensor: Tensor, /) -> Tensor:
    return call.move(_same, tensor, traits=call.traits(tensor))


@rule("typecast", "experimental.typecast", ignore="input_dtype")
def typecast(call: Call, tensor: Tensor, /) -> Tensor:
    """Tiles are cast whole, so in a block float their padding shares an exponent with the last real columns."""
    dtype, traits = call.run().dtype, call.traits(tensor)
    if dtype not in MANTISSA_BITS or not traits.padding:
        return call.move(_same, tensor, traits=traits)

    def cast(x: torch.Tensor) -> torch.Tensor:
        tiles = embed(x, (*x.shape[:-1], tensor.padded_shape[-1]), traits.padding)
        return as_stored(tiles, dtype, call.session.rounding)[corner(x.shape)]

    return call.move(cast, tensor, traits=traits)


@rule("copy", "assign")
def copy(call: Call, source: Tensor, /, input_b: Tensor = None) -> Tensor:
    result = call.run()
    call.store(result if input_b is None else input_b, call.values(source), call.traits(source))
    return result


@rule("to_layout", "tilize", "untilize", "tilize_with_zero_padding", ignore="use_low_perf use_pack_untilize")
@rule("tilize_with_val_padding", ignore="output_tensor_shape")
def to_layout(call: Call, tensor: Tensor, /, pad_value: float = 0.0) -> Tensor:
    traits, shape = call.traits(tensor), tuple(call.run().shape)
    if call.run().layout != tensor.layout:
        traits = replace(traits, padding=pad_value)
    return call.move(lambda x: embed(x, shape, pad_value), tensor, traits=traits)


@rule("untilize_with_unpadding", ignore="output_tensor_end")
def untilize_with_unpadding(call: Call, tensor: Tensor, /) -> Tensor:
    shape, padding = tuple(call.run().shape), call.traits(tensor).padding
    return call.move(lambda x: embed(x, tuple(tensor.padded_shape), padding)[corner(shape)], tensor)


@rule("Tensor.unpad")
def unpad(call: Call, tensor: Tensor, start: Sequence[int], end: Sequence[int], /) -> Tensor:
    """Indexing a host tensor comes down to this."""
    return call.move(lambda x: x[tuple(map(slice, start, end))], tensor)


@rule("fill_implicit_tile_padding")
def fill_implicit_tile_padding(call: Call, tensor: Tensor, value: float, /) -> Tensor:
    return call.move(_same, tensor, traits=replace(call.traits(tensor), padding=value))


@rule("reshape", ignore="shape logical_shape padded_shape reshape_tile_mode skip_padding_fill")
@rule("view", "experimental.view", "Tensor.reshape", ignore="shape arg arg0 arg1 arg2 arg3")
@rule("squeeze", "unsqueeze", "unsqueeze_to_4D", ignore="dim")
def reshape(call: Call, tensor: Tensor, /, pad_value: float | None = None) -> Tensor:
    result = call.run()
    if math.prod(result.shape) != math.prod(tensor.shape):  # a view that hides or shows tile padding
        shared = call.shared_entry(result) if call.device_operands else None
        if shared is None:
            raise call.unwrapped("a shape of another volume")
        return call.store(result, shared.seen_as(result), _cut_traits(call, tensor), rounded=True)
    traits = _row_traits(call, tensor)
    return call.move(_same, tensor, traits=replace(traits, padding=pad_value) if pad_value else traits)


def _cut_traits(call: Call, tensor: Tensor, start: int = 0) -> Traits:
    """A cut that starts on a tile copies whole tiles, so the columns past its end stay behind as padding."""
    result = call.run()
    if tensor.layout == ttnn.TILE_LAYOUT and start % TILE == 0 and start + result.shape[-1] < tensor.shape[-1]:
        return Traits(padding=math.nan)
    return _row_traits(call, tensor)


@rule("slice", ignore="slice_dim num_devices")
def slice_(
    call: Call,
    tensor: Tensor,
    starts: Any,
    ends: Any,
    steps: Sequence[int] | None,
    /,
    pad_value: float | None,
) -> Tensor:
    def cut(x: torch.Tensor, first: Any, last: Any) -> torch.Tensor:
        bounds = zip(first, last, steps or [1] * x.ndim, strict=True)
        return x[tuple(slice(int(start), int(end), step) for start, end, step in bounds)]

    if isinstance(starts, ttnn.Tensor):
        return call.compute(cut, tensor, starts, ends)
    traits = _cut_traits(call, tensor, list(starts)[-1] % tensor.shape[-1])
    if pad_value is not None:
        traits = replace(traits, padding=pad_value)
    return call.move(lambda x: cut(x, starts, ends), tensor, traits=traits)


@rule("experimental.slice_write")
def slice_write(
    call: Call, tensor: Tensor, target: Tensor, starts: Sequence[int], ends: Sequence[int], steps: Sequence[int], /
) -> Tensor:
    """What has not been written yet is NaN, so that it cannot pass for a value."""

    def write(x: torch.Tensor, old: torch.Tensor | None) -> torch.Tensor:
        new = x.new_full(tuple(target.shape), math.nan) if old is None else old.clone()
        new[tuple(map(slice, starts, ends, steps))] = x
        return new

    shards, result = call.evaluate(write, tensor, call.values(target)), call.run()
    call.store(target, shards, rounded=True)
    return result


@rule("pad", ignore="output_padded_shape")
def pad(
    call: Call,
    tensor: Tensor,
    /,
    value: float,
    padding: Sequence[Sequence[int]] = (),
    input_tensor_start: Sequence[int] = (),
) -> Tensor:
    shape = tuple(call.run().shape)
    start = [before for before, _ in padding] or list(input_tensor_start)
    start = [0] * (len(shape) - len(start)) + start  # fewer pairs than dims pad the last dims
    traits = call.traits(tensor) if shape[-1] == tensor.shape[-1] else Traits(padding=value)
    return call.compute(lambda x: embed(x, shape, value, start), tensor, traits=traits)


@rule("concat")
def concat(call: Call, tensors: Sequence[Tensor], dim: int, /) -> Tensor:
    return call.move(lambda *parts: torch.cat(parts, dim), *tensors, traits=_row_traits(call, tensors[0]))


@rule("stack")
def stack(call: Call, tensors: Sequence[Tensor], dim: int, /) -> Tensor:
    return call.move(lambda *parts: torch.stack(parts, dim), *tensors)


@rule("split", "chunk")
def split(call: Call, tensor: Tensor, size: Any, dim: int, /) -> Any:
    sizes = [part.shape[dim] for part in call.run()]
    return call.compute(lambda x: x.split(sizes, dim), tensor)


@rule("repeat")
def repeat(call: Call, tensor: Tensor, counts: Sequence[int], /) -> Tensor:
    return call.move(lambda x: x.tile(tuple(counts)), tensor, traits=_row_traits(call, tensor))


@rule("repeat_interleave")
def repeat_interleave(call: Call, tensor: Tensor, repeats: int, dim: int, /) -> Tensor:
    return call.move(lambda x: x.repeat_interleave(repeats, dim), tensor)


@rule("expand", "experimental.broadcast_to")
def expand(call: Call, tensor: Tensor, shape: Any, /) -> Tensor:
    return call.move(lambda x: x.expand(tuple(call.run().shape)), tensor)


@rule("permute")
def permute(call: Call, tensor: Tensor, dims: Sequence[int], /, pad_value: float | None) -> Tensor:
    return call.move(lambda x: x.permute(tuple(dims)), tensor, traits=Traits(padding=pad_value or 0.0))


@rule("transpose")
def transpose(call: Call, tensor: Tensor, first: int, second: int, /, pad_value: float | None) -> Tensor:
    return call.move(lambda x: x.transpose(first, second), tensor, traits=Traits(padding=pad_value or 0.0))


@rule("roll")
def roll(call: Call, tensor: Tensor, shifts: Any, /, dim: Any = ()) -> Tensor:
    return call.move(lambda x: x.roll(shifts, dim), tensor)


@rule("tril", "triu")
def triangle(call: Call, tensor: Tensor, /, diagonal: int) -> Tensor:
    function = torch.tril if call.op == "ttnn.tril" else torch.triu
    return call.move(lambda x: function(x, diagonal), tensor)


@rule("embedding", ignore="embeddings_type padding_idx")
def embedding(call: Call, indices: Tensor, table: Tensor, /) -> Tensor:
    traits = Traits(row_chips=call.traits(table).row_chips)

    def look_up(ids: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        rows = weight.flatten(0, -2)
        if ids.min() < 0 or ids.max() >= len(rows):
            raise call.hazard(f"got an id outside its {len(rows)} rows. Silicon would read whatever lies there")
        return rows[ids.long()]

    return call.compute(look_up, indices, table, traits=traits)


@rule("gather", ignore="sparse_grad out")
def gather(call: Call, tensor: Tensor, dim: int, index: Tensor, /) -> Tensor:
    return call.compute(lambda x, chosen: x.gather(dim, chosen.long()), tensor, index)
