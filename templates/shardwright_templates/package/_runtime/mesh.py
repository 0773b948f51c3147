"""The mesh that a file was planned for, checked against the one that is open."""

from collections.abc import Sequence
from dataclasses import dataclass

import ttnn

from .errors import Unplanned


@dataclass(frozen=True)
class Mesh:
    name: str
    arch: str
    shape: tuple[int, int]
    grid: tuple[int, int]  # columns and rows of worker cores
    ring: bool = False  # whether collectives go round a ring

    def __str__(self) -> str:
        return f"mesh `{self.name}` ({_describe(self.arch, self.shape, self.grid, self.ring)})"

    def differences(self, device: ttnn.MeshDevice) -> list[str]:
        """The manifest fields that do not describe `device`."""
        arch, shape, grid, ring = _inspect(device)
        agrees = {"system": arch == self.arch, "shape": shape == self.shape, "grid": grid == self.grid}
        agrees["fabric"] = ring or not self.ring
        return [field for field, is_same in agrees.items() if not is_same]

    def check(self, device: ttnn.MeshDevice, layer: str) -> None:
        if fields := self.differences(device):
            raise Unplanned(
                f"{layer} was planned for {self}, and this device is {_describe(*_inspect(device))}. Open the device "
                f"as planned, or set `{'` and `'.join(fields)}` of the mesh in the manifest and generate again."
            )


def choose_mesh(meshes: Sequence[Mesh], device: ttnn.MeshDevice) -> str:
    """The name of the one mesh that `device` is."""
    matches = [mesh for mesh in meshes if not mesh.differences(device)]
    matches = [mesh for mesh in matches if mesh.ring] or matches
    found = _describe(*_inspect(device))
    if not matches:
        planned = "; ".join(map(str, meshes))
        raise Unplanned(f"nothing was planned for {found}, only for {planned}. Add the mesh to the manifest.")
    if len(matches) > 1:
        names = " and ".join(f"`{mesh.name}`" for mesh in matches)
        raise Unplanned(f"{names} were all planned for {found}. Import the one that you mean by its name.")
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
