"""Judges a result by three measures, since each misses something."""

import math
from dataclasses import dataclass

import torch

# Correlation misses a wrong scale, and the relative error a few wrong entries among millions.
WORST_ENTRY_FACTOR = 5
CORRELATION_SHARE = 0.1  # of the tolerance, that the correlation may fall short of 1
LEAST_VARIATION = 0.1  # below this fraction of their size, values are as good as constant and correlate with nothing
_PIECE = 1 << 17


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


def compare(result: torch.Tensor, expected: torch.Tensor, usual_size: float = 0) -> Comparison:
    """Goes through both in pieces, since a whole image in float64 would take gigabytes.

    `usual_size` is for results of so few values that they may be near 0, or near each other, by chance. Errors are
    then relative to at least that root mean square, and there is no correlation.
    """
    totals, peaks, places = torch.zeros(6, dtype=torch.float64), [], []
    pieces = (torch.split(tensor.flatten(), _PIECE) for tensor in (result, expected))
    for index, pair in enumerate(zip(*pieces, strict=True)):
        a, b = (piece.double() for piece in pair)
        difference = (a - b).abs()
        totals += torch.stack([a.sum(), b.sum(), a @ a, b @ b, a @ b, difference @ difference])
        peaks.append([float(difference.max()), float(b.abs().max())])
        places.append(index * _PIECE + int(difference.argmax()))
    sum_a, sum_b, aa, bb, ab, squared_error = totals.tolist()
    count, correlation = expected.numel(), None
    if not usual_size and (variation := bb - sum_b**2 / count) > LEAST_VARIATION**2 * bb:
        correlation = (ab - sum_a * sum_b / count) / (math.sqrt(abs(aa - sum_a**2 / count) * variation) or 1)
    (worst, largest), (piece, _) = (part.tolist() for part in torch.tensor(peaks).max(0))
    at = tuple(places[piece] // math.prod(expected.shape[dim + 1 :]) % size for dim, size in enumerate(expected.shape))
    bb, largest = max(bb, count * usual_size**2), max(largest, usual_size)
    return Comparison(math.sqrt(squared_error / (bb or 1)), correlation, worst / (largest or 1), at)
