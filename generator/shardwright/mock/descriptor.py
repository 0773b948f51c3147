"""The cluster descriptor of each system, as Tenstorrent's user-mode driver reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.mock.errors import MockError
from shardwright.target.hardware import SYSTEMS

Place = tuple[int, int]


@dataclass(frozen=True)
class Board:
    name: str
    product_code: int
    chips: int


@dataclass(frozen=True)
class Wiring:
    board: Board
    wires: int  # between neighbours


N150 = Board("n150", 0x18, 1)
N300 = Board("n300", 0x14, 2)
P150 = Board("p150", 0x41, 1)
P300 = Board("p300", 0x45, 2)
WORMHOLE_TRAYS = Board("ubb", 0x35, 32)
BLACKHOLE_TRAYS = Board("ubb_blackhole", 0x47, 32)

WIRING = {
    "n150": Wiring(N150, 0),
    "n300": Wiring(N300, 2),
    "t3k": Wiring(N300, 2),
    "galaxy": Wiring(WORMHOLE_TRAYS, 4),
    "p150": Wiring(P150, 0),
    "p300": Wiring(P300, 2),
    "p150x4": Wiring(P150, 4),
    "p150x8": Wiring(P150, 2),
    "bh_galaxy": Wiring(BLACKHOLE_TRAYS, 2),
}

# The worker grid that each mask leaves, smallest first. Wormhole loses rows and Blackhole columns; dispatch takes one.
HARVEST_MASKS = {
    "wormhole_b0": {(8, 7): 0x03, (8, 8): 0x01, (8, 9): 0x00},
    "blackhole": {(11, 10): 0xC0, (12, 10): 0x80, (13, 10): 0x00},
}


def harvested_grid(system: str, grid: Place) -> Place:
    """The smallest grid that harvesting gives and that holds `grid`."""
    grids = HARVEST_MASKS[SYSTEMS[system].chip.arch.name]
    for columns, rows in grids:
        if 1 <= grid[0] <= columns and 1 <= grid[1] <= rows:
            return columns, rows
    columns, rows = max(grids)
    raise MockError(f"ttnn cannot mock a {grid[0]}x{grid[1]} grid on a {system}: its largest is {columns}x{rows}")


def describe_cluster(system: str, grid: Place) -> dict[str, Any]:
    arch, board = SYSTEMS[system].chip.arch.name, WIRING[system].board
    chips = _chip_ids(system)
    places = [(column, row) for row, column in chips]
    cluster = describe_boards(arch, board, places, HARVEST_MASKS[arch][harvested_grid(system, grid)])
    cluster["ethernet_connections"] = _connections(system, chips)
    if board in (WORMHOLE_TRAYS, BLACKHOLE_TRAYS):
        cluster.update(_tray_positions(board, chips))
    return cluster


def describe_boards(arch: str, board: Board, places: Sequence[Place], harvest_mask: int) -> dict[str, Any]:
    """All but the wires. `places` has each chip's column and row."""
    count = len(places)
    harvesting = {chip: {"noc_translation": True, "harvest_mask": harvest_mask} for chip in range(count)}
    if arch == "blackhole":
        for chip, masks in harvesting.items():
            masks["eth_harvesting_mask"] = 0x120
            masks["pcie_harvesting_mask"] = 1 if board is P300 and chip % 2 else 2
    if board is N300:
        boards = [[chip, chip + count // 2] for chip in range(count // 2)]
    else:
        boards = [list(range(first, first + board.chips)) for first in range(0, count, board.chips)]

    cluster: dict[str, Any] = {
        "arch": dict.fromkeys(range(count), arch),
        "chips": {chip: [*place, 0, 0] for chip, place in enumerate(places) if board in (N150, N300)},
        "chip_unique_ids": {chip: 1000 + chip for chip in range(count)},
        "chips_with_mmio": [{chip: chip} for chip in range(count // 2 if board is N300 else count)],
        "harvesting": harvesting,
        "boards": [
            [{"board_id": (board.product_code << 36) + number + 1}, {"board_type": board.name}, {"chips": members}]
            for number, members in enumerate(boards)
        ],
    }
    if board is P300:
        cluster["asic_locations"] = {chip: chip % 2 for chip in range(count)}
    return cluster


def _chip_ids(system: str) -> dict[Place, int]:
    rows, columns = SYSTEMS[system].shapes[0]
    places = [(row, column) for row in range(rows) for column in range(columns)]
    if system == "t3k":  # the four inner chips own the PCIe links, and take the low ids
        places.sort(key=lambda place: (place[1] in (0, 3), place[0], place[1] > 1))
    return {place: chip for chip, place in enumerate(places)}


def _connections(system: str, chips: dict[Place, int]) -> list[list[dict[str, int]]]:
    rows, columns = SYSTEMS[system].shapes[0]
    channels = [iter(range(16)) for _ in chips]
    connections = []
    for (row, column), chip in chips.items():
        for other, length in (((row, column + 1), columns), ((row + 1, column), rows)):
            if length in SYSTEMS[system].ring_lengths:
                other = (other[0] % rows, other[1] % columns)
            for _ in range(WIRING[system].wires if other in chips else 0):
                connections.append([{"chip": end, "chan": next(channels[end])} for end in (chip, chips[other])])
    return connections


def _tray_positions(board: Board, chips: dict[Place, int]) -> dict[str, Any]:
    """A Galaxy is four trays of eight chips, and a bus id is tray plus slot."""
    trays = (0xC0, 0x80, 0x00, 0x40) if board is WORMHOLE_TRAYS else (0x00, 0x40, 0xC0, 0x80)
    slots = {chip: 1 + min(row, 3 - row) + 4 * min(column, 7 - column) for (row, column), chip in chips.items()}
    buses = {chip: hex(trays[2 * (row >= 2) + (column >= 4)] + slots[chip]) for (row, column), chip in chips.items()}
    return {"asic_locations": slots, "chip_to_bus_id": buses}
