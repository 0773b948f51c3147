"""One layer's paged KV cache: [pages, a chip's KV heads, page size, head size], for keys and for values."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from shardwright.errors import PlanError
from shardwright.graph.library.language_parts import CachedAttentionSpec
from shardwright.steps import state
from shardwright.steps.builder import Builder
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Value
from shardwright.target.expressions import call
from shardwright.target.hardware import TILE
from shardwright.target.placement import Shape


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
    if plan.kv_heads_per_chip > TILE:
        raise PlanError(
            f"each chip would hold {plan.kv_heads_per_chip} KV heads, and ttnn's update of a cache gives wrong values "
            f"for more than {TILE}. Give the `tensor` role more chips."
        )
    shape = (spec.cache_pages, plan.kv_heads_per_chip, spec.page_size, plan.padded_head_dim)
    stored = replace(b.context.whole(shape), dtype=spec.cache_dtype)
    b.note(CacheSize(2 * stored.dram_bytes(b.mesh.chip.arch)))

    def indices(name: str, rank: int) -> Value:
        shape: Shape = b.types[name].device_shape
        given = b.extra_input(name, replace(b.context.whole(shape, "row_major"), dtype="int32"))
        return b.emit("view", call("ttnn.reshape", given, shape[-rank:]), given.spec, name, shares=given, programs=0)

    tables = indices("offsets", 1), indices("pages", 2), indices("new_pages", 2)
    return Cache(state.read(b, "keys", stored), state.read(b, "values", stored), *tables)
