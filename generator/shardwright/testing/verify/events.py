"""What a child process tells its parent."""

from dataclasses import dataclass

from shardwright.testing.verify.results import CaseResult

OPENING = "opening the mesh"


@dataclass(frozen=True)
class Began:
    trial: int | None  # None: the stage is the whole module's
    stage: str


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Finished:
    results: list[CaseResult]
