"""Decides, before anything runs, which cases the simulator can take. The others are only compiled."""

from collections.abc import Iterator
from dataclasses import replace

from shardwright.mock.tools import find_library
from shardwright.simulator.builds import NotSimulated
from shardwright.simulator.library import chips_on_pcie
from shardwright.target.placement import shape_text
from shardwright.verify.budget import CALLS, SIMULATED_SECONDS_FOR_EVERY_CALL, SIMULATED_SECONDS_FOR_ONE_CALL
from shardwright.verify.levels import COMPILE
from shardwright.verify.subject import Subject, Trial, build_of


def divide(subject: Subject, at_any_cost: bool) -> tuple[list[Subject], list[str]]:
    """The part to simulate and the part to compile, where either has cases, and the reasons for the second."""
    assert subject.level.simulator is not None
    try:
        build = build_of(subject.mesh)
    except NotSimulated as error:
        reason = f"Mesh `{subject.mesh.name}` cannot be simulated, and is checked as by --compile: {error}."
        return [replace(subject, level=COMPILE)], [reason]
    chips_on_pcie(find_library(subject.level.simulator, build.name))  # raises if it is absent or broken
    limit = float("inf") if at_any_cost else SIMULATED_SECONDS_FOR_ONE_CALL
    simulated = tuple(_simulated(trial) for trial in subject.trials if trial.simulation_seconds <= limit)
    compiled = tuple(trial for trial in subject.trials if trial.simulation_seconds > limit)
    parts = (replace(subject, trials=simulated), replace(subject, trials=compiled, level=COMPILE))
    return [part for part in parts if part.trials], list(_too_large(subject, compiled))


def _simulated(trial: Trial) -> Trial:
    calls = CALLS if trial.simulation_seconds <= SIMULATED_SECONDS_FOR_EVERY_CALL else 1
    return replace(trial, valued_calls=calls, why_no_values=None)


def _too_large(subject: Subject, trials: tuple[Trial, ...]) -> Iterator[str]:
    for trial in trials:
        minutes = trial.simulation_seconds / 60
        time = f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
        yield (
            f"{subject.module} on mesh `{subject.mesh.name}`, input {shape_text(trial.shape)}, is too large to "
            f"simulate (about {time}), and is checked as by --compile. Add a small shape to `input`, or pass "
            "--all-values."
        )
