"""Ops that compute beside their own collective. A chip's own shard never reaches a gather's buffers."""

from dataclasses import replace
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.cautions import warn
from shardwright.mock.ops.activations import fused
from shardwright.mock.ops.attention import attend_heads, check_head_size
from shardwright.mock.ops.collectives import ROUTE
from shardwright.mock.ops.exchange import Axis, as_list, check_output_buffer, communicate, resized, stored_bytes
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards, per_chip
from shardwright.mock.store import Traits
from shardwright.target.hardware import LEAST_SCATTERING_FEATURES, TILE


def _gathered(call: Call, axis: Axis, tensor: Tensor, dim: int) -> Shards | None:
    return axis.each_line(lambda parts: [torch.cat(parts, dim)] * axis.length, call.values(tensor))


def _check_buffer(call: Call, axis: Axis, buffer: Tensor, tensor: Tensor, dim: int) -> None:
    check_output_buffer(call, buffer, tensor, resized(tensor.shape, dim, tensor.shape[dim] * axis.length))


def _check_spare_row(call: Call, tensor: Tensor, config: Any) -> None:
    if config is None or config.compute_with_storage_grid_size.y >= tensor.device().compute_with_storage_grid_size().y:
        raise call.hazard(
            "multiplies on the last row of cores, which drives its links. Silicon would hang: "
            "give `config` a grid with one row fewer"
        )


@rule("experimental.all_gather_minimal_matmul_async", ignore="num_links topology")
def gathering_matmul(
    call: Call,
    tensor: Tensor,
    weight: Tensor,
    /,
    bias_tensor: Tensor,
    fused_activation: Any,
    config: Any,
    chunks: int,
    cluster_axis: int | None,
    multi_device_global_semaphore: Any,
    barrier_semaphore: Any,
    persistent_output_buffer: Tensor,
    topology: Any,
) -> Any:
    axis, activate = Axis(call, tensor, cluster_axis), fused(call, fused_activation)
    if tensor.shape[-1] % TILE:
        raise call.hazard(
            f"gathers shards of {tensor.shape[-1]} features in whole tiles. Silicon would give wrong values: "
            f"pad each to a multiple of {TILE}"
        )
    _check_spare_row(call, tensor, config)
    _check_buffer(call, axis, persistent_output_buffer, tensor, -1)
    results = communicate(
        call,
        tensor,
        axis,
        stored_bytes(tensor) * (axis.length - 1),
        semaphores=multi_device_global_semaphore,
        barrier=barrier_semaphore if topology == ttnn.Topology.Ring else None,  # on a line the kernel ignores it
        buffers=as_list(persistent_output_buffer),
        needs_barrier=True,
    )

    def parts(x: torch.Tensor, matrix: torch.Tensor, shift: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        return activate(x @ matrix if shift is None else x @ matrix + shift).chunk(chunks, -1)

    whole = _gathered(call, axis, tensor, -1)
    shards = whole and call.evaluate(parts, whole, weight, bias_tensor)
    traits = Traits(
        float(activate(torch.tensor(float(call.traits(bias_tensor).padding)))), call.traits(weight).row_chips
    )
    for index, result in enumerate(results):
        call.store(result, shards and tuple(own[index] for own in shards), traits)
    return results


@rule(
    "experimental.all_gather_matmul_async",
    ignore=f"{ROUTE} all_gather_core_grid_offset memory_config_ag memory_config_mm",
)
def gather_and_multiply(
    call: Call, tensor: Tensor, weight: Tensor, /, dim: int, multi_device_global_semaphore: Any, barrier_semaphore: Any
) -> Any:
    """Over the whole mesh. Gives the gathered tensor, and its product with the weight."""
    axis, semaphores = Axis(call, tensor, None), as_list(multi_device_global_semaphore)
    received = stored_bytes(tensor) * (axis.length - 1)
    gathered, product = results = communicate(
        call, tensor, axis, received, semaphores=semaphores, barrier=barrier_semaphore, needs_barrier=True
    )
    shards = _gathered(call, axis, tensor, dim)
    call.store(gathered, shards, rounded=True)
    weights = call.values(weight)
    call.store(product, shards and weights and per_chip(torch.matmul, shards, weights))
    return results


@rule(
    "experimental.minimal_matmul_strided_reduce_scatter_async",
    ignore="chunk_width_in_mm_blocks dim mm_progress_counters num_links num_workers_per_link topology",
)
def scattering_matmul(
    call: Call,
    tensor: Tensor,
    weight: Tensor,
    /,
    bias: Tensor,
    config: Any,
    cluster_axis: int | None,
    multi_device_global_semaphore: Any,
    barrier_semaphore: Any,
    reduce_scatter_core_grid_offset: Any,
) -> Any:
    """Gives each chip's own product, and its shard of their sum."""
    axis = Axis(call, tensor, cluster_axis)
    if weight.shape[-1] % (TILE * axis.length):
        raise call.hazard(
            f"scatters {weight.shape[-1]} columns over {axis.length} chips in whole tiles. Silicon would drop data: "
            f"pad them to a multiple of {TILE * axis.length}"
        )
    if config is None or config.compute_with_storage_grid_size.y > reduce_scatter_core_grid_offset.y:
        raise call.hazard(
            "multiplies on cores that also reduce. Silicon would hang: "
            "give `config` a grid that ends above `reduce_scatter_core_grid_offset`"
        )
    if tensor.shape[-1] < LEAST_SCATTERING_FEATURES:
        warn(
            f"{call.op} has {tensor.shape[-1]} input features on a chip. It hangs if a block is done before the "
            f"reducing cores have started: below {LEAST_SCATTERING_FEATURES}, multiply and reduce apart"
        )
    addends, summed = communicate(
        call,
        tensor,
        axis,
        0,
        semaphores=multi_device_global_semaphore,
        barrier=barrier_semaphore,
        needs_barrier=True,
    )
    call.event = replace(call.event, received=axis.by_chip([stored_bytes(summed) * (axis.length - 1)] * axis.length))
    own = call.evaluate(
        lambda x, matrix, shift: x @ matrix if shift is None else x @ matrix + shift, tensor, weight, bias
    )
    call.store(addends, own)
    call.store(summed, axis.each_line(lambda parts: torch.stack(parts).sum(0).chunk(axis.length, -1), own))
    return [addends, summed]


@rule(
    "transformer.ring_joint_scaled_dot_product_attention",
    ignore="ccl_core_grid_offset dim joint_strategy num_links topology use_column_major_ccl",
)
def ring_attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    joint_q: Tensor,
    joint_k: Tensor,
    joint_v: Tensor,
    /,
    persistent_output_buffer_k: Tensor,
    persistent_output_buffer_v: Tensor,
    persistent_output_buffer_joint_k: Tensor,
    persistent_output_buffer_joint_v: Tensor,
    logical_n: int,
    logical_l: int,
    scale: float | None,
    program_config: Any,
    cluster_axis: int,
    multi_device_global_semaphore: Any,
) -> Any:
    """The third result is the kernel's own statistics, whose values the mock does not claim."""
    check_head_size(call, q.shape[-1])
    axis, has_prompt = Axis(call, q, cluster_axis), joint_q is not None and joint_q.shape[2] > 0
    sent = [(k, persistent_output_buffer_k), (v, persistent_output_buffer_v)]
    if splits_prompt := has_prompt and joint_q.shape[2] < logical_l:
        if logical_l < joint_q.shape[2] * axis.length and joint_q.shape[2] % program_config.k_chunk_size:
            raise call.hazard(
                f"has a padded prompt whose shards of {joint_q.shape[2]} tokens are no whole chunks of keys, and then "
                "attends to its padding. Silicon would give wrong values: give each chip the whole prompt"
            )
        sent += [(joint_k, persistent_output_buffer_joint_k), (joint_v, persistent_output_buffer_joint_v)]
    for tensor, buffer in sent:
        if buffer is None:
            raise call.hazard(
                "gathers a split prompt without persistent buffers, and has no barrier. On silicon this is a race: "
                "pass persistent_output_buffer_joint_k and _v"
            )
        _check_buffer(call, axis, buffer, tensor, 2)
    results = communicate(
        call,
        q,
        axis,
        sum(stored_bytes(tensor) for tensor, _ in sent) * (axis.length - 1),
        semaphores=multi_device_global_semaphore,
        buffers=[buffer for _, buffer in sent],
    )

    def real_tokens(own: Tensor, joint: Tensor) -> Shards | None:
        def joined(first: torch.Tensor, second: torch.Tensor | None) -> torch.Tensor:
            first = first[:, :, :logical_n]
            return first if second is None else torch.cat([first, second[:, :, : logical_l or None]], 2)

        whole = _gathered(call, axis, own, 2)
        prompt = _gathered(call, axis, joint, 2) if splits_prompt else call.values(joint) if has_prompt else None
        return None if whole is None or (has_prompt and prompt is None) else call.evaluate(joined, whole, prompt)

    keys, values = real_tokens(k, joint_k), real_tokens(v, joint_v)
    for result, queries in zip(results, (q, joint_q if has_prompt else None, None), strict=True):
        is_known = queries is not None and keys is not None and values is not None
        attended = is_known and call.evaluate(lambda *its: attend_heads(*its, scale=scale), queries, keys, values)
        call.store(result, attended or None)
    return results
