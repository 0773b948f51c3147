"""Opens a mesh of the mock cluster."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from shardwright.hardware import SYSTEMS, System, div_up
from shardwright.testing.mock.descriptor import HARVEST_MASKS
from shardwright.testing.mock.errors import MockError
from shardwright.testing.mock.runtime_root import point_ttnn_at_mock, temporary_files_in_root

_is_open = False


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
) -> Iterator[Any]:
    """Real ttnn on a mock of `system`, or of the part of it that `shape` gives. Yields the mesh device.

    Args:
        fabric: "line" or "ring", as the pipeline opens the device.
        l1_reserve: bytes of L1 to keep occupied on every core.
        grid: (columns, rows) of worker cores, for chips that are harvested otherwise.
        links: how many links a collective may use, if not the system's usual number.
        values: False checks fit and hazards only, and does no arithmetic.
        rounding: False keeps every value in float32, whatever its tensor's dtype.
        wrappers: False leaves ttnn untouched, for timing the host. There are then no values and no hazards.
    """
    global _is_open
    hardware = _find_system(system)
    rows, columns = _pair("shape", shape or hardware.shapes[0])
    if not hardware.can_open((rows, columns)):
        whole = " or ".join(f"{r}x{c}" for r, c in hardware.shapes)
        raise MockError(f"a {system} is {whole}, and has no part of {rows}x{columns}")
    if fabric not in ("line", "ring"):
        raise MockError(f"fabric must be 'line' or 'ring', not {fabric!r}")
    if l1_reserve < 0 or l1_small_size < 0 or l1_reserve + l1_small_size > hardware.chip.arch.l1_bytes:
        raise MockError(f"l1_reserve and l1_small_size must be 0 or more, and {hardware.chip.arch.l1_bytes} at most")
    if links is not None and links < 1:
        raise MockError(f"links must be 1 or more, not {links}")
    if _is_open:
        raise MockError("a mock mesh is already open: leave its `with` block before opening another")
    cores = _pair("grid", grid or (hardware.chip.columns, hardware.chip.rows))
    point_ttnn_at_mock(system, cores)

    with ExitStack() as stack:
        with temporary_files_in_root(), _refusal_of_grid(hardware, cores):
            device = stack.enter_context(_open_device((rows, columns), fabric, l1_small_size))
        if l1_reserve:
            stack.callback(_occupy_l1(device, l1_reserve).deallocate)
        if wrappers:
            stack.enter_context(_wrappers(device, links or hardware.links, fabric == "ring", values, rounding))
        _is_open = True
        try:
            yield device
        finally:
            _is_open = False


def _wrappers(device: Any, links: int, is_ring: bool, values: bool, rounding: bool) -> AbstractContextManager[None]:
    from shardwright.testing.mock.fabric import Fabric
    from shardwright.testing.mock.patching import wrapped_ttnn
    from shardwright.testing.mock.session import Session

    return wrapped_ttnn(Session(device, Fabric(links, is_ring), values, rounding))


def _find_system(name: str) -> System:
    if name not in SYSTEMS:
        raise MockError(f"unknown system {name!r}: choose from {', '.join(SYSTEMS)}")
    return SYSTEMS[name]


def _pair(what: str, value: Sequence[int]) -> tuple[int, int]:
    numbers = tuple(value)
    if len(numbers) != 2 or not all(isinstance(number, int) and number > 0 for number in numbers):
        raise MockError(f"{what} must be two positive integers, not {value!r}")
    return numbers[0], numbers[1]


@contextmanager
def _refusal_of_grid(system: System, grid: tuple[int, int]) -> Iterator[None]:
    """Each core is a bank of L1, and ttnn's allocator takes only certain numbers of banks."""
    try:
        yield
    except RuntimeError as error:
        if "Invalid number of memory banks" not in str(error):
            raise
        usual = ", ".join(f"{columns}x{rows}" for columns, rows in HARVEST_MASKS[system.chip.arch.name])
        raise MockError(
            f"ttnn cannot open a {grid[0]}x{grid[1]} grid, since it cannot share L1 among {grid[0] * grid[1]} cores. "
            f"Set `grid` to what the device's compute_with_storage_grid_size() gives; on a {system.name}: {usual}"
        ) from None


@contextmanager
def _open_device(shape: tuple[int, int], fabric: str, l1_small_size: int) -> Iterator[Any]:
    import ttnn

    if shape != (1, 1):
        ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D_RING if fabric == "ring" else ttnn.FabricConfig.FABRIC_1D)
    try:
        # A T3K's usual Ethernet dispatch trips a false grid check on the mock. Harvesting makes up for the lost row.
        dispatch = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.WORKER)
        device = ttnn.open_mesh_device(
            ttnn.MeshShape(*shape), l1_small_size=l1_small_size, dispatch_core_config=dispatch
        )
        try:
            yield device
        finally:
            ttnn.close_mesh_device(device)
    finally:
        ttnn.set_fabric_config(ttnn.FabricConfig.DISABLED)


def _occupy_l1(device: Any, size: int) -> Any:
    """A tensor with one row of `size` bytes in each core's L1."""
    import ttnn

    cores = ttnn.get_memory_view(device, ttnn.BufferType.L1).num_banks
    shape = ttnn.Shape([cores, div_up(size, 4)])
    return ttnn.allocate_tensor_on_device(shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, device, ttnn.L1_MEMORY_CONFIG)
