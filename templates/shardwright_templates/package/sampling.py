"""Chooses the next token from logits, on the host."""

import math
from dataclasses import dataclass

import torch

from ._runtime import Unplanned


@dataclass(frozen=True)
class Sampler:
    """As in transformers: the temperature first, then top-k, then top-p. A temperature of 0 is greedy."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    generator: torch.Generator | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, int | float) and 0 <= self.temperature < math.inf):
            raise Unplanned(f"`temperature` must be 0 or more, and is {self.temperature!r}.")
        if self.top_k is not None and not (isinstance(self.top_k, int) and self.top_k >= 0):
            raise Unplanned(f"`top_k` must be a whole number, or 0 for all tokens, and is {self.top_k!r}.")
        if not (isinstance(self.top_p, int | float) and 0 <= self.top_p <= 1):
            raise Unplanned(f"`top_p` must be from 0 to 1, and is {self.top_p!r}.")

    @property
    def reach(self) -> float:
        """How many of the largest logits it needs."""
        return 1 if self.temperature == 0 else self.top_k or math.inf

    def choose(self, logits: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """One of `ids` for each row. Of equal logits the lowest id comes first, as in `torch.argmax`."""
        ids, order = ids.sort(-1)
        logits, order = logits.float().gather(-1, order).sort(dim=-1, descending=True, stable=True)
        ids = ids.gather(-1, order)
        if self.temperature == 0:
            return ids[:, 0]
        shifted = (logits - logits[:, :1])[:, : self.top_k or None]
        chances = (shifted.double() / self.temperature).softmax(-1)
        is_kept = chances.cumsum(-1) - chances < self.top_p
        is_kept[:, 0] = True
        return ids.gather(-1, torch.multinomial(chances * is_kept, 1, generator=self.generator))[:, 0]
