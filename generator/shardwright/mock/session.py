"""The state of one open mock mesh."""

from dataclasses import dataclass, field
from typing import Any, Literal

from shardwright.mock.errors import Hazard
from shardwright.mock.fabric import Fabric
from shardwright.mock.store import DeviceStore, HostStore
from shardwright.target.costs.calls import OpCall
from shardwright.target.costs.links import Axis

HostWork = Literal["upload", "creation", "synchronization"]

IN_A_TRACE: dict[HostWork, str] = {
    "upload": "uploads from the host. On silicon that breaks trace capture: upload while loading or warming up",
    "creation": "creates device state. On silicon that breaks trace capture: create it while loading or warming up",
    "synchronization": "waits for the device. On silicon that breaks trace capture: use a barrier semaphore instead",
}


@dataclass(frozen=True)
class Event:
    """One call that ttnn got."""

    op: str
    host_work: HostWork | None = None
    axis: int | None = None
    received: dict[int, int] | None = None  # bytes by chip id, for a collective
    path: Axis | None = None  # likewise


@dataclass
class Session:
    device: Any
    fabric: Fabric
    values: bool
    rounding: bool
    on_device: DeviceStore = field(default_factory=DeviceStore)
    on_host: HostStore = field(default_factory=HostStore)
    logs: list[list[Event]] = field(default_factory=list)  # one for each open `measure`
    profiles: list[list[OpCall]] = field(default_factory=list)  # one for each of them that captures ttnn's graph
    forbidden: frozenset[HostWork] = frozenset()
    inside_call: bool = False  # ttnn's calls to itself, and the wrappers' own, are not wrapped

    def permit(self, op: str, work: HostWork) -> None:
        if work in self.forbidden:
            raise Hazard(f"{op} in a warm forward {IN_A_TRACE[work]}")

    def record(self, event: Event) -> None:
        for log in self.logs:
            log.append(event)


active: Session | None = None
