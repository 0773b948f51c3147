"""The mesh that a file was planned for, checked against the one that is open."""

from collections.abc import Sequence
from dataclasses import dataclass

import ttnn

from .errors import Unplanned

_L1_SMALL_ALIGNMENT = 64  # at most; ttnn rounds `l1_small_size` up


@dataclass(frozen=True)
class Mesh:
    name: str
    arch: str
    shape: tuple[int, int]
    grid: tuple[int, int]  # columns and rows of worker cores
    ring: bool = False  # whether collectives go round a ring
    # The layers do not insist on the rest. It only tells apart meshes that could all run on a device.
    fabric: str = "line"
    l1_small_size: int = 32768
    system_chips: int | None = None  # if the mesh is only a part of its system
    turns: tuple[tuple[str, ...], ...] = ()  # the modules of each, where not all fit in DRAM together

    def __str__(self) -> str:
        return f"mesh `{self.name}` ({_describe(self.arch, self.shape, self.grid, self.ring)})"

    def differences(self, device: ttnn.MeshDevice) -> list[str]:
        """The manifest fields that do not describe `device`."""
        arch, shape, grid, ring = _inspect(device)
        agrees = {"system": arch == self.arch, "shape": shape == self.shape, "grid": grid == self.grid}
        agrees["fabric"] = ring or not self.ring
        return [field for field, is_same in agrees.items() if not is_same]

    def likeness(self, device: ttnn.MeshDevice) -> tuple[bool, ...]:
        """What else this mesh has in common with a `device` that it can run on, the weightiest first."""
        *_, ring = _inspect(device)
        l1_small_size = ttnn.get_memory_view(device, ttnn.BufferType.L1_SMALL).total_bytes_per_bank
        return (
            self.ring,
            0 <= l1_small_size - self.l1_small_size < _L1_SMALL_ALIGNMENT,
            ttnn.get_num_devices() == (self.system_chips or self.shape[0] * self.shape[1]),
            ring == (self.fabric == "ring"),
        )

    def check(self, device: ttnn.MeshDevice, layer: str) -> None:
        if fields := self.differences(device):
            raise Unplanned(
                f"{layer} was planned for {self}, and this device is {_describe(*_inspect(device))}. Open the device "
                f"as planned, or set `{'` and `'.join(fields)}` of the mesh in the manifest and generate again."
            )


def choose_mesh(meshes: Sequence[Mesh], device: ttnn.MeshDevice) -> str:
    """The name of the mesh that can run on `device` and is most like it."""
    matches = [mesh for mesh in meshes if not mesh.differences(device)]
    if len(matches) > 1:
        best = max(mesh.likeness(device) for mesh in matches)
        matches = [mesh for mesh in matches if mesh.likeness(device) == best]
    found = _describe(*_inspect(device))
    if not matches:
        planned = "; ".join(map(str, meshes))
        raise Unplanned(f"nothing was planned for {found}, only for {planned}. Add the mesh to the manifest.")
    if len(matches) > 1:
        names = " and ".join(f"`{mesh.name}`" for mesh in matches)
        raise Unplanned(
            f"{names} were all planned for this device ({found}), and its system, fabric and `l1_small_size` favour "
            "none of them. Import the one that you mean by its name."
        )
    return matches[0].name


def _inspect(device: ttnn.MeshDevice) -> tuple[str, tuple[int, int], tuple[int, int], bool]:
    if not isinstance(device, ttnn.MeshDevice):
        raise TypeError(
            f"`mesh_device` must be an open mesh, as from ttnn.open_mesh_device, not {type(device).__name__}."
        )
    grid, fabric = device.compute_with_storage_grid_size(), ttnn.get_fabric_config().name
    ring = "RING" in fabric or "TORUS" in fabric
    return device.arch().name.lower(), (device.shape[0], device.shape[1]), (grid.x, grid.y), ring


def _describe(arch: str, shape: tuple[int, int], grid: tuple[int, int], ring: bool) -> str:
    return f"{shape[0]}x{shape[1]} {arch} with {grid[0]}x{grid[1]} cores{' on a ring fabric' if ring else ''}"
