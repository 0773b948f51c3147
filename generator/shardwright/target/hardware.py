"""What ttnn 0.81.1 sees of each Tenstorrent system, and the units that its tensors are stored in."""

from dataclasses import dataclass
from typing import Literal

TILE = 32
# On a chip, for a product that reduces its own sums. A quarter of these loses its race on the simulator, and hangs.
LEAST_SCATTERING_FEATURES = 1024

FloatDType = Literal["bfloat16", "bfloat8_b", "float32"]
WeightDType = Literal[FloatDType, "bfloat4_b"]
DType = Literal[WeightDType, "uint32", "int32", "uint16"]  # the last three are of ids and indices
Layout = Literal["tile", "row_major"]
Topology = Literal["line", "ring"]
Fidelity = Literal["lofi", "hifi2", "hifi3", "hifi4"]

# bfloat8_b shares one exponent byte between 16 values, and exists in tiles only.
TILE_BYTES: dict[DType, int] = {
    "bfloat16": 2048,
    "bfloat8_b": 1088,
    "float32": 4096,
    "uint32": 4096,
    "bfloat4_b": 576,
    "int32": 4096,
    "uint16": 2048,
}
VALUE_BYTES: dict[DType, int] = {"bfloat16": 2, "float32": 4, "uint32": 4, "int32": 4, "uint16": 2}


def div_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return div_up(value, multiple) * multiple


@dataclass(frozen=True)
class Architecture:
    """Capacities are what ttnn's allocator reports. Rates are Tenstorrent's published peaks, not measurements."""

    name: str  # as in `mesh_device.arch().name`, in lower case
    l1_bytes: int  # per core, before `l1_small_size` is taken out
    dram_banks: int
    dram_bank_bytes: int
    dram_alignment: int
    dram_bytes_per_second: float
    link_bytes_per_second: float  # each way
    hop_seconds: float
    core_flops: float  # at LoFi

    @property
    def dram_bytes(self) -> int:
        return self.dram_banks * self.dram_bank_bytes


WORMHOLE = Architecture("wormhole_b0", 1_393_312, 12, 1_072_693_184, 32, 288e9, 12.5e9, 711e-9, 4.10e12)
BLACKHOLE = Architecture("blackhole", 1_461_120, 8, 4_277_141_376, 64, 512e9, 25e9, 515e-9, 5.53e12)


@dataclass(frozen=True)
class Chip:
    """An architecture with the grid of worker cores that harvesting and dispatch leave."""

    arch: Architecture
    columns: int
    rows: int

    @property
    def cores(self) -> int:
        return self.columns * self.rows


@dataclass(frozen=True)
class System:
    name: str
    chip: Chip
    shapes: tuple[tuple[int, int], ...]  # the ways to open all of it; the first is the default
    links: int  # usable between neighbours on an axis
    ring_lengths: tuple[int, ...] = ()  # a whole axis of one of these lengths wraps around
    matmul_grid: tuple[int, int] | None = None  # the most columns and rows of cores that its power supply allows

    @property
    def chips(self) -> int:
        rows, columns = self.shapes[0]
        return rows * columns

    def can_open(self, shape: tuple[int, int]) -> bool:
        """Whether `shape` is the system or a part of it, in either orientation."""
        short, long = sorted(shape)
        return any(short <= min(whole) and long <= max(whole) for whole in self.shapes)

    def wraps(self, shape: tuple[int, int], axis: int) -> bool:
        """Whether `axis` of a mesh of `shape` is a ring wherever in the system the mesh is placed.

        Four chips of a Galaxy may be its short axis, or half of its long one, depending on how they are opened.
        """
        placements = (whole[::order] for whole in self.shapes for order in (1, -1))
        lengths = {whole[axis] for whole in placements if shape[0] <= whole[0] and shape[1] <= whole[1]}
        return shape[axis] in self.ring_lengths and lengths == {shape[axis]}


SYSTEMS: dict[str, System] = {
    system.name: system
    for system in (
        System("n150", Chip(WORMHOLE, 8, 8), ((1, 1),), links=0),
        System("n300", Chip(WORMHOLE, 8, 8), ((1, 2),), links=1),
        System("t3k", Chip(WORMHOLE, 8, 8), ((2, 4), (1, 8)), links=1, ring_lengths=(8,)),
        System("galaxy", Chip(WORMHOLE, 8, 9), ((4, 8),), links=4, ring_lengths=(4, 8)),
        System("p150", Chip(BLACKHOLE, 11, 10), ((1, 1),), links=0),
        System("p300", Chip(BLACKHOLE, 11, 10), ((1, 2),), links=2),
        System("p150x4", Chip(BLACKHOLE, 11, 10), ((1, 4), (2, 2)), links=2, ring_lengths=(4,)),
        System("p150x8", Chip(BLACKHOLE, 11, 10), ((2, 4), (1, 8)), links=2),
        System("bh_galaxy", Chip(BLACKHOLE, 12, 10), ((4, 8),), links=2, ring_lengths=(4, 8), matmul_grid=(11, 10)),
    )
}
