"""Folds the four projections of a decoder's one-headed attention into two.

With keys k = h Wk' + bk, the scores q k' are (q Wk) h' plus a term that is the same for every key, and which the
softmax ignores. The softmax's rows sum to 1, so the value projection can follow the weighted sum instead of
preceding it. The normed pixels h then serve as both keys and values, and chips exchange one tensor and not two.
"""

import torch


def query_weight(to_q: torch.Tensor, to_k: torch.Tensor) -> torch.Tensor:
    """As [in, out], which is how ttnn takes it."""
    return to_q.T @ to_k


def query_bias(to_q_bias: torch.Tensor, to_k: torch.Tensor, to_k_bias: torch.Tensor) -> torch.Tensor:
    """The keys' bias has no effect on the result, and is only taken out of the state dict."""
    return to_q_bias @ to_k


def output_weight(to_v: torch.Tensor, to_out: torch.Tensor) -> torch.Tensor:
    return (to_out @ to_v).T


def output_bias(to_v_bias: torch.Tensor, to_out: torch.Tensor, to_out_bias: torch.Tensor) -> torch.Tensor:
    return to_out @ to_v_bias + to_out_bias
