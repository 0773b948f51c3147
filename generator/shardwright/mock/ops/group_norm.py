"""Group norm over [N, 1, H*W, C], on one chip and across the chips that split H*W."""

import math
from typing import Any

import torch

from shardwright.mock.call import Call, Tensor
from shardwright.mock.cautions import warn
from shardwright.mock.ops.activations import fused
from shardwright.mock.ops.exchange import Axis, as_list, communicate, stored_bytes
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards
from shardwright.target.hardware import TILE, round_up

Packed = torch.Tensor | None

GROUP_BYTES = 4  # a mean and a variance, in bfloat16


def _normalize(x: torch.Tensor, groups: int, epsilon: float) -> torch.Tensor:
    # With channels last in memory, torch computes E[x²] - E[x]², which a large mean upsets.
    return torch.group_norm(x.movedim(-1, 1).contiguous(), groups, eps=epsilon).movedim(1, -1)


def _channel_cores(tensor: Tensor) -> int:
    """How many cores share out the channels. From DRAM each has whole tiles, which packs as if there were one."""
    shard = tensor.memory_config().shard_spec
    return 1 if shard is None else max(int(tensor.shape[-1] // shard.shape[1]), 1)


def _affine(x: torch.Tensor, weight: Packed, bias: Packed, cores: int) -> torch.Tensor:
    def unpack(packed: torch.Tensor) -> torch.Tensor:
        """Each core's channels are padded to whole tiles."""
        own = x.shape[-1] // cores
        return packed.flatten()[: cores * round_up(own, TILE)].reshape(cores, -1)[:, :own].flatten()

    if weight is not None:
        x = x * unpack(weight)
    return x if bias is None else x + unpack(bias)


def _check_channels(call: Call, tensor: Tensor, groups: int, mask: Tensor) -> None:
    channels = tensor.shape[-1]
    if channels % TILE:
        raise call.hazard(
            f"got {channels} channels, which is no multiple of {TILE}. Silicon would give wrong values: "
            "pad the channels with whole groups"
        )
    masks = None if mask is None else call.values(mask)
    if masks is None:
        return
    # The mask picks each group's channels out of the tiles that hold them.
    size, own = channels // groups, channels // _channel_cores(tensor)
    first = (torch.arange(groups) * size % own % TILE)[:, None]
    columns = torch.arange(mask.shape[-1])
    expected = ((first <= columns) & (columns < first + size)).float()
    if not all(torch.equal(shard[0, :groups, 0], expected) for shard in set(masks)):
        raise call.hazard(
            f"got an input mask that is not for {groups} groups of {size} channels on these cores. Silicon would "
            "give wrong values: make it with ttnn.create_group_norm_input_mask"
        )


def _check_multicasts(call: Call, tensor: Tensor, groups: int, columns: int, rows: int) -> None:
    """An image's cores run down the columns. ttnn takes the largest rectangle of them, and lists the rest backwards."""
    tiles, batch = tensor.padded_shape[-1] // TILE, tensor.shape[0]
    parts = max(parts for parts in range(1, columns + 1) if groups % parts == tiles % parts == 0)
    per_image = columns // parts * rows // batch
    for first in range(0, per_image * batch, max(per_image, 1)):
        in_first_column = min(rows - first % rows, per_image)
        between, in_last_column = divmod(per_image - in_first_column, rows)
        if in_last_column > 1 and (between or in_first_column >= in_last_column):
            raise call.hazard(
                f"gives each image {per_image} cores, which form no rectangle in columns of {rows}. A multicast then "
                "wraps around the chip, and silicon may hang: choose a `core_grid` whose rows divide an image's cores, "
                "or are a multiple of them"
            )


@rule("group_norm", ignore="inplace negative_mask num_out_blocks")
def group_norm(
    call: Call,
    tensor: Tensor,
    /,
    num_groups: int,
    epsilon: float,
    input_mask: Tensor,
    weight: Tensor,
    bias: Tensor,
    use_welford: bool,
    core_grid: Any,
) -> Tensor:
    call.run()
    if core_grid is not None and not tensor.is_sharded():
        _check_multicasts(call, tensor, num_groups, core_grid.x, core_grid.y)
    _check_channels(call, tensor, num_groups, input_mask)
    values = math.prod(tuple(tensor.shape)[1:]) // num_groups
    if not use_welford and values.bit_count() > 1:
        warn(
            f"{call.op} averages {values} values, which is no power of two. Its older kernel then loses several "
            "times more to a large mean than the newer one: pass use_welford=True"
        )
    cores = _channel_cores(tensor)
    return call.compute(
        lambda x, gamma, beta: _affine(_normalize(x, num_groups, epsilon), gamma, beta, cores), tensor, weight, bias
    )


@rule("experimental.dit_fused_distributed_groupnorm", ignore="topology")
def fused_group_norm(
    call: Call,
    tensor: Tensor,
    /,
    num_groups: int,
    epsilon: float,
    cluster_axis: int,
    multi_device_global_semaphore: Any,
    persistent_output_buffer: Tensor,
    input_mask: Tensor,
    weight: Tensor,
    bias: Tensor,
    activation: str | None,
) -> Tensor:
    axis, activate = Axis(call, tensor, cluster_axis), fused(call, activation)
    buffers = as_list(persistent_output_buffer)
    sent = sum(map(stored_bytes, buffers)) // axis.length  # each chip fills its own part on all chips
    if buffers and sent < num_groups * GROUP_BYTES:
        raise call.hazard(
            f"has a statistics buffer that is too small for {num_groups} groups on {axis.length} chips, so silicon "
            "would write out of bounds: create it with the same groups and axis"
        )
    result = communicate(
        call, tensor, axis, sent * (axis.length - 1), semaphores=multi_device_global_semaphore, buffers=buffers
    )
    _check_channels(call, tensor, num_groups, input_mask)

    def across(parts: Shards) -> Shards:
        return _normalize(torch.cat(parts, -2), num_groups, epsilon).chunk(axis.length, -2)

    def finish(x: torch.Tensor, gamma: Packed, beta: Packed) -> torch.Tensor:
        return activate(_affine(x, gamma, beta, cores=1))

    normalized = axis.each_line(across, call.values(tensor))
    return call.store(result, normalized and call.evaluate(finish, normalized, weight, bias))
