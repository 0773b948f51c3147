"""Which model prices which ttnn op. An op that is not listed passes over its tensors once."""

from collections.abc import Callable
from math import prod
from typing import cast

from shardwright.target.costs import attention, convs, links, matmuls, norms, streams
from shardwright.target.costs.calls import OpCall, Tensor
from shardwright.target.costs.cost import Arithmetic, Cost, at_once, slowest
from shardwright.target.group_grids import fused_grid
from shardwright.target.hardware import BLACKHOLE, TILE, TILE_BYTES, VALUE_BYTES, WORMHOLE, DType, div_up

Price = Callable[[OpCall], Cost]

_PRICES: dict[str, Price] = {}
_PROGRAMS_PER_SLICE = 4  # at least: a conv reads a slice, gathers its halos, convolves it and writes it back
# Ops whose published times are all of one architecture.
_MEASURED_ONLY_ON = {
    "addcmul": WORMHOLE,
    "all_gather_minimal_matmul_async": WORMHOLE,
    "chunked_scaled_dot_product_attention": BLACKHOLE,
    "conv3d": BLACKHOLE,
    "interleaved_to_sharded": BLACKHOLE,
    "joint_scaled_dot_product_attention": BLACKHOLE,
    "rotary_embedding_llama": BLACKHOLE,
    "scaled_dot_product_attention": BLACKHOLE,
    "sharded_to_interleaved": BLACKHOLE,
    "to_memory_config": BLACKHOLE,
    "typecast": BLACKHOLE,
    "upsample": BLACKHOLE,
}


def price(call: OpCall) -> Cost:
    """With the launches of its programs."""
    if not call.programs:
        return Cost()
    cost, arch = _PRICES.get(call.op, _stream)(call).launched(call.programs), call.chip.arch
    return cost.backed_if(_MEASURED_ONLY_ON.get(call.op, arch) == arch)


def _prices(*ops: str) -> Callable[[Price], Price]:
    def register(function: Price) -> Price:
        _PRICES.update(dict.fromkeys(ops, function))
        return function

    return register


def _pass(call: OpCall, *tensors: Tensor, cores: int | None = None) -> Cost:
    return streams.stream(call.chip, (tensor.operand for tensor in tensors), cores)


def _stream(call: OpCall) -> Cost:
    cost = _pass(call, *call.all_tensors).backed_if(call.op in streams.MEASURED_OPS and call.programs == 1)
    return _beside_statistics(call, cost)


@_prices("slice", "mesh_partition", "embedding", "padded_slice")
def _read_part(call: OpCall) -> Cost:
    return _pass(call, *call.results, *call.results).backed_if(False)


@_prices("paged_fill_cache", "paged_update_cache", "paged_fused_update_cache", "fill_cache", "slice_write")
def _write_part(call: OpCall) -> Cost:
    tensors = list(call.tensors.values())
    parts = {"slice_write": tensors[:1], "paged_fused_update_cache": tensors[1:4:2]}.get(call.op, tensors[1:2])
    written = (part._replace(in_dram=True, shards=0) for part in parts)
    return _pass(call, *parts, *written).backed_if(False)


@_prices("fill_implicit_tile_padding")
def _fill(call: OpCall) -> Cost:
    """It reads and writes only the ragged tiles."""
    x = call.x
    *outer, rows, columns = (1, *x.shape)
    tiles = x.tile_rows * (columns % TILE > 0) + prod(outer) * x.tile_columns * (rows % TILE > 0)
    edges = x._replace(shape=(tiles, TILE, TILE))
    return _pass(call, edges, edges).backed_if(False)


@_prices("sum", "mean", "max", "min", "var", "fast_reduce_nc", "topk")
def _reduce(call: OpCall) -> Cost:
    """A core makes whole tiles of the result, so a small result leaves cores idle."""
    busy = call.results[0].operand.pages
    if call.programs > 1 and len(call.x.shape) > 2:  # its first program reduces within each plane
        busy = max(busy, prod(call.x.shape[:-2]))
    return _pass(call, *call.all_tensors, cores=min(busy, call.chip.cores)).backed_if(False)


@_prices("all_gather", "all_gather_async")
def _all_gather(call: OpCall) -> Cost:
    return _collective(call, "all_gather", call.x.bytes).backed_if(call.x.layout == "tile")


@_prices("reduce_scatter", "reduce_scatter_minimal_async")
def _reduce_scatter(call: OpCall) -> Cost:
    return _collective(call, "reduce_scatter", call.results[-1].bytes)


@_prices("all_to_all_async_generic")
def _all_to_all(call: OpCall) -> Cost:
    return _collective(call, "all_to_all", call.x.bytes)


def _collective(call: OpCall, op: links.Exchange, shard_bytes: int) -> Cost:
    if call.axis is None:
        return _stream(call)
    return links.collective(call.chip, op, shard_bytes, call.axis, in_l1=not call.dram_bytes)


@_prices("neighbor_pad_async", "slice_reshard_async")
def _copy_with_neighbours(call: OpCall) -> Cost:
    """The whole tensor is copied while its edges travel."""
    sent = links.to_neighbours(call.chip, call.received_bytes, call.axis.links) if call.axis else Cost()
    return slowest(_pass(call, *call.all_tensors), sent).backed_if(False)


def _sent(call: OpCall, op: links.Exchange) -> Cost:
    """The time on the links of an op that also computes."""
    if call.axis is None:
        return Cost()
    return links.exchange(call.chip, op, call.received_bytes / (call.axis.chips - 1), call.axis)


def _beside_statistics(call: OpCall, cost: Cost) -> Cost:
    """A norm waits for the other chips' statistics."""
    return cost.then(_sent(call, "all_gather")).backed_if(False) if call.axis else cost


def _product(call: OpCall) -> matmuls.Product:
    x, *others = call.tensors.values()
    if not others:  # the planner knows no shape of a matrix that the runtime makes
        return matmuls.Product(x.tile_rows, x.tile_columns, call.results[0].tile_columns, call.fidelity, x.dtype)
    weight = others[0]
    rows = max(x.tile_rows, call.results[-1].tile_rows)
    inner, columns = (div_up(size, TILE) for size in weight.shape[-2:])
    if call.setting("transpose_b"):
        inner, columns = columns, inner
    if call.setting("transpose_a"):
        rows = call.results[-1].tile_rows
    return matmuls.Product(rows, inner, columns, call.fidelity, x.dtype, weight.dtype)


@_prices("matmul", "linear")
def _matmul(call: OpCall) -> Cost:
    product, (_, *others) = _product(call), call.tensors.values()
    # The other kernels read such a weight too, and their configs name a grid.
    if (
        others
        and others[0].in_dram
        and others[0].shards
        and not call.setting("program_config.compute_with_storage_grid_size")
    ):
        return matmuls.bank_sharded_matmul(call.chip, product, call.dram_bytes)
    down, across = (call.setting(f"program_config.per_core_{dim}") for dim in "MN")
    cores = div_up(product.rows, down) * div_up(product.columns, across) if down and across else call.chip.cores
    cores, stays_in_l1 = min(cores, call.chip.cores), bool(call.results[-1].shards)
    sent_bytes = call.x.bytes if call.setting("program_config.mcast_in0") and call.x.in_dram else 0
    return matmuls.matmul(call.chip, product, call.dram_bytes, cores, stays_in_l1=stays_in_l1, sent_bytes=sent_bytes)


@_prices("minimal_matmul", "minimal_matmul_split", "dit_minimal_matmul_addcmul_fused")
def _minimal_matmul(call: OpCall) -> Cost:
    return matmuls.minimal_matmul(call.chip, _product(call), _other_bytes(call), call.grid("config"), _blocks(call))


@_prices("all_gather_minimal_matmul_async")
def _gather_into_minimal_matmul(call: OpCall) -> Cost:
    if call.axis is None:
        return _minimal_matmul(call)
    grid = call.grid("config")
    return matmuls.gathering_matmul(call.chip, _product(call), _other_bytes(call), grid, _blocks(call), call.axis)


def _other_bytes(call: OpCall) -> int:
    """In DRAM, beside a product's two operands."""
    return sum(tensor.bytes for tensor in call.all_tensors[2:] if tensor.in_dram)


@_prices("all_gather_matmul_async")
def _gather_into_matmul(call: OpCall) -> Cost:
    return at_once(call.chip, _matmul(call), _sent(call, "all_gather")).backed_if(False)


@_prices("minimal_matmul_strided_reduce_scatter_async")
def _scatter_from_minimal_matmul(call: OpCall) -> Cost:
    if call.axis is None:
        return _minimal_matmul(call)
    return matmuls.scattering_matmul(
        call.chip, _product(call), call.results[-1].bytes, call.grid("config"), _blocks(call), call.axis
    )


def _blocks(call: OpCall) -> tuple[int, int]:
    down, across = (call.setting(f"config.{dim}_block_size") or matmuls.DEFAULT_BLOCK for dim in "MN")
    return down, across


def _attention(call: OpCall, queries: int, keys: int, seen: float = 1) -> Cost:
    q, k, v, *_ = call.tensors.values()
    mask = call.tensors.get("attn_mask")
    problem = attention.Attention(
        heads=prod(q.shape[:-2]),
        queries=queries,
        keys=keys,
        head_dim=q.shape[-1],
        q_chunk=call.setting("program_config.q_chunk_size") or TILE,
        fidelity=call.fidelity,
        seen=min(seen, (call.setting("sliding_window_size") or keys) / keys),
        value_dim=v.shape[-1],
        kv_tile_bytes=TILE_BYTES[k.dtype],
        fp32_accumulation=bool(call.computes("fp32_dest_acc_en")),
        exact_exponential=call.setting("program_config.exp_approx_mode") is False,
        mask_bytes=mask._replace(shape=(queries, keys)).bytes if mask else 0,
    )
    return attention.attention(call.chip, problem, prod(call.grid("program_config")))


@_prices("scaled_dot_product_attention")
def _plain_attention(call: OpCall) -> Cost:
    """The last chip of a split causal sequence sees nearly all the keys, and the others wait for it."""
    queries, keys = (tensor.shape[-2] for tensor in call.all_tensors[:2])
    return _attention(call, queries, keys, 1 - queries / keys / 2 if call.setting("is_causal") else 1)


@_prices("chunked_scaled_dot_product_attention")
def _chunk_attention(call: OpCall) -> Cost:
    """As for a prompt's first chunk, since the position is a tensor."""
    return _attention(call, call.x.shape[-2], call.x.shape[-2], 1 / 2)


@_prices("joint_scaled_dot_product_attention", "ring_joint_scaled_dot_product_attention")
def _joint_attention(call: OpCall) -> Cost:
    q, k, _, *joint = (tensor.shape[-2] for tensor in call.tensors.values())
    joint_tokens, chips = joint[0] if joint else 0, call.axis.chips if call.axis else 1
    keys = chips * k + (call.setting("logical_l") or joint_tokens)
    return at_once(call.chip, _attention(call, q + joint_tokens, keys), _sent(call, "all_gather"))


@_prices("scaled_dot_product_attention_decode", "paged_scaled_dot_product_attention_decode")
def _decode_attention(call: OpCall) -> Cost:
    """As for a cache that is half full, since the positions are a tensor."""
    q, cache, _, *others = call.tensors.values()
    (pages, kv_heads, page_size, head_dim), users = cache.shape, q.shape[1]
    table = call.tensors.get("page_table_tensor") or (others[0] if call.op.startswith("paged") else None)
    each = page_size * (table.shape[-1] if table else 1) / 2
    keys = min(pages * page_size / 2, users * min(each, call.setting("sliding_window_size") or each))
    return attention.decode_attention(call.chip, kv_heads, keys, head_dim, call.fidelity, TILE_BYTES[cache.dtype])


@_prices("conv2d")
def _conv2d(call: OpCall) -> Cost:
    """ttnn computes a grouped conv as a dense one. Each slice goes to L1, gets its halos, and comes back."""
    x, y, chip = call.x, call.results[0], call.chip
    taps = prod(call.setting("kernel_size"))
    weight_dtype = cast(DType, (call.setting("conv_config.weights_dtype") or x.dtype).lower())
    pixels, channels = prod(y.shape[:-1]), TILE * div_up(call.setting("in_channels"), TILE)
    product = matmuls.Product(
        div_up(pixels, TILE), taps * channels // TILE, y.tile_columns, call.fidelity, x.dtype, weight_dtype
    )
    weight_bytes = product.inner * product.columns * TILE_BYTES[product.weight_dtype]
    if taps == 1 and pixels == prod(x.shape[:-1]):
        return matmuls.matmul(chip, product, x.bytes + weight_bytes + y.bytes)
    slices = call.setting("slice_config.num_slices") or max(call.programs // (_PROGRAMS_PER_SLICE + 1), 1)
    taken, made = (its._replace(shape=(div_up(prod(its.shape[:-1]), slices), its.shape[-1])) for its in (x, y))
    sharded = taken._replace(in_dram=False, shards=chip.cores)
    cost = convs.conv2d(chip, made.shape[0], taps * channels, y.shape[-1], product.arithmetic, weight_bytes)
    for tensors in ((taken,), (sharded, sharded), (made,)):
        cost = cost.then(_pass(call, *tensors)._replace(roofline=0))
    return cost.times(slices)


@_prices("conv3d")
def _conv3d(call: OpCall) -> Cost:
    x, (batch, *outputs, out_channels) = call.x, call.results[0].shape
    conv = convs.Volume(
        outputs=tuple(outputs),
        in_channels=x.shape[-1],
        out_channels=out_channels,
        kernel=call.setting("kernel_size"),
        pixel_block=tuple(call.setting(f"config.{dim}_out_block") or 1 for dim in "THW"),
        in_block=call.setting("config.C_in_block") or x.shape[-1],
        out_block=call.setting("config.C_out_block") or out_channels,
        stride=call.setting("stride") or (1, 1, 1),
        dilation=call.setting("dilation") or (1, 1, 1),
        batch=batch,
        value_bytes=VALUE_BYTES[x.dtype],
    )
    return convs.conv3d(call.chip, conv, Arithmetic(call.fidelity, TILE_BYTES[x.dtype]))


@_prices("group_norm")
def _group_norm(call: OpCall) -> Cost:
    x, cores = call.x, prod(call.setting("core_grid") or (call.chip.cores,))
    return norms.group_norm(call.chip, x.tile_rows * x.tile_columns, TILE_BYTES[x.dtype], cores)


@_prices("dit_fused_distributed_groupnorm")
def _fused_group_norm(call: OpCall) -> Cost:
    x, groups = call.x, call.setting("num_groups")
    cores = prod(fused_grid(call.chip, x.tile_rows, x.tile_columns, groups, exchanges=bool(call.axis)))
    cost = norms.group_norm(call.chip, x.tile_rows * x.tile_columns, TILE_BYTES[x.dtype], cores)
    return _beside_statistics(call, cost).backed_if(False)


@_prices("layer_norm", "softmax", "rms_norm", "dit_rms_norm_unary_fused")
@_prices("layer_norm_post_all_gather", "rms_norm_post_all_gather")
@_prices("dit_fused_distributed_layernorm", "dit_fused_distributed_rmsnorm")
def _row_norm(call: OpCall) -> Cost:
    x = call.x
    cost = norms.row_norm(call.chip, x.tile_rows, x.tile_columns, call.dram_bytes, x.operand.shards)
    return _beside_statistics(call, cost).backed_if(call.op in ("layer_norm", "softmax"))


@_prices("layer_norm_pre_all_gather", "rms_norm_pre_all_gather")
def _row_statistics(call: OpCall) -> Cost:
    cores = call.x.operand.shards or min(call.x.tile_rows, call.chip.cores)
    return _pass(call, *call.all_tensors, cores=cores).backed_if(False)
