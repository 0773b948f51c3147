"""What a kernel costs, and how the times of a chip's units add up."""

from typing import Literal, NamedTuple

from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, Fidelity

# `cores` is work other than multiplying: reading pages, gathering patches, and statistics.
Bound = Literal["launch", "arithmetic", "cores", "dram", "links", "host"]

LAUNCH_SECONDS = 10e-6  # between two programs. Published times are of kernels alone, so this is not fitted

_PASSES: dict[Fidelity, int] = {"lofi": 1, "hifi2": 2, "hifi3": 3, "hifi4": 4}
_PASS_CYCLES = 16  # to multiply two tiles


class Cost(NamedTuple):
    seconds: float = 0.0
    bound: Bound = "launch"
    roofline: float = 0.0  # the seconds that its arithmetic, DRAM traffic or link traffic take at the published peaks
    is_backed: bool = True  # by published times of this kernel on this architecture

    def then(self, other: "Cost") -> "Cost":
        longer = self if self.seconds >= other.seconds else other
        return Cost(
            self.seconds + other.seconds,
            longer.bound,
            self.roofline + other.roofline,
            self.is_backed and other.is_backed,
        )

    def times(self, count: float) -> "Cost":
        return self._replace(seconds=count * self.seconds, roofline=count * self.roofline)

    def backed_if(self, condition: bool) -> "Cost":
        return self if condition else self._replace(is_backed=False)

    def launched(self, programs: int) -> "Cost":
        return self.then(Cost(programs * LAUNCH_SECONDS))


def slowest(*parts: Cost) -> Cost:
    """Of limits on one flow of data, such as a link and the DRAM behind it."""
    seconds, bound, _, _ = max(parts)
    return Cost(seconds, bound, max(part.roofline for part in parts), all(part.is_backed for part in parts))


def at_once(chip: Chip, *parts: Cost) -> Cost:
    """Of units that work side by side. The slowest sets the time, and others that come close to it add some."""
    power = rates_of(chip).overlap
    longest = slowest(*parts)
    shares = sum((part.seconds / longest.seconds) ** power for part in parts if part.seconds)
    return longest._replace(seconds=longest.seconds * shares ** (1 / power))


def kernel(chip: Chip, *parts: Cost) -> Cost:
    """One program whose cores work together, without its launch."""
    return at_once(chip, *parts).then(Cost(rates_of(chip).start_cycles * cycle_seconds(chip)))


def stream_start(chip: Chip) -> Cost:
    """Of a kernel whose cores work alone."""
    return Cost(rates_of(chip).stream_start_cycles * cycle_seconds(chip))


def cycle_seconds(chip: Chip) -> float:
    return 2 * TILE**3 / _PASS_CYCLES / chip.arch.core_flops


def on_cores(chip: Chip, cycles: float) -> Cost:
    """`cycles` are those of the busiest core."""
    return Cost(cycles * cycle_seconds(chip), "cores")


def in_dram(chip: Chip, moved_bytes: float, share: float | None = None) -> Cost:
    at_peak = moved_bytes / chip.arch.dram_bytes_per_second
    return Cost(at_peak / (share or rates_of(chip).dram_share), "dram", at_peak)


class Arithmetic(NamedTuple):
    """How a kernel multiplies. `tile_bytes` is the mean of its two operands'."""

    fidelity: Fidelity
    tile_bytes: float = TILE_BYTES["bfloat16"]

    def of(self, chip: Chip, busiest: float, needed: float) -> Cost:
        """The busiest core multiplies `busiest` pairs of tiles, and the result needs `needed` in all."""
        passes = _PASS_CYCLES * _PASSES[self.fidelity]
        cycles = passes + rates_of(chip).operand_cycles * self.tile_bytes / TILE_BYTES["bfloat16"]
        cycle = cycle_seconds(chip)
        return Cost(busiest * cycles * cycle, "arithmetic", needed * passes * cycle / chip.cores)
