"""The machines that ttsim simulates, and their cluster descriptors."""

from dataclasses import dataclass
from typing import Any

from shardwright.mock.descriptor import N150, N300, Place, describe_boards
from shardwright.mock.errors import MockError
from shardwright.target.hardware import BLACKHOLE, WORMHOLE, Architecture, Chip, System

Wire = tuple[int, int, int, int]  # a chip and its Ethernet channel, then the same at the other end


class NotSimulated(MockError):
    """ttsim has no machine like this mesh."""


@dataclass(frozen=True)
class Build:
    name: str  # as in the library's name
    arch: Architecture
    shapes: tuple[Place, ...]  # the ways to open all of it
    places: tuple[Place, ...] = ((0, 0),)  # each chip's column and row
    wires: tuple[Wire, ...] = ()
    links: int = 0
    ring_length: int | None = None

    @property
    def chips(self) -> int:
        return len(self.places)

    def holds(self, shape: Place) -> bool:
        short, long = sorted(shape)
        return any(short <= rows and long <= columns for rows, columns in self.shapes)


def _cables(*first_wires: Wire) -> tuple[Wire, ...]:
    """A cable between Wormholes has two wires, on neighbouring channels."""
    return tuple((a, at + step, b, to + step) for a, at, b, to in first_wires for step in (0, 1))


_WITHIN_T3K_BOARDS = _cables(*((chip, 8, chip + 4, 0) for chip in range(4)))
_BETWEEN_T3K_BOARDS = _cables((0, 6, 2, 6), (0, 14, 1, 14), (1, 0, 3, 0), (2, 14, 3, 14), (4, 6, 5, 6), (6, 6, 7, 6))

# Smallest first. The wires are those of the real boards, and ttsim delivers packets along no others.
BUILDS = (
    Build("wh", WORMHOLE, ((1, 1),)),
    Build("wh_x2", WORMHOLE, ((1, 2),), ((0, 0), (1, 0)), _cables((0, 8, 1, 0)), links=1),
    Build(
        "wh_x8",
        WORMHOLE,
        ((2, 4), (1, 8)),
        ((1, 0), (1, 1), (2, 0), (2, 1), (0, 0), (0, 1), (3, 0), (3, 1)),
        _WITHIN_T3K_BOARDS + _BETWEEN_T3K_BOARDS,
        links=1,
        ring_length=8,
    ),
    Build("bh", BLACKHOLE, ((1, 1),)),
)


def choose_build(system: System, chip: Chip, shape: Place, fabric: str, links: int) -> Build:
    """The smallest machine that has the mesh as a part. Every chip costs time, even an idle one."""
    rings = {length for length in shape if fabric == "ring" and length in system.ring_lengths}
    build = next((build for build in BUILDS if build.arch == chip.arch and build.holds(shape)), None)
    if build is None:
        raise NotSimulated(f"Shardwright simulates up to eight Wormholes or one Blackhole, not {shape[0]}x{shape[1]}")
    if build.chips > 1 and links > build.links:
        raise NotSimulated(f"it uses {links} links between neighbours, and the simulated machine has {build.links}")
    if rings - {build.ring_length}:
        raise NotSimulated(f"the simulated machine has no ring of {min(rings)} chips")
    return build


def describe_build(build: Build, on_pcie: int) -> dict[str, Any]:
    """`on_pcie` chips are attached to the host, and each of the others is reached through its board's first."""
    board = N150 if on_pcie == build.chips else N300
    cluster = describe_boards(build.arch.name, board, build.places, harvest_mask=0)
    cluster["ethernet_connections"] = [
        [{"chip": a, "chan": at}, {"chip": b, "chan": to}] for a, at, b, to in build.wires
    ]
    return cluster
