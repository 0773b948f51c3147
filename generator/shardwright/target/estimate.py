"""A rough model of time, good for ranking plans. No card has calibrated it. See docs/layouts.md."""

from shardwright.target.hardware import Chip, Fidelity, Topology

PROGRAM_SECONDS = 20e-6  # to launch one device program
HOST_SYNC_SECONDS = 100e-6  # for the host to wait for every chip
COMPUTE_SHARE = 0.5  # of a published peak, that a real kernel is taken to reach
DRAM_SHARE = 0.7
LINK_SHARE = 0.8

_PASSES: dict[Fidelity, int] = {"lofi": 1, "hifi2": 2, "hifi3": 3, "hifi4": 4}


def work_seconds(
    chip: Chip, *, programs: int, dram_bytes: float, flops: float = 0, fidelity: Fidelity = "hifi4"
) -> float:
    """Arithmetic and DRAM traffic overlap, so the slower of the two counts."""
    compute = flops * _PASSES[fidelity] / (chip.arch.core_flops * chip.cores * COMPUTE_SHARE)
    dram = dram_bytes / (chip.arch.dram_bytes_per_second * DRAM_SHARE)
    return programs * PROGRAM_SECONDS + max(compute, dram)


def link_seconds(chip: Chip, *, received_bytes: float, hops: int, links: int, topology: Topology = "line") -> float:
    """The end of a line receives everything from one side, and a chip of a ring receives half from each."""
    directions = 2 if topology == "ring" else 1
    rate = chip.arch.link_bytes_per_second * LINK_SHARE * links * directions
    return received_bytes / rate + hops / directions * chip.arch.hop_seconds
