"""What a check found."""

from collections.abc import Hashable
from dataclasses import dataclass

from shardwright.simulator.diagnosis import compile_error
from shardwright.target.placement import Shape, shape_text
from shardwright.verify.levels import LevelName
from shardwright.verify.subject import Subject

MAX_ERROR_CHARACTERS = 800


@dataclass
class CaseResult:
    """One input shape of one module. A figure is None where it was not measured."""

    mesh: str
    module: str
    shape: Shape
    mode: str | None = None
    failure: str | None = None
    checked: tuple[str, ...] = ()  # of "fit", "hazards", "compilation" and "values", those that passed
    why_no_values: str | None = None
    error: float | None = None  # relative to torch: the worst of all calls, results and replicas
    correlation: float | None = None
    tolerance: float | None = None
    programs: int | None = None  # this and the rest are of one warm call
    received_bytes: int | None = None  # by the chip that receives most
    peak_l1_bytes: int | None = None  # per core
    peak_dram_bytes: int | None = None  # per chip, with the module's weights
    level: LevelName = "mock"
    simulator_lacks: bool = False  # the failure is something that the simulator does not implement
    measured_seconds: float | None = None  # of one warm call, on a card
    estimated_seconds: float | None = None
    more_shapes: tuple[Shape, ...] = ()  # of its other inputs

    @property
    def key(self) -> Hashable:
        return self.shape, self.more_shapes, self.mode

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def input_text(self) -> str:
        return " ".join(filter(None, (shape_text(self.shape), self.mode)))

    def __str__(self) -> str:
        return f"{self.module} on mesh `{self.mesh}`, input {self.input_text}: {self.failure or 'passed'}"


def unchecked(subject: Subject, failure: str | None = None, simulator_lacks: bool = False) -> list[CaseResult]:
    return [
        CaseResult(
            subject.mesh.name,
            subject.module,
            trial.shape,
            trial.mode,
            failure,
            why_no_values=trial.why_no_values,
            level=subject.level.name,
            simulator_lacks=simulator_lacks,
            estimated_seconds=trial.estimated_seconds,
            more_shapes=tuple(trial.more_shapes.values()),
        )
        for trial in subject.trials
    ]


def describe_error(error: BaseException) -> str:
    """On one line, without the C++ backtrace that ttnn adds, and without the compiler's log."""
    if failed_assertion := compile_error(str(error)):
        return failed_assertion
    text = " ".join(str(error).partition("backtrace:")[0].split())
    return f"{type(error).__name__}: {text[:MAX_ERROR_CHARACTERS]}"
