"""Whether a mesh's fields agree with each other and with its system."""

from collections.abc import Iterator

from shardwright.manifest.mesh import MeshSpec, role_conflicts, unshareable
from shardwright.manifest.scalars import either
from shardwright.manifest.validation import Fault
from shardwright.target.hardware import SYSTEMS, System
from shardwright.target.shared_axes import can_be_shared

# Columns and rows of worker cores on a chip with none harvested.
_FULL_GRIDS = {"wormhole_b0": (8, 10), "blackhole": (14, 10)}
_MAX_LINKS = 4


def mesh_faults(mesh: MeshSpec) -> Iterator[Fault]:
    """Paths begin at the mesh."""
    system = SYSTEMS[mesh.system]
    shape = mesh.shape or system.shapes[0]
    if system.can_open(shape):
        yield from _ring_faults(mesh, system, shape)
    else:
        wholes = either(f"{rows}x{columns}" for rows, columns in system.shapes)
        larger = [other.name for other in SYSTEMS.values() if other.can_open(shape)]
        advice = f"Choose a smaller shape{f', or the system {either(larger)}' if larger else ''}."
        yield Fault(("shape",), f"{shape[0]}x{shape[1]} is not a part of {system.name}, which is {wholes}. {advice}")
    yield from _role_faults(mesh, shape)
    yield from _link_faults(mesh, system)
    yield from _chip_faults(mesh, system)


def _role_faults(mesh: MeshSpec, shape: tuple[int, int]) -> Iterator[Fault]:
    parallel = {} if mesh.parallel == "auto" else mesh.parallel
    if conflicts := [Fault(("parallel", role), message) for role, message in role_conflicts(parallel)]:
        yield from conflicts
        return
    for axis, chips in enumerate(shape):
        if sum(axis in axes for axes in parallel.values()) > 1 and not can_be_shared(chips):
            yield Fault(("parallel",), unshareable(axis, chips))


def _ring_faults(mesh: MeshSpec, system: System, shape: tuple[int, int]) -> Iterator[Fault]:
    if mesh.fabric == "ring" and not set(shape) & set(system.ring_lengths):
        why = f"only an axis of {either(system.ring_lengths)} chips" if system.ring_lengths else "no axis"
        message = f"a {shape[0]}x{shape[1]} mesh has no ring: on {system.name}, {why} wraps around. Use `fabric: line`."
        yield Fault(("fabric",), message)
    if mesh.collectives.topology == "ring" and mesh.fabric != "ring":
        message = "ring collectives would deadlock on a line fabric. Set `fabric: ring`, or use `topology: line`."
        yield Fault(("collectives", "topology"), message)


def _link_faults(mesh: MeshSpec, system: System) -> Iterator[Fault]:
    links = mesh.links or system.links
    if links > _MAX_LINKS:
        yield Fault(
            ("links",), f"no system has more than {_MAX_LINKS} links between neighbouring chips, so not {links}."
        )
    if links and (mesh.collectives.links or 0) > links:
        message = f"collectives cannot use {mesh.collectives.links} links: the mesh has {links}."
        yield Fault(("collectives", "links"), f"{message} Use fewer, or set the mesh's `links` if it has more.")


def _chip_faults(mesh: MeshSpec, system: System) -> Iterator[Fault]:
    arch = system.chip.arch
    columns, rows = _FULL_GRIDS[arch.name]
    if mesh.grid and (mesh.grid[0] > columns or mesh.grid[1] > rows):
        yield Fault(
            ("grid",), f"a chip of {system.name} has at most {columns} columns and {rows} rows of worker cores."
        )
    if mesh.l1_small_size + mesh.l1_reserve >= arch.l1_bytes:
        yield Fault(
            ("l1_small_size" if mesh.l1_small_size > mesh.l1_reserve else "l1_reserve",),
            f"`l1_small_size` ({mesh.l1_small_size:,}) and `l1_reserve` ({mesh.l1_reserve:,}) leave nothing of a "
            f"core's {arch.l1_bytes:,} bytes of L1. Both are bytes per core; lower them.",
        )
    if mesh.dram_reserve >= arch.dram_bytes:
        yield Fault(
            ("dram_reserve",), f"`dram_reserve` leaves nothing of a chip's {arch.dram_bytes:,} bytes. Lower it."
        )
