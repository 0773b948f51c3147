"""Attention, and the ops that shape and rotate its heads. Heads are [batch, heads, tokens, size]."""

from typing import Any

import torch
import torch.nn.functional as F

from shardwright.mock.call import Call, Tensor
from shardwright.mock.rules import rule
from shardwright.mock.shards import embed
from shardwright.target.hardware import TILE

_HIDES = -1e3  # an entry of a mask below this leaves its key no weight


def check_head_size(call: Call, size: float) -> None:
    if size % TILE:
        raise call.hazard(
            f"got a head size of {size:g}, and works in whole tiles. Silicon would give wrong values: "
            f"pad each head to a multiple of {TILE}"
        )


def _check_offset(call: Call, offset: int, queries: int, keys: int) -> None:
    if offset % TILE or offset + queries > keys:
        raise call.hazard(
            f"puts {queries} queries at offset {offset} among {keys} keys. Silicon would give wrong values: "
            f"start on a multiple of {TILE}, and end within the keys"
        )


def attend_heads(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    return F.scaled_dot_product_attention(q.contiguous(), k, v, **options)


@rule("transformer.scaled_dot_product_attention")
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    /,
    attn_mask: Tensor,
    is_causal: bool,
    scale: float | None,
    sliding_window_size: int | None = None,
    cu_window_seqlens: Tensor = None,
    windowed_q_token_offset: int = 0,
    windowed_q_token_offset_tensor: Tensor = None,
    output_concat_heads: bool = False,
) -> Tensor:
    queries, keys = query.shape[2], key.shape[2]

    def visible(boundaries: torch.Tensor | None, own_offset: torch.Tensor | None) -> torch.Tensor:
        """Which keys each query sees, in windows that are fixed or that slide."""
        offset = windowed_q_token_offset if own_offset is None else int(own_offset)
        _check_offset(call, offset, queries, keys)
        rows, columns = torch.arange(queries)[:, None] + offset, torch.arange(keys)
        if boundaries is not None:
            windows = [torch.bucketize(tokens, boundaries.flatten(), right=True) for tokens in (rows, columns)]
            seen = windows[0] == windows[1]
        else:
            size = sliding_window_size or 0
            seen = rows - columns < size if is_causal else (rows - columns).abs() <= size // 2
        return seen & (columns <= rows) if is_causal else seen

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        y = attend_heads(q, k, v, attn_mask=mask, is_causal=is_causal and mask is None, scale=scale)
        return y.transpose(1, 2) if output_concat_heads else y

    result = call.run()
    if attn_mask is not None and keys % TILE and call.session.values and not call.traits(attn_mask).padding < _HIDES:
        raise call.hazard(
            f"got a mask for {keys} keys whose tile padding hides nothing. Silicon would attend to the padding: "
            "fill it with a large negative number, by ttnn.fill_implicit_tile_padding"
        )
    if cu_window_seqlens is None and not sliding_window_size:
        return call.compute(attend, query, key, value, attn_mask)
    if attn_mask is not None:
        raise call.unwrapped("both a mask and windows")
    known = call.values(query) is not None  # a mask for unknown values would cost memory for nothing
    masks = call.evaluate(visible, cu_window_seqlens, windowed_q_token_offset_tensor) if known else None
    return call.store(result, masks and call.evaluate(attend, query, key, value, masks))


@rule("transformer.joint_scaled_dot_product_attention", ignore="joint_strategy")
def joint_attention(
    call: Call,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    joint_q: Tensor,
    joint_k: Tensor,
    joint_v: Tensor,
    /,
    scale: float | None,
) -> Any:
    def attend(*parts: torch.Tensor) -> Any:
        queries, keys, values = (torch.cat(parts[index::3], 2) for index in range(3))
        return attend_heads(queries, keys, values, scale=scale).split_with_sizes([q.shape[2], joint_q.shape[2]], 2)

    return call.compute(attend, q, k, v, joint_q, joint_k, joint_v)


@rule("experimental.nlp_create_qkv_heads", "transformer.split_query_key_value_and_split_heads")
def split_heads(
    call: Call,
    tensor: Tensor,
    separate_kv: Tensor,
    /,
    num_heads: int,
    num_kv_heads: int | None,
    transpose_k_heads: bool = False,
    transpose_key: bool = False,
) -> Any:
    counts = [num_heads, *[num_heads if num_kv_heads is None else num_kv_heads] * 2]
    check_head_size(call, tensor.shape[-1] / (sum(counts) if separate_kv is None else num_heads))

    def split(x: torch.Tensor, kv: torch.Tensor | None) -> Any:
        x = x if kv is None else torch.cat([x, kv], -1)
        q, k, v = x.reshape(x.shape[0], x.shape[-2], sum(counts), -1).transpose(1, 2).split_with_sizes(counts, 1)
        return q, k.mT if transpose_k_heads or transpose_key else k, v

    return call.compute(split, tensor, separate_kv)


@rule("experimental.nlp_concat_heads", "transformer.concatenate_heads")
def concat_heads(call: Call, tensor: Tensor, /) -> Tensor:
    check_head_size(call, tensor.shape[-1])
    return call.move(lambda x: x.transpose(1, 2), tensor)


def _swap_halves(x: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def turned_by(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    """The kernels multiply every tile by the matrix's first."""
    return (torch.unflatten(x, -1, (-1, TILE)) @ matrix.flatten(0, -2)[:TILE, :TILE]).flatten(-2)


def _rotate(call: Call, x: torch.Tensor, turned: torch.Tensor, *tables: torch.Tensor, token: int | None) -> Any:
    """Each row takes its own row of the tables, or all take that of `token`. The result may show its tile padding."""
    rows = slice(x.shape[-2]) if token is None else slice(token, token + 1)
    cos, sin = (table[..., rows, :] for table in tables)
    return embed(x * cos + turned * sin, tuple(call.run().shape), 0.0)


@rule("experimental.rotary_embedding", "experimental.rotary_embedding_hf")
def rotary_halves(
    call: Call,
    tensor: Tensor,
    cos: Tensor,
    sin: Tensor,
    /,
    token_index: int | None = None,
    is_decode_mode: bool = False,
) -> Tensor:
    check_head_size(call, tensor.shape[-1])
    token = 0 if is_decode_mode else token_index
    return call.compute(lambda x, *tables: _rotate(call, x, _swap_halves(x), *tables, token=token), tensor, cos, sin)


@rule("experimental.rotary_embedding_llama")
def rotary_pairs(call: Call, tensor: Tensor, cos: Tensor, sin: Tensor, turn: Tensor, /, is_decode_mode: bool) -> Tensor:
    check_head_size(call, tensor.shape[-1])

    def rotate(x: torch.Tensor, matrix: torch.Tensor, *tables: torch.Tensor) -> Any:
        return _rotate(call, x, turned_by(x, matrix), *tables, token=0 if is_decode_mode else None)

    return call.compute(rotate, tensor, turn, cos, sin)


@rule("experimental.rotate_half")
def rotate_half(call: Call, tensor: Tensor, /) -> Tensor:
    return call.move(_swap_halves, tensor)


@rule("alt_complex_rotate90")
def rotate_pairs(call: Call, tensor: Tensor, /) -> Tensor:
    return call.move(lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1), tensor)
