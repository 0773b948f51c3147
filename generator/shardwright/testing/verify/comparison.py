"""Judges a result by three measures, since each misses something."""

import math
from dataclasses import dataclass

import torch

# Correlation misses a wrong scale, and the relative error a few wrong entries among millions.
WORST_ENTRY_FACTOR = 5
CORRELATION_SHARE = 0.1  # of the tolerance, that the correlation may fall short of 1
LEAST_VARIATION = 0.1  # below this share of their size, values are as good as constant and correlate with nothing


@dataclass(frozen=True)
class Comparison:
    error: float  # the norm of the difference, over that of the expected values
    correlation: float | None
    worst_entry: float  # the largest difference, over the largest expected value
    worst_at: tuple[int, ...]

    def fault(self, tolerance: float) -> str | None:
        where = f"the largest difference is at {list(self.worst_at)}"
        if not math.isfinite(self.error):
            return f"it has a NaN or an infinity at {list(self.worst_at)}"
        if self.error > tolerance:
            return f"its relative error is {self.error:.2%}, and {tolerance:.2%} is allowed; {where}"
        if self.correlation is not None and self.correlation < (least := 1 - CORRELATION_SHARE * tolerance):
            return f"its correlation is {self.correlation:.5f}, and {least:.5f} is needed; {where}"
        if self.worst_entry > WORST_ENTRY_FACTOR * tolerance:
            return f"its entry at {list(self.worst_at)} is off by {self.worst_entry:.1%} of the largest value"
        return None


def compare(result: torch.Tensor, expected: torch.Tensor) -> Comparison:
    actual, wanted = result.float().flatten(), expected.float().flatten()
    difference = (actual - wanted).abs()
    worst = int(difference.argmax())
    size = _norm(wanted)
    error = _norm(difference) / (size or 1)
    worst_entry = float(difference[worst]) / (float(wanted.abs().max()) or 1)
    at = tuple(worst // math.prod(expected.shape[dim + 1 :]) % length for dim, length in enumerate(expected.shape))
    actual, wanted = actual - actual.mean(), wanted - wanted.mean()
    correlation = None
    if (variation := _norm(wanted)) > LEAST_VARIATION * size:
        correlation = float((actual * wanted).sum(dtype=torch.float64)) / ((_norm(actual) or 1) * variation)
    return Comparison(error, correlation, worst_entry, at)


def _norm(values: torch.Tensor) -> float:
    return math.sqrt(values.square().sum(dtype=torch.float64))
