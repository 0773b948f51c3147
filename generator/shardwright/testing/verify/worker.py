"""The child process. It is given jobs for one system, and tells its parent of each stage before it begins."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any

from shardwright.planning.context import Mesh
from shardwright.testing.mock.mesh import mock_mesh
from shardwright.testing.mock.runtime_root import quieten_ttnn
from shardwright.testing.verify.events import OPENING, Began, Finished, Note
from shardwright.testing.verify.packages import can_import, import_mesh
from shardwright.testing.verify.results import CaseResult, describe_error, unchecked
from shardwright.testing.verify.subject import Job

DRAM_PAGE_BYTES = 4096


def main(descriptor: int) -> None:
    quieten_ttnn()
    sys.dont_write_bytecode = True  # the package may be the user's own copy
    with Connection(descriptor) as parent:
        jobs, on_card = parent.recv()
        for job in jobs:
            parent.send(Finished(_run(job, on_card, parent)))


def _run(job: Job, on_card: bool, parent: Connection) -> list[CaseResult]:
    """Each module has the mesh to itself, so that one which fails leaves nothing behind for the next."""
    subject, stage = job.subject, OPENING
    parent.send(Began(None, stage))
    try:
        with _open(subject.mesh, on_card, subject.has_values) as device:
            from shardwright.testing.verify.check import ModuleCheck

            parent.send(Began(None, stage := "importing the generated code"))
            layer_class = _layer_class(job, parent)
            check = ModuleCheck(subject, device, {}, progress=lambda trial, stage: parent.send(Began(trial, stage)))
            results = check.run(layer_class)
            del check
            parent.send(Began(None, stage := "closing the mesh"))
    except Exception as error:
        return unchecked(subject, f"in {stage}, {describe_error(error)}")
    return results


def _layer_class(job: Job, parent: Connection) -> type:
    absent = job.host_import if job.host_import and not can_import(job.host_import) else None
    if absent:
        parent.send(Note(f"{absent} cannot be imported from here, so Shardwright's own `Module` stood in for it."))
    layer_class: type = getattr(import_mesh(job.package, job.subject.mesh.name, absent), job.subject.module)
    return layer_class


@contextmanager
def _open(mesh: Mesh, on_card: bool, values: bool) -> Iterator[Any]:
    with ExitStack() as stack:
        if on_card:
            device = stack.enter_context(_card(mesh))
        else:
            settings: dict[str, Any] = {"fabric": mesh.fabric, "l1_small_size": mesh.l1_small_size}
            settings |= {"links": mesh.links or None, "grid": (mesh.chip.columns, mesh.chip.rows)}
            device = stack.enter_context(mock_mesh(mesh.system.name, mesh.shape, values=values, **settings))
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


if __name__ == "__main__":
    main(int(sys.argv[1]))
