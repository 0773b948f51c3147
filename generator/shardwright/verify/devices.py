"""Opens a mesh as a manifest describes it, at any level."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from shardwright.mock.mesh import mock_mesh
from shardwright.mock.opening import occupied_l1, part_of_system
from shardwright.mock.runtime_root import grid_override
from shardwright.simulator.mesh import simulated_mesh
from shardwright.steps.context import Mesh
from shardwright.verify.levels import DEVICE, MOCK, Level

DRAM_PAGE_BYTES = 4096


@contextmanager
def open_mesh(
    mesh: Mesh, *, level: Level = MOCK, card: bool = False, values: bool = True, wrappers: bool = True
) -> Iterator[Any]:
    """The mesh device, with `l1_reserve` and `dram_reserve` occupied.

    `card` is short for the level of a device. `values` and `wrappers` are the mock's.
    """
    with (
        _opening(mesh, DEVICE if card else level, values, wrappers) as device,
        occupied(device, l1_bytes=mesh.l1_reserve, dram_bytes=mesh.dram_reserve),
    ):
        yield device


def _opening(mesh: Mesh, level: Level, values: bool, wrappers: bool) -> AbstractContextManager[Any]:
    grid = (mesh.chip.columns, mesh.chip.rows)
    if level.name == "device":
        # ttnn's own choice of dispatch cores leaves the largest grid, and this cuts it down to the planned one.
        os.environ.update(grid_override(grid))
        return part_of_system(mesh.real_shape, mesh.fabric, mesh.l1_small_size)
    options: dict[str, Any] = {"fabric": mesh.fabric, "l1_small_size": mesh.l1_small_size, "links": mesh.links or None}
    if level.name == "simulator":
        return simulated_mesh(mesh.system.name, mesh.shape, grid=grid, simulator=level.simulator, **options)
    options.update(values=values, wrappers=wrappers, compile_kernels=level.name == "compile")
    return mock_mesh(mesh.system.name, mesh.shape, grid=grid, **options)


@contextmanager
def occupied(device: Any, *, l1_bytes: int = 0, dram_bytes: int = 0) -> Iterator[None]:
    """Takes memory that the rest of the pipeline would: L1 on each core, and DRAM on each chip. Nothing is written."""
    import ttnn

    with occupied_l1(device, l1_bytes), ExitStack() as stack:
        if (pages := dram_bytes // DRAM_PAGE_BYTES) > 0:
            shape, layout = ttnn.Shape([pages, DRAM_PAGE_BYTES // 4]), ttnn.ROW_MAJOR_LAYOUT
            tensor = ttnn.allocate_tensor_on_device(shape, ttnn.uint32, layout, device, ttnn.DRAM_MEMORY_CONFIG)
            stack.callback(tensor.deallocate)
        yield
