"""Opens a mesh as a manifest describes it, on the mock or on a card."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from shardwright.planning.context import Mesh
from shardwright.testing.mock.mesh import mock_mesh

DRAM_PAGE_BYTES = 4096


@contextmanager
def open_mesh(mesh: Mesh, *, card: bool = False, values: bool = True, wrappers: bool = True) -> Iterator[Any]:
    """The mesh device, with `l1_reserve` and `dram_reserve` occupied. `values` and `wrappers` are the mock's."""
    opening = (
        _card(mesh)
        if card
        else mock_mesh(
            mesh.system.name,
            mesh.shape,
            fabric=mesh.fabric,
            l1_small_size=mesh.l1_small_size,
            grid=(mesh.chip.columns, mesh.chip.rows),
            links=mesh.links or None,
            values=values,
            wrappers=wrappers,
        )
    )
    with opening as device, ExitStack() as stack:
        for tensor in _reserves(mesh, device):
            stack.callback(tensor.deallocate)
        yield device


@contextmanager
def _card(mesh: Mesh) -> Iterator[Any]:
    import ttnn

    with ExitStack() as stack:
        if mesh.chips > 1:
            fabrics = ttnn.FabricConfig
            ttnn.set_fabric_config(fabrics.FABRIC_1D_RING if mesh.fabric == "ring" else fabrics.FABRIC_1D)
            stack.callback(ttnn.set_fabric_config, fabrics.DISABLED)
        device = ttnn.open_mesh_device(ttnn.MeshShape(*mesh.shape), l1_small_size=mesh.l1_small_size)
        stack.callback(ttnn.close_mesh_device, device)
        yield device


def _reserves(mesh: Mesh, device: Any) -> Iterator[Any]:
    """Tensors that take the memory which the manifest leaves to the rest of the pipeline."""
    import ttnn

    cores = ttnn.get_memory_view(device, ttnn.BufferType.L1).num_banks
    for memory, rows, row_bytes in (
        (ttnn.L1_MEMORY_CONFIG, cores, mesh.l1_reserve),
        (ttnn.DRAM_MEMORY_CONFIG, mesh.dram_reserve // DRAM_PAGE_BYTES, DRAM_PAGE_BYTES),
    ):
        if rows and row_bytes >= 4:
            shape = ttnn.Shape([rows, row_bytes // 4])
            yield ttnn.allocate_tensor_on_device(shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, device, memory)
