"""Reads and checks what a caller gives a language model, before anything reaches its cache."""

from itertools import combinations
from typing import Any

import torch

from ._runtime import Unplanned


def integers(given: Any, name: str) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(list(given) if isinstance(given, range | set) else given).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise Unplanned(f"`{name}` must be integers, in a tensor or a list, and is {type(given).__name__}.") from None
    if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool):
        raise Unplanned(f"`{name}` must be integers, and is {tensor.dtype}.")
    return tensor.long()


def one_each(given: Any, name: str, count: int | None = None) -> list[int]:
    """From a number, [B] or [B, 1]."""
    tensor = integers(given, name)
    if tensor.shape[1:] not in ((), (1,)) or not tensor.numel() or count not in (None, tensor.numel()):
        wanted = f"each of the {count} rows" if count else "each user"
        raise Unplanned(f"`{name}` must have one number for {wanted}, and has the shape {list(tensor.shape)}.")
    return tensor.flatten().tolist()


def is_listed(input_ids: Any) -> bool:
    """Whether it is a list of prompts, which may differ in length."""
    return isinstance(input_ids, list | tuple) and all(
        isinstance(row, list | tuple | torch.Tensor) for row in input_ids
    )


def read_prompts(input_ids: Any, attention_mask: Any) -> list[list[int]]:
    """Without the padding that the mask marks."""
    if is_listed(input_ids):
        rows = [integers(row, "input_ids") for row in input_ids]
    else:
        rows = list(torch.atleast_2d(integers(input_ids, "input_ids")))
    if not rows or any(row.ndim != 1 for row in rows):
        raise Unplanned("`input_ids` must be [batch, tokens], or a list of prompts that each have one dim.")
    if attention_mask is not None:
        masks = attention_mask if is_listed(attention_mask) else torch.atleast_2d(torch.as_tensor(attention_mask))
        masks = [torch.as_tensor(mask).cpu() for mask in masks]
        if [mask.shape for mask in masks] != [row.shape for row in rows] or any((m * m != m).any() for m in masks):
            raise Unplanned(
                "`attention_mask` must have the shape of `input_ids`, with 1 for a token and 0 for padding."
            )
        rows = [row[mask.bool()] for row, mask in zip(rows, masks, strict=True)]
    if empty := [number for number, row in enumerate(rows) if not len(row)]:
        raise Unplanned(f"prompt {empty[0]} has no tokens. Give each at least one, such as the model's first token.")
    return [row.tolist() for row in rows]


def require_known(tokens: list[int], vocabulary: int) -> None:
    for token in (min(tokens), max(tokens)):
        if not 0 <= token < vocabulary:
            raise Unplanned(f"token {token} is outside the vocabulary of {vocabulary}. Use the model's own tokenizer.")


def read_page_table(page_table: Any, needed: list[int], pages: int) -> list[list[int]]:
    """The first `needed` pages of each row. The entries after those may be anything."""
    table = integers(page_table, "page_table")
    if table.ndim != 2 or len(table) != len(needed) or table.shape[1] < max(needed):
        wanted = f"[{len(needed)}, {max(needed)} or more]"
        raise Unplanned(f"`page_table` must be {wanted} for these sequences, and is {list(table.shape)}.")
    rows = [row[:count] for row, count in zip(table.tolist(), needed, strict=True)]
    for number, row in enumerate(rows):
        if min(row) < 0 or max(row) >= pages or len(set(row)) < len(row):
            raise Unplanned(f"row {number} of `page_table` must list different pages from 0 to {pages - 1}.")
    return rows


def require_own_last_pages(tables: list[list[int]]) -> None:
    """A decode step writes to those."""
    for number, table in enumerate(tables):
        if sum(table[-1] in other for other in tables) > 1:
            raise Unplanned(f"row {number} of `page_table` writes to page {table[-1]}, which another row has too.")


def require_common_prefixes(tables: list[list[int]], rows: list[list[int]], size: int, short: int | None) -> None:
    """Prompts that share a page must fill it alike. LongRoPE gives those of more than `short` tokens other keys."""
    for first, second in combinations(range(len(rows)), 2):
        if not (shared := {*tables[first]} & {*tables[second]}):
            continue
        places = [place for place, page in enumerate(tables[first]) if page in shared]
        end, both = (places[-1] + 1) * size, f"rows {first} and {second} of `page_table` share page"
        is_aligned = all(tables[second][place : place + 1] == [tables[first][place]] for place in places)
        if not is_aligned or rows[first][:end] != rows[second][:end]:
            raise Unplanned(f"{both} {tables[first][places[-1]]}, and their prompts differ before its end.")
        if short and (len(rows[first]) > short) != (len(rows[second]) > short):
            raise Unplanned(f"{both} {min(shared)}, and LongRoPE gives only the one past {short} tokens other keys.")
