"""RMS and layer norm over the last dim: local, in two steps around a gather, and fused with that gather."""

import math
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.ops.attention import turned_by
from shardwright.mock.ops.exchange import Axis, as_list, communicate
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards
from shardwright.mock.store import Traits
from shardwright.target.hardware import TILE

Affine = torch.Tensor | None


def _is_centered(call: Call) -> bool:
    return "rms" not in call.op


def _tiles_per_chip(call: Call) -> int:
    """Statistics lie in the first column of a tile each: the sum of squares, then for layer norm the sum."""
    return 2 if _is_centered(call) else 1


def _values_per_statistic(tensor: Tensor) -> int:
    """The sharded kernels exchange means, and the interleaved ones sums. One's statistics do not suit the other."""
    return 1 if tensor.is_sharded() else int(tensor.shape[-1])


def _normalize(x: torch.Tensor, epsilon: float, centered: bool) -> torch.Tensor:
    if centered:
        x = x - x.mean(-1, keepdim=True)
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)


def _affine(x: torch.Tensor, weight: Affine, bias: Affine) -> torch.Tensor:
    """Gamma and beta are folded into rows of 32 if row-major, and are the first row if tiled."""
    width = x.shape[-1]
    if weight is not None:
        x = x * weight.flatten()[:width]
    return x if bias is None else x + bias.flatten()[:width]


def _output_traits(call: Call, tensor: Tensor) -> Traits:
    return Traits(row_chips=call.traits(tensor).row_chips)


@rule("rms_norm", "layer_norm", "experimental.dit_rms_norm_unary_fused", ignore="recip_tensor")
def norm(
    call: Call, tensor: Tensor, /, epsilon: float, weight: Tensor, bias: Tensor, residual_input_tensor: Tensor
) -> Tensor:
    def normalize(x: torch.Tensor, residual: Affine, gamma: Affine, beta: Affine) -> torch.Tensor:
        return _affine(_normalize(x if residual is None else x + residual, epsilon, _is_centered(call)), gamma, beta)

    return call.compute(normalize, tensor, residual_input_tensor, weight, bias, traits=_output_traits(call, tensor))


@rule("rms_norm_pre_all_gather", "layer_norm_pre_all_gather", ignore="recip_tensor use_2d_core_grid")
def statistics(call: Call, tensor: Tensor, /, residual_input_tensor: Tensor) -> Tensor:
    width, counted = int(tensor.shape[-1]), _values_per_statistic(tensor)
    if width % TILE and (call.traits(tensor).padding or call.traits(residual_input_tensor).padding):
        raise call.hazard(
            f"sums whole tiles, and the padding after column {width} is not zero. Silicon would give wrong values: "
            "call ttnn.fill_implicit_tile_padding(x, 0.0) first"
        )

    def sums(x: torch.Tensor, residual: Affine) -> torch.Tensor:
        x = x if residual is None else x + residual
        tiles = x.new_zeros(*x.shape[:-1], TILE * _tiles_per_chip(call))
        tiles[..., 0] = x.square().sum(-1)
        if _is_centered(call):
            tiles[..., TILE] = x.sum(-1)
        return tiles * (counted / width)

    return call.compute(sums, tensor, residual_input_tensor)


def _check_chips(call: Call, tensor: Tensor, chips: float) -> None:
    rows, columns = tensor.device().shape
    known = call.traits(tensor).row_chips
    possible = {known} if known > 1 else {1, rows, columns, rows * columns}
    if chips not in possible:
        raise call.hazard(
            f"got statistics for {chips:g} chips, and its input is split over {' or '.join(map(str, sorted(possible)))}"
            ". Silicon would give wrong values: gather them once, along the axis that splits the last dim"
        )


def _check_shards(call: Call, tensor: Tensor) -> None:
    """The sharded kernel makes one tile of statistics on its first core, which multicasts it."""
    if not tensor.is_sharded():
        return
    shards, advice = tensor.memory_config().shard_spec, "or pass an interleaved tensor"
    if shards.shape[0] > TILE:
        raise call.hazard(
            f"got shards of {shards.shape[0] // TILE} tiles of rows, and makes statistics for one. Silicon would hang: "
            f"put the tokens in one tile, as [1, 1, {TILE}, width], {advice}"
        )
    if shards.num_cores() == 1:
        raise call.hazard(
            f"is sharded on a single core, which multicasts to itself alone. Silicon may hang: use more cores, {advice}"
        )


@rule("rms_norm_post_all_gather", "layer_norm_post_all_gather", ignore="use_2d_core_grid")
def apply_statistics(call: Call, tensor: Tensor, stats: Tensor, /, epsilon: float, weight: Tensor, bias: Tensor) -> Any:
    stride = TILE * _tiles_per_chip(call)
    chips = stats.shape[-1] / stride
    _check_chips(call, tensor, chips)
    _check_shards(call, tensor)
    counted = _values_per_statistic(tensor)

    def normalize(x: torch.Tensor, gathered: torch.Tensor, gamma: Affine, beta: Affine) -> torch.Tensor:
        def mean_of(column: int) -> torch.Tensor:
            sums = gathered[..., : x.shape[-2], column::stride].sum(-1)
            return torch.div(sums.reshape(*x.shape[:-1], 1), counted * chips)

        variance = mean_of(0)
        if _is_centered(call):
            x, variance = x - mean_of(TILE), variance - mean_of(TILE).square()
        return _affine(x * torch.rsqrt(variance + epsilon), gamma, beta)

    return call.compute(normalize, tensor, stats, weight, bias, traits=_output_traits(call, tensor))


@rule(
    *(f"experimental.dit_fused_distributed_{kind}norm_create_stats_buffer" for kind in ("rms", "layer", "group")),
    "experimental.reduce_scatter_minimal_async_create_intermediate_buffer",
    ignore="cluster_axis dim num_groups num_heads_per_device num_links per_head_norm rope_cos rope_sin topology "
    "transformation_mat weight",
    transfer=True,
)
def create_scratch(call: Call, tensor: Tensor, /) -> Any:
    call.host_work("creation")
    for buffer in as_list(call.run()):
        call.store(buffer, None)
    return call.run()


@rule(
    "experimental.dit_fused_distributed_rmsnorm",
    "experimental.dit_fused_distributed_layernorm",
    ignore="num_preferred_links topology",
)
def fused_norm(
    call: Call,
    tensor: Tensor,
    /,
    cluster_axis: int | None,
    multi_device_global_semaphore: Any,
    persistent_output_buffer: Tensor,
    epsilon: float,
    num_heads_per_device: int,
    weight: Tensor,
    bias: Tensor,
    transformation_mat: Tensor,
    rope_cos: Tensor,
    rope_sin: Tensor,
    per_head_norm: bool = False,
    reciprocals: Tensor = None,
) -> Tensor:
    centered, heads = _is_centered(call), num_heads_per_device
    if reciprocals is not None and (tables := call.values(reciprocals)):
        wanted = torch.arange(1, tensor.shape[-1] + 1, dtype=torch.float32).reciprocal()
        if not all(its.numel() == len(wanted) and torch.allclose(its.flatten(), wanted) for its in tables):
            raise call.hazard(
                f"multiplies its running mean by `reciprocals`, which are not those of 1 to {len(wanted)}. "
                "Silicon would give wrong values: pass those, or none"
            )
    if rope_cos is not None and tensor.shape[-2] % TILE:
        raise call.hazard(
            f"turns {tensor.shape[-2]} tokens, and finds their rows of the tables in whole tiles. Silicon would give "
            f"wrong values: pad them to a multiple of {TILE}, or turn them with an op of its own"
        )
    if cluster_axis is None or per_head_norm:
        groups = heads if per_head_norm else 1
        normalized = call.evaluate(
            lambda x: _normalize(x.unflatten(-1, (groups, -1)), epsilon, centered).flatten(-2), tensor
        )
    else:
        axis = Axis(call, tensor, cluster_axis)
        if axis.length > 1 and axis.length % 2:
            effect = "Silicon would read past them and give wrong values" if centered else "Its kernel does not compile"
            raise call.hazard(
                f"adds statistics in pairs, and spans {axis.length} chips. {effect}: "
                "use the _pre_all_gather and _post_all_gather ops"
            )
        sums = math.prod(tuple(tensor.padded_shape)[:-1]) * _tiles_per_chip(call)
        communicate(
            call,
            tensor,
            axis,
            sums * ttnn.element_size(ttnn.float32) * (axis.length - 1),
            semaphores=multi_device_global_semaphore,
            buffers=as_list(persistent_output_buffer),
        )

        def across(parts: Shards) -> Shards:
            return _normalize(torch.cat(parts, -1), epsilon, centered).chunk(axis.length, -1)

        normalized = axis.each_line(across, call.values(tensor))

    def finish(x: torch.Tensor, gamma: Affine, beta: Affine, turn: Affine, cos: Any, sin: Any) -> torch.Tensor:
        x = x * (1 if gamma is None else gamma) + (0 if beta is None else beta)  # these may differ by token
        x = torch.unflatten(x, -1, (heads, -1)).transpose(-2, -3).flatten(0, -4)
        return x if turn is None else x * cos + turned_by(x, turn) * sin

    result = call.run()
    shards = normalized and call.evaluate(finish, normalized, weight, bias, transformation_mat, rope_cos, rope_sin)
    return call.store(result, shards, _output_traits(call, tensor) if heads == 1 else None)
