"""What opening a mesh takes, on the mock, on the simulator or on a card."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from shardwright.mock.descriptor import HARVEST_MASKS
from shardwright.mock.errors import MockError
from shardwright.target.hardware import SYSTEMS, System, div_up

Pair = tuple[int, int]

_is_open = False


@dataclass(frozen=True)
class MeshRequest:
    """The arguments of `mock_mesh` or `simulated_mesh`, with the system's defaults."""

    system: System
    shape: Pair
    grid: Pair
    links: int

    @classmethod
    def checked(
        cls,
        name: str,
        shape: Sequence[int] | None,
        fabric: str,
        l1_small_size: int,
        l1_reserve: int,
        grid: Sequence[int] | None,
        links: int | None,
    ) -> "MeshRequest":
        if name not in SYSTEMS:
            raise MockError(f"unknown system {name!r}: choose from {', '.join(SYSTEMS)}")
        system = SYSTEMS[name]
        rows, columns = _pair("shape", shape or system.shapes[0])
        if not system.can_open((rows, columns)):
            whole = " or ".join(f"{r}x{c}" for r, c in system.shapes)
            raise MockError(f"a {name} is {whole}, and has no part of {rows}x{columns}")
        if fabric not in ("line", "ring"):
            raise MockError(f"fabric must be 'line' or 'ring', not {fabric!r}")
        if l1_reserve < 0 or l1_small_size < 0 or l1_reserve + l1_small_size > system.chip.arch.l1_bytes:
            raise MockError(f"l1_reserve and l1_small_size must be 0 or more, and {system.chip.arch.l1_bytes} at most")
        if links is not None and links < 1:
            raise MockError(f"links must be 1 or more, not {links}")
        cores = _pair("grid", grid or (system.chip.columns, system.chip.rows))
        return cls(system, (rows, columns), cores, links or system.links)


def _pair(what: str, value: Sequence[int]) -> Pair:
    numbers = tuple(value)
    if len(numbers) != 2 or not all(isinstance(number, int) and number > 0 for number in numbers):
        raise MockError(f"{what} must be two positive integers, not {value!r}")
    return numbers[0], numbers[1]


@contextmanager
def only_open_mesh() -> Iterator[None]:
    global _is_open
    if _is_open:
        raise MockError("a mock or simulated mesh is already open: leave its `with` block before opening another")
    _is_open = True
    try:
        yield
    finally:
        _is_open = False


@contextmanager
def refusal_of_grid(request: MeshRequest) -> Iterator[None]:
    """Each core is a bank of L1, and ttnn's allocator takes only certain numbers of banks."""
    try:
        yield
    except RuntimeError as error:
        if "Invalid number of memory banks" not in str(error):
            raise
        system, (columns, rows) = request.system, request.grid
        usual = ", ".join(f"{c}x{r}" for c, r in HARVEST_MASKS[system.chip.arch.name])
        raise MockError(
            f"ttnn cannot open a {columns}x{rows} grid, since it cannot share L1 among {columns * rows} cores. "
            f"Set `grid` to what the device's compute_with_storage_grid_size() gives; on a {system.name}: {usual}"
        ) from None


@contextmanager
def opened(shape: Pair, fabric: str, l1_small_size: int, **options: Any) -> Iterator[Any]:
    """`options` go to `ttnn.open_mesh_device`."""
    import ttnn

    with ExitStack() as stack:
        if shape != (1, 1):
            fabrics = ttnn.FabricConfig
            stack.callback(ttnn.set_fabric_config, fabrics.DISABLED)
            ttnn.set_fabric_config(fabrics.FABRIC_1D_RING if fabric == "ring" else fabrics.FABRIC_1D)
        device = ttnn.open_mesh_device(ttnn.MeshShape(*shape), l1_small_size=l1_small_size, **options)
        stack.callback(ttnn.close_mesh_device, device)
        yield device


@contextmanager
def part_of_system(shape: Pair, fabric: str, l1_small_size: int) -> Iterator[Any]:
    """Opens every chip, and takes a submesh. A fabric on only some chips times out, and can wedge a board."""
    import ttnn

    whole = shape if shape == (1, 1) else _whole_shape(shape)
    with opened(whole, fabric, l1_small_size) as system, ExitStack() as stack:
        if whole == shape:
            yield system
            return
        part = system.create_submesh(ttnn.MeshShape(*shape))
        stack.callback(ttnn.close_mesh_device, part)
        yield part


def _whole_shape(part: Pair) -> Pair:
    import ttnn

    rows, columns = ttnn._ttnn.multi_device.SystemMeshDescriptor().shape()
    for whole in ((rows, columns), (columns, rows), (1, rows * columns), (rows * columns, 1)):
        if part[0] <= whole[0] and part[1] <= whole[1]:
            return whole
    raise MockError(f"this machine's chips form a mesh of {rows}x{columns}, which has no part of {part[0]}x{part[1]}")


@contextmanager
def occupied_l1(device: Any, size: int) -> Iterator[None]:
    """Holds a tensor with one row of `size` bytes in each core's L1."""
    import ttnn

    with ExitStack() as stack:
        if size:
            shape = ttnn.Shape([ttnn.get_memory_view(device, ttnn.BufferType.L1).num_banks, div_up(size, 4)])
            layout, memory = ttnn.ROW_MAJOR_LAYOUT, ttnn.L1_MEMORY_CONFIG
            stack.callback(ttnn.allocate_tensor_on_device(shape, ttnn.uint32, layout, device, memory).deallocate)
        yield
