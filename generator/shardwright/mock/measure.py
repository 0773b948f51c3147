"""Counts what a stretch of ttnn calls costs. Counts are ttnn's, and times are estimates, never from a card."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import ttnn

from shardwright.mock import session as sessions
from shardwright.mock.errors import MockError
from shardwright.mock.pricing import END_OF_CALL
from shardwright.mock.session import Event, HostWork
from shardwright.target.costs.calls import OpCall
from shardwright.target.costs.cost import Cost
from shardwright.target.costs.prices import price
from shardwright.target.estimate import HOST_SYNC_SECONDS

MEMORIES = {"dram": ttnn.BufferType.DRAM, "l1": ttnn.BufferType.L1, "l1_small": ttnn.BufferType.L1_SMALL}

# Of the names in ttnn's graph that launch a program. Only matmuls that are fused with a collective end otherwise.
_PROGRAM_ENDINGS = ("Operation", "AsyncOp", "Async")


class Collective(NamedTuple):
    op: str
    axis: int | None  # None: both
    bytes: int  # the most that one chip receives


class Kernel(NamedTuple):
    """One call that ran programs, and its estimated time."""

    op: str
    shapes: tuple[tuple[int, ...], ...]  # of its operands on one chip
    programs: int
    cost: Cost


@dataclass
class Measurement:
    """Filled in as its `with` block ends. The first three need `graph=True`, and the rest the mock's wrappers."""

    programs: int = 0
    peak_l1: int = 0  # per core, beyond what was resident before; ttnn reports no working buffers for most non-conv ops
    peak_dram: int = 0  # per chip, with what was resident before
    received_bytes: int = 0  # the most that one chip receives in all
    collectives: list[Collective] = field(default_factory=list)
    uploads: int = 0
    created: int = 0  # semaphores, prepared conv weights and statistics buffers
    synchronizations: int = 0
    calls: list[str] = field(default_factory=list)  # such as "conv2d" and "all_gather_async"
    kernels: list[Kernel] = field(default_factory=list)  # this needs both

    @property
    def seconds(self) -> float:
        """The estimated device time of the kernels, and of the host's waits between them."""
        return sum(kernel.cost.seconds for kernel in self.kernels) + self.synchronizations * HOST_SYNC_SECONDS


def allocated_bytes(mesh_device: Any, memory: Literal["dram", "l1", "l1_small"] = "dram") -> int:
    """What ttnn's allocator has handed out: per chip for DRAM, and per core for L1."""
    if memory not in MEMORIES:
        raise MockError(f"memory must be one of {', '.join(MEMORIES)}, not {memory!r}")
    view = ttnn.get_memory_view(mesh_device, MEMORIES[memory])
    return int(view.total_bytes_allocated_per_bank * (view.num_banks if memory == "dram" else 1))


@contextmanager
def measure(mesh_device: Any, graph: bool = True) -> Iterator[Measurement]:
    """Measures the calls inside the block. `graph=False` leaves out programs and peaks, and does not slow ttnn."""
    measurement = Measurement()
    with ExitStack() as stack:
        if sessions.active is not None:
            stack.enter_context(_counting_calls(sessions.active, measurement))
        if graph:
            stack.enter_context(_capturing_graph(mesh_device, measurement))
        yield measurement


@contextmanager
def warm(allow_sync: bool = False) -> Iterator[None]:
    """Inside the block, whatever would break trace capture is a Hazard."""
    session = sessions.active
    if session is None:
        raise MockError("warm() watches the mock's wrappers: use it inside mock_mesh(), without wrappers=False")
    forbidden: set[HostWork] = {"upload", "creation"} if allow_sync else {"upload", "creation", "synchronization"}
    before = session.forbidden
    session.forbidden = before | forbidden
    try:
        yield
    finally:
        session.forbidden = before


@contextmanager
def _counting_calls(session: sessions.Session, measurement: Measurement) -> Iterator[None]:
    events: list[Event] = []
    session.logs.append(events)
    try:
        yield
    finally:
        session.logs.pop()
    received: Counter[int] = Counter()
    for event in events:
        if event.received is not None:
            received.update(event.received)
            measurement.collectives.append(Collective(event.op, event.axis, max(event.received.values())))
    work = Counter(event.host_work for event in events)
    measurement.received_bytes = max(received.values(), default=0)
    measurement.uploads, measurement.created = work["upload"], work["creation"]
    measurement.synchronizations = work["synchronization"]
    measurement.calls = [event.op for event in events]


@contextmanager
def _capturing_graph(mesh_device: Any, measurement: Measurement) -> Iterator[None]:
    mesh_device.clear_program_cache()  # a cached program reports no circular buffers
    resident = allocated_bytes(mesh_device)
    # ttnn.graph's own functions would also record a stack trace and the arguments of every call.
    capture = ttnn._ttnn.graph
    calls: list[OpCall] = []
    profiles = sessions.active.profiles if sessions.active else []
    capture.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    profiles.append(calls)
    try:
        yield
    finally:
        profiles.pop()
        nodes = capture.end_graph_capture()
    started = [node["params"]["name"] for node in nodes if node["node_type"] == "function_start"]
    measurement.kernels = list(_kernels(started, iter(calls)))
    measurement.programs = sum(name.endswith(_PROGRAM_ENDINGS) for name in started)
    banks = ttnn.get_memory_view(mesh_device, ttnn.BufferType.DRAM).num_banks
    measurement.peak_l1 = _peak_growth(nodes, ttnn.BufferType.L1)
    measurement.peak_dram = resident + banks * _peak_growth(nodes, ttnn.BufferType.DRAM)


def _kernels(started: list[str], calls: Iterator[OpCall]) -> Iterator[Kernel]:
    programs = 0
    for name in started:
        programs += name.endswith(_PROGRAM_ENDINGS)
        if name == END_OF_CALL:
            call = replace(next(calls), programs=programs)
            if programs:
                yield Kernel(call.op, tuple(tensor.shape for tensor in call.tensors.values()), programs, price(call))
            programs = 0


def _peak_growth(nodes: list[dict[str, Any]], memory: Any) -> int:
    """Replays one bank of `memory`.

    ttnn's `extract_resource_usage_per_core` overcounts: it keeps circular buffers until the next program starts.
    """
    level = peak = 0
    circular: list[int] = []  # where the running program's buffers start and end; they are stacked from a fixed base
    for node in nodes:
        kind, params = node["node_type"], node["params"]
        if kind in ("buffer_allocate", "buffer_deallocate") and int(params["buffer_type"]) == memory.value:
            level += int(params["max_size_per_bank"]) * (1 if kind == "buffer_allocate" else -1)
        elif kind == "circular_buffer_allocate" and memory == ttnn.BufferType.L1:
            if not int(params["globally_allocated"]):  # else it lies in a tensor
                circular += int(params["address"]), int(params["address"]) + int(params["size"])
        elif kind == "function_end" and params["name"].endswith(_PROGRAM_ENDINGS):
            circular.clear()
        peak = max(peak, level + (max(circular) - min(circular) if circular else 0))
    return peak
