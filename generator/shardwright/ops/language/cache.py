"""One layer's paged KV cache: [pages, a chip's KV heads, page size, head size], for keys and for values."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from shardwright.graph.library.language_parts import CachedAttentionSpec
from shardwright.ops.attention.stream import SPLIT_L1_BYTES
from shardwright.ops.language import cores
from shardwright.steps import on_chip, state
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Value
from shardwright.target.expressions import call
from shardwright.target.hardware import TILE, TILE_BYTES
from shardwright.target.placement import Shape

STEP_HEADS = 2  # the dim of a step's [1, users, heads, size]


@dataclass(frozen=True)
class CacheSize:
    """Among a layer's facts."""

    dram_bytes: int  # on each chip


class Cache(NamedTuple):
    keys: Value
    values: Value
    offsets: Value  # each user's position in a step, or that of a chunk's first token
    pages: Value  # the page table for reading
    new_pages: Value  # for writing. A chunk's begins with the page of its first token


def open_cache(b: Builder, spec: CachedAttentionSpec, plan: HeadPlan) -> Cache:
    """Takes the layer's last three inputs."""
    shape = (spec.cache_pages, plan.kv_heads_per_chip, spec.page_size, plan.padded_head_dim)
    stored = replace(b.context.whole(shape), dtype=spec.cache_dtype)
    b.note(CacheSize(2 * stored.dram_bytes(b.mesh.chip.arch)))

    def indices(name: str, rank: int) -> Value:
        shape: Shape = b.types[name].device_shape
        given = b.extra_input(name, replace(b.context.whole(shape, "row_major"), dtype="int32"))
        return b.emit("view", call("ttnn.reshape", given, shape[-rank:]), given.spec, name, shares=given, programs=0)

    tables = indices("offsets", 1), indices("pages", 2), indices("new_pages", 2)
    return Cache(state.read(b, "keys", stored), state.read(b, "values", stored), *tables)


def add_step(b: Builder, cache: Cache, k: Value, v: Value, *, is_apart: bool) -> None:
    """Writes one token of each user. `is_apart`: the values lie on the cores after the users' own."""
    if is_apart:
        _update(
            b, "ttnn.experimental.paged_fused_update_cache", cache, cache.keys, cores.to_users(b, k), cache.values, v
        )
        return
    for stored, new in ((cache.keys, k), (cache.values, v)):
        if new.spec.local[STEP_HEADS] > TILE:
            _update_in_groups(b, cache, stored, new)
        else:
            _update(b, "ttnn.experimental.paged_update_cache", cache, stored, cores.to_users(b, new))


def _update(b: Builder, op: str, cache: Cache, *tensors: Value) -> None:
    expression = call(op, *tensors, update_idxs_tensor=cache.offsets, page_table=cache.new_pages)
    depth = tensors[0].spec.local[FEATURES] // TILE
    b.effect("update_cache", expression, l1_bytes=12 * depth * TILE_BYTES["bfloat16"] + SPLIT_L1_BYTES)


def _update_in_groups(b: Builder, cache: Cache, stored: Value, new: Value) -> None:
    """ttnn's kernel reads only one tile of heads. So each page is viewed as several, with a group of heads each."""
    pages, heads, *page = stored.spec.local
    size = max(size for size in range(1, TILE + 1) if heads % size == 0)
    groups = heads // size
    b.decide("update_groups", groups, f"ttnn updates a cache for {TILE} KV heads at most, and a chip has {heads}")
    view = on_chip.reshape(b, stored, stored.spec.per_chip((pages * groups, size, *page)), f"grouped_{stored.name}")
    rows = on_chip.to_layout(b, on_chip.to_memory(b, new, None), "row_major")
    table = on_chip.elementwise(b, "multiply", cache.new_pages, groups, name="group_pages")
    for start in range(0, heads, size):
        table = on_chip.elementwise(b, "add", table, 1, name="group_pages") if start else table
        group = on_chip.to_layout(b, on_chip.cut(b, rows, STEP_HEADS, start, start + size, "group"), "tile")
        group = cores.to_users(b, group, "group_by_user")
        _update(b, "ttnn.experimental.paged_update_cache", cache._replace(new_pages=table), view, group)
