"""What is to be checked. These records need neither ttnn nor torch, and are all that a child process is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Literal

from shardwright.manifest.layer import LayerSpec
from shardwright.planning.context import Mesh
from shardwright.planning.placement import Shape
from shardwright.planning.plan import MeshPlan, ModulePlan
from shardwright.planning.steps import LayerPlan

Values = Literal["auto", "all", "none"]  # "auto": wherever the host can afford them

CALLS = 3  # a cold one, and two that are warm

# Torch on two cores takes about this many times the estimated time of a chip, for the mock and the reference together.
HOST_SLOWDOWN = 1500
SECONDS_FOR_EVERY_CALL = 5  # above this for one call, values are computed for only one
SECONDS_FOR_ONE_CALL = 60
HOST_BYTES = 4 << 30


@dataclass(frozen=True)
class Trial:
    """One case of a module."""

    shape: Shape
    mode: str | None
    valued_calls: int  # how many of the calls are compared with torch
    why_no_values: str | None
    syncs_host: bool


@dataclass(frozen=True)
class Subject:
    """One module on one mesh."""

    mesh: Mesh
    chips: Mapping[str, int]  # by role
    module: str
    spec: LayerSpec
    weight_shapes: Mapping[str, Shape]
    trials: tuple[Trial, ...]
    # From a checkpoint: each weight's file and its name there, or None if it is left out and therefore zero.
    stored: Mapping[str, tuple[Path, str] | None] = field(default_factory=dict)

    @property
    def has_values(self) -> bool:
        return any(trial.valued_calls for trial in self.trials)


@dataclass(frozen=True)
class Job:
    subject: Subject
    package: Path
    host_import: str | None  # where the package imports its `Module` from, if that is the pipeline's


def subject_of(mesh: MeshPlan, module: ModulePlan, values: Values) -> Subject:
    sizes = list(zip(mesh.roles, mesh.mesh.shape, strict=True))
    chips: dict[str, int] = {role: prod(n for its, n in sizes if its == role) for role in mesh.roles if role}
    shapes = {tensor.key: tensor.shape for tensor in module.checkpoint}
    trials = []
    for case in module.cases:
        calls, reason = _valued_calls(module, case, mesh.mesh.chips, values)
        syncs_host = any(step.kind == "sync" for _, step in case.schedule())
        trials.append(Trial(module.user_shape(case.inputs[0].spec), case.mode, calls, reason, syncs_host))
    return Subject(mesh.mesh, chips, module.name, module.spec, shapes, tuple(trials))


def _valued_calls(module: ModulePlan, case: LayerPlan, chips: int, values: Values) -> tuple[int, str | None]:
    if values != "auto":
        return (CALLS, None) if values == "all" else (0, "as asked")
    # In float32, the mock and the reference each hold what the chips hold in half of that. Weights are converted too.
    weights = sum(prod(tensor.shape) for tensor in module.checkpoint)
    if 6 * case.peaks.dram_bytes * chips + 16 * weights > HOST_BYTES:
        return 0, "values would take too much memory"
    seconds = case.seconds * chips * HOST_SLOWDOWN
    if seconds > SECONDS_FOR_ONE_CALL:
        return 0, "values would take too long"
    return (CALLS if seconds <= SECONDS_FOR_EVERY_CALL else 1), None
