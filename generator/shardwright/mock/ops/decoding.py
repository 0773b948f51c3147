"""A paged KV cache, and the ops of one decode step.

A cache is [pages, KV heads, page size, head size], and a step's heads are [1, users, heads, head size].
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from shardwright.mock.call import Call, Tensor
from shardwright.mock.rounding import as_stored
from shardwright.mock.rules import rule
from shardwright.mock.shards import embed
from shardwright.mock.store import Traits
from shardwright.target.hardware import TILE

SKIP = -1  # as a user's position, or as a page to fill


def _places(call: Call, cache: torch.Tensor, table: torch.Tensor, positions: torch.Tensor) -> tuple[Any, Any]:
    """The page of each position, and its row there."""
    pages, _, size, _ = cache.shape
    if positions.numel() and not 0 <= positions.min() <= positions.max() < len(table) * size:
        raise call.hazard(f"got position {int(positions.max())}, and its page table covers {len(table) * size}")
    positions = positions.long()
    chosen = table[positions // size].long()
    if ((chosen < 0) | (chosen >= pages)).any():
        raise call.hazard(f"got a page outside the cache's {pages}. Silicon would use another tensor's memory")
    return chosen, positions % size


def _write(call: Call, cache: Tensor, update: Callable[..., torch.Tensor], *operands: Tensor) -> Any:
    """Only the new rows are rounded, since a cache is large."""
    result = call.run()
    call.store(cache, call.evaluate(update, cache, *operands), rounded=True)
    return result


@rule("experimental.paged_fill_cache")
def fill_cache(call: Call, cache: Tensor, heads: Tensor, page_table: Tensor, /, batch_idx: int) -> Tensor:
    if heads.dtype != cache.dtype:
        raise call.hazard("copies tiles as they are, so its input must have the cache's dtype")

    def fill(old: torch.Tensor, new: torch.Tensor, tables: torch.Tensor) -> torch.Tensor:
        table, positions = tables[batch_idx], torch.arange(new.shape[2])
        positions = positions[table[positions // old.shape[2]] != SKIP]
        pages, rows = _places(call, old, table, positions)
        filled = old.clone()
        filled[pages, :, rows] = new[0, :, positions].transpose(0, 1)
        return filled

    return _write(call, cache, fill, heads, page_table)


@rule("experimental.paged_update_cache")
def update_cache(call: Call, cache: Tensor, heads: Tensor, /, update_idxs_tensor: Tensor, page_table: Tensor) -> Tensor:
    if update_idxs_tensor is None or page_table is None:
        raise call.unwrapped("positions as a list, or no page table")
    if cache.shape[1] > TILE:
        raise call.hazard(f"got {cache.shape[1]} KV heads, and reads one tile of them. Silicon would give wrong values")

    def update(old: torch.Tensor, new: torch.Tensor, positions: torch.Tensor, tables: torch.Tensor) -> torch.Tensor:
        updated, written = old.clone(), set()
        for user in (positions != SKIP).nonzero().flatten():
            page, row = _places(call, old, tables[user], positions[user])
            if int(page) in written:
                raise call.hazard(f"has two users write to page {int(page)}. Their cores would race")
            written.add(int(page))
            updated[page, :, row] = as_stored(new[0, user], cache.dtype, call.session.rounding)
        return updated

    return _write(call, cache, update, heads, update_idxs_tensor, page_table)


@rule("experimental.paged_fused_update_cache")
def update_two_caches(
    call: Call,
    first: Tensor,
    first_heads: Tensor,
    second: Tensor,
    second_heads: Tensor,
    /,
    update_idxs_tensor: Tensor,
    page_table: Tensor,
) -> Any:
    """ttnn itself requires the two inputs to lie on different cores."""
    update_cache(call, first, first_heads, update_idxs_tensor, page_table)
    return update_cache(call, second, second_heads, update_idxs_tensor, page_table)


def _attend(
    call: Call,
    q: torch.Tensor,
    caches: tuple[torch.Tensor, torch.Tensor],
    table: torch.Tensor,
    first: int,
    scale: float | None,
    window: int | None,
) -> torch.Tensor:
    """One user's queries [heads, tokens, size], of which the first is at position `first`."""
    positions = torch.arange(first + q.shape[1])
    pages, rows = _places(call, caches[0], table, positions)
    k, v = (its[pages, :, rows].transpose(0, 1).repeat_interleave(len(q) // its.shape[1], 0) for its in caches)
    behind = positions[first:, None] - positions
    seen = (behind >= 0) & (behind < (window or len(positions)))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=seen, scale=scale)


@rule("transformer.chunked_scaled_dot_product_attention")
def attend_chunk(
    call: Call,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    page_table: Tensor,
    /,
    chunk_start_idx: int | None,
    chunk_start_idx_tensor: Tensor,
    scale: float | None,
    sliding_window_size: int | None,
    program_config: Any,
) -> Tensor:
    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, tables: torch.Tensor, start: Any) -> torch.Tensor:
        first = (chunk_start_idx or 0) if start is None else int(start)
        for chunk in (program_config.q_chunk_size, program_config.k_chunk_size) if program_config else ():
            if first % chunk:
                raise call.hazard(f"starts at {first}, inside a chunk of {chunk}. Silicon would give wrong values")
        users = zip(q, tables, strict=True)
        return torch.stack(
            [_attend(call, own, (k, v), table, first, scale, sliding_window_size) for own, table in users]
        )

    return call.compute(attend, query, keys, values, page_table, chunk_start_idx_tensor)


@rule("transformer.paged_scaled_dot_product_attention_decode")
def attend_step(
    call: Call,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    page_table: Tensor,
    /,
    cur_pos_tensor: Tensor,
    scale: float | None,
    sliding_window_size: int | None,
) -> Tensor:
    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, tables: Any, positions: Any) -> torch.Tensor:
        y = torch.full_like(q, torch.nan)  # the kernel leaves the rows of a skipped user as it finds them
        for user in (positions != SKIP).nonzero().flatten():
            own, first = q[0, user, :, None], int(positions[user])
            y[0, user] = _attend(call, own, (k, v), tables[user], first, scale, sliding_window_size)[:, 0]
        return y

    return call.compute(attend, query, keys, values, page_table, cur_pos_tensor)


@rule("experimental.nlp_create_qkv_heads_decode", ignore="overlap_qk_coregrid")
def split_heads(call: Call, tensor: Tensor, /, num_heads: int, num_kv_heads: int | None) -> Any:
    counts = [num_heads, num_kv_heads or num_heads, num_kv_heads or num_heads]

    def split(x: torch.Tensor) -> Any:
        return x[0].unflatten(-1, (sum(counts), -1)).split_with_sizes(counts, 2)

    return call.compute(split, tensor, traits=Traits(padding=math.nan))  # the kernel writes only the heads' own rows


@rule("experimental.nlp_concat_heads_decode")
def concat_heads(call: Call, tensor: Tensor, /, num_heads: int) -> Tensor:
    """The result has a whole tile of users, of which only the given ones are written."""
    shape = tuple(call.run().shape)
    return call.compute(lambda x: embed(x[:, :, :num_heads].flatten(2), shape, torch.nan), tensor)
