"""The collectives of a layer, or of some of its steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardwright.steps.records import Step, join_path


@dataclass(frozen=True)
class CollectiveReport:
    layer: str
    op: str
    axes: tuple[int, ...]
    dim: int | None
    topology: str
    links: int
    layout: str
    sync: str | None
    received_bytes: int  # this and the time are of one run
    estimated_seconds: float
    runs: int = 1  # more in the later chunks of a video


def collectives_of(steps: Iterable[Step], path: str = "", runs: int = 1) -> Iterator[CollectiveReport]:
    """In the order in which they run, with those of the layers that the steps call."""
    for step in steps:
        if step.child:
            yield from collectives_of(step.child[1].steps, join_path(path, step.child[0].path), runs * step.times)
        elif c := step.collective:
            layer = join_path(path, step.serves)
            yield CollectiveReport(
                layer, c.op, c.axes, c.dim, c.topology, c.links, c.layout, c.sync, c.received_bytes, c.seconds, runs
            )
