"""Times from totals alone, for choices that are made before a layer's calls are known. `costs/` prices calls."""

from shardwright.target.costs.cost import LAUNCH_SECONDS, Arithmetic, in_dram
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE, Chip, Fidelity, Topology

PROGRAM_SECONDS = LAUNCH_SECONDS
HOST_SYNC_SECONDS = 100e-6  # for the host to wait for every chip. No time is published


def work_seconds(
    chip: Chip, *, programs: int, dram_bytes: float, flops: float = 0, fidelity: Fidelity = "hifi4"
) -> float:
    """Arithmetic and DRAM traffic overlap, so the slower of the two counts."""
    products = flops / (2 * TILE**3)
    arithmetic = Arithmetic(fidelity).of(chip, products / chip.cores, products)
    return programs * LAUNCH_SECONDS + max(arithmetic.seconds, in_dram(chip, dram_bytes).seconds)


def link_seconds(chip: Chip, *, received_bytes: float, hops: int, links: int, topology: Topology = "line") -> float:
    """The end of a line receives everything from one side, and a chip of a ring receives half from each."""
    directions = 2 if topology == "ring" else 1
    rate = chip.arch.link_bytes_per_second * rates_of(chip).gather_share * links * directions
    return received_bytes / rate + hops / directions * chip.arch.hop_seconds
