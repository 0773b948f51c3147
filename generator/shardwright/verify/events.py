"""What a child process tells its parent."""

from dataclasses import dataclass

from shardwright.errors import Problem
from shardwright.verify.results import CaseResult

OPENING = "opening the mesh"


@dataclass(frozen=True)
class Began:
    trial: int | None  # None: the stage is the whole module's
    stage: str
    call: str | None = None  # the ttnn call that is running, and its layer, where kernels are real

    def __str__(self) -> str:
        return f"{self.stage}, at {self.call}" if self.call else self.stage


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Finished:
    results: list[CaseResult]


@dataclass(frozen=True)
class Refused:
    """Bad input that only the child could see. It ends the run."""

    problems: tuple[Problem, ...]
