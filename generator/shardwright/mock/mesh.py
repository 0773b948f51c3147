"""Opens a mesh of the mock cluster."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from shardwright.mock.opening import MeshRequest, occupied_l1, only_open_mesh, opened, refusal_of_grid
from shardwright.mock.runtime_root import point_ttnn_at_mock, temporary_files_in_root
from shardwright.mock.tools import find_sfpi
from shardwright.mock.ttnn_log import without_cluster_warnings


@contextmanager
def mock_mesh(
    system: str,
    shape: Sequence[int] | None = None,
    *,
    fabric: str = "line",
    l1_small_size: int = 32768,
    l1_reserve: int = 0,
    grid: Sequence[int] | None = None,
    links: int | None = None,
    values: bool = True,
    rounding: bool = True,
    wrappers: bool = True,
    compile_kernels: bool = False,
) -> Iterator[Any]:
    """Real ttnn on a mock of `system`, or of the part of it that `shape` gives. Yields the mesh device.

    Args:
        fabric: "line" or "ring", as the pipeline opens the device.
        l1_reserve: bytes of L1 to keep occupied on every core.
        grid: (columns, rows) of worker cores, for chips that are harvested otherwise.
        links: how many links a collective may use, if not the system's usual number.
        values: False checks fit and hazards only, and does no arithmetic.
        rounding: False keeps every value in float32, whatever its tensor's dtype.
        wrappers: False leaves ttnn's ops untouched, for timing the host. There are then no values and no hazards.
        compile_kernels: True compiles every kernel with SFPI. None of them runs.
    """
    request = MeshRequest.checked(system, shape, fabric, l1_small_size, l1_reserve, grid, links)
    with only_open_mesh(), ExitStack() as stack:
        point_ttnn_at_mock(system, request.grid, find_sfpi() if compile_kernels else None)
        import ttnn

        from shardwright.mock.submeshes import closable_submeshes

        with temporary_files_in_root(), refusal_of_grid(request), without_cluster_warnings():
            # A T3K's usual Ethernet dispatch trips a false grid check on the mock. Harvesting makes up for the row.
            dispatch = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.WORKER)
            device = stack.enter_context(opened(request.shape, fabric, l1_small_size, dispatch_core_config=dispatch))
        stack.enter_context(closable_submeshes(device))
        stack.enter_context(occupied_l1(device, l1_reserve))
        if wrappers:
            stack.enter_context(_wrappers(device, request.links, fabric == "ring", values, rounding))
        yield device


def _wrappers(device: Any, links: int, is_ring: bool, values: bool, rounding: bool) -> AbstractContextManager[None]:
    from shardwright.mock.fabric import Fabric
    from shardwright.mock.patching import wrapped_ttnn
    from shardwright.mock.session import Session

    return wrapped_ttnn(Session(device, Fabric(links, is_ring), values, rounding))
