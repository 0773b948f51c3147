"""What the ops that compute beside their own collective share: when they are taken, their links and their buffers."""

from dataclasses import replace
from typing import NamedTuple

from shardwright.steps import collectives
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Collective, ProgramMemory, Value
from shardwright.target.expressions import Expression, call
from shardwright.target.shared_axes import is_part
from shardwright.target.sizes import time_text

# Such an op keeps memory for good, and leaves cores to its links. A launch or two does not pay for that.
LEAST_SAVING_SECONDS = 50e-6


class Verdict(NamedTuple):
    overlaps: bool
    reason: str


def objection(context: Context, axes: tuple[int, ...]) -> str | None:
    """To any such op, for a collective along `axes`."""
    pins = context.collectives
    if pins.overlap is False:
        return "is turned off"
    if len(axes) != 1 or is_part(context.mesh.shape, axes[0]):
        return "spans one whole mesh axis only"
    tuned = (name for name in ("workers", "chunks", "buffers") if getattr(pins, name) is not None)
    return next((f"cannot honour `collectives.{name}`" for name in tuned), None)


def refused(op: str, why: str) -> Verdict:
    return Verdict(False, f"{op} {why}")


def weighed(context: Context, op: str, seconds: float, seconds_apart: float) -> Verdict:
    overlaps = bool(context.collectives.overlap) or seconds_apart - seconds >= LEAST_SAVING_SECONDS
    reason = f"{op} is estimated at {time_text(seconds)}, and the two apart at {time_text(seconds_apart)}"
    return Verdict(overlaps, reason if overlaps else f"{reason}; it must save {time_text(LEAST_SAVING_SECONDS)}")


def decide(b: Builder, verdict: Verdict) -> None:
    is_pinned = b.context.collectives.overlap == verdict.overlaps
    b.decide("collectives.overlap", verdict.overlaps, verdict.reason, pinned=is_pinned)


def exchange(b: Builder, op: str, axis: int, dim: int, sent_bytes: int) -> tuple[dict[str, Expression], Collective]:
    """The op's arguments and its record. It writes to persistent buffers, and so takes no barrier."""
    collective = collectives.describe(b.context, op, axis, dim, sent_bytes * (b.mesh.shape[axis] - 1))
    collectives.decide_topology(b, collective)
    if b.context.sync == "host":
        collectives.synchronise(b)
    else:
        collective = replace(collective, sync="buffer")
    arguments: dict[str, Expression] = {
        "cluster_axis": axis,
        "topology": collectives.topology_name(collective.topology),
        "num_links": collective.links,
        "multi_device_global_semaphore": collectives.semaphores("gather", axis),
    }
    return arguments, collective


def scratch(b: Builder, x: Value, dim: int, use: str = "") -> Expression:
    """The next of two buffers for `x` as it is gathered. All layers share them, unless `use` sets them apart."""
    (axis,), whole = x.spec.axes(dim), x.spec.made_whole(dim).resized(dim, x.spec.padded[dim])
    key = ("scratch", whole.local, whole.dtype, axis, use)
    b.hold(ProgramMemory(key, dram_bytes=2 * whole.dram_bytes(b.mesh.chip.arch)))
    return call("self._scratch", x, dim=dim, axis=axis, **({"use": use} if use else {}))
