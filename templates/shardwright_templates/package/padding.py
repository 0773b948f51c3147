"""Pads attention weights so that any heads divide over any chips, with no change to the result.

Weights are as torch has them, [out_features, in_features]. For a layer written by hand:

    layout = padding.HeadLayout.fewest(heads=28, kv_heads=4, head_dim=128, chips=8)
    qkv_weight = padding.fuse_qkv(q.weight, k.weight, v.weight, layout)  # split dim 0 over the chips
    qkv_bias = padding.fuse_qkv(q.bias, k.bias, v.bias, layout)
    o_weight = padding.pad_output(o.weight, layout)  # split dim 1
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from .head_layout import TILE, HeadLayout

__all__ = ["HeadLayout", "fuse_qkv", "pad_fused_qkv", "pad_kv", "pad_norm", "pad_output", "pad_query", "pad_sequence"]


def pad_query(tensor: torch.Tensor, layout: HeadLayout) -> torch.Tensor:
    """A query projection's weight or bias, with zeros for the added heads and at the end of each head."""
    return _arrange(tensor, layout.heads, layout.query_order, layout)


def pad_kv(tensor: torch.Tensor, layout: HeadLayout) -> torch.Tensor:
    """A key or value projection's weight or bias, with each head repeated for the chips that need it."""
    return _arrange(tensor, layout.kv_heads, layout.kv_order, layout)


def fuse_qkv(
    q: torch.Tensor | None, k: torch.Tensor | None, v: torch.Tensor | None, layout: HeadLayout
) -> torch.Tensor:
    """Three weights or biases as one, in which each chip's shard is its q heads, its k heads, then its v heads.

    None stands for a bias that the model does not have.
    """
    given = next((tensor for tensor in (q, k, v) if tensor is not None), None)
    if given is None:
        raise ValueError("q, k and v are all None. A model without any of their biases needs no fused one.")

    def or_zeros(tensor: torch.Tensor | None, heads: int) -> torch.Tensor:
        return given.new_zeros(heads * layout.head_dim, *given.shape[1:]) if tensor is None else tensor

    parts = [pad_query(or_zeros(q, layout.heads), layout)]
    parts += [pad_kv(or_zeros(tensor, layout.kv_heads), layout) for tensor in (k, v)]
    return torch.cat([part.unflatten(0, (layout.chips, -1)) for part in parts], dim=1).flatten(0, 1)


def pad_fused_qkv(qkv: torch.Tensor, layout: HeadLayout) -> torch.Tensor:
    """As `fuse_qkv`, from a weight or bias that stacks all of q, all of k, then all of v."""
    queries, keys = layout.heads * layout.head_dim, layout.kv_heads * layout.head_dim
    return fuse_qkv(qkv[:queries], qkv[queries : queries + keys], qkv[queries + keys :], layout)


def pad_output(weight: torch.Tensor, layout: HeadLayout) -> torch.Tensor:
    """The output projection's weight, with zero columns for all padding."""
    return pad_query(weight.T, layout).T


def pad_norm(weight: torch.Tensor, layout: HeadLayout, *, unit_offset: bool = False) -> torch.Tensor:
    """A q or k norm's weight as [1, padded_head_dim]. With `layout.norm_eps`, it gives the norm of the true size."""
    scaled = (weight + 1 if unit_offset else weight) * (layout.head_dim / layout.padded_head_dim) ** 0.5
    return F.pad(scaled.reshape(1, layout.head_dim), (0, layout.padded_head_dim - layout.head_dim))


def pad_sequence(tokens: torch.Tensor, chips: int) -> torch.Tensor:
    """[..., S, D] with zero tokens at the end, so that each chip gets whole tiles. Attention must not see them."""
    return F.pad(tokens, (0, 0, 0, -tokens.shape[-2] % (TILE * chips)))


def _arrange(tensor: torch.Tensor, count: int, order: Sequence[int | None], layout: HeadLayout) -> torch.Tensor:
    if tensor.shape[0] != count * layout.head_dim:
        expected = f"{count} heads of {layout.head_dim} make {count * layout.head_dim} features"
        raise ValueError(f"{expected}, and this tensor has {tensor.shape[0]}.")
    padded = tensor.new_zeros(count + 1, layout.padded_head_dim, *tensor.shape[1:])  # the last head is the padding
    padded[:count, : layout.head_dim] = tensor.unflatten(0, (count, layout.head_dim))
    return padded[[count if head is None else head for head in order]].flatten(0, 1)
