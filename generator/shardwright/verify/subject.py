"""What is to be checked. These records need neither ttnn nor torch, and are all that a child process is told."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Literal

from shardwright.graph.types import TensorType
from shardwright.manifest.layer import LayerSpec
from shardwright.passes.plan import MeshPlan, ModulePlan
from shardwright.simulator.builds import Build, choose_build
from shardwright.steps.context import Mesh
from shardwright.target.placement import Shape
from shardwright.verify.against.request import Against
from shardwright.verify.budget import CALLS, simulation_seconds, valued_calls
from shardwright.verify.levels import MOCK, Level

Values = Literal["auto", "all", "none"]  # "auto": wherever the host can afford them

_CHOSEN = {"all": (CALLS, None), "none": (0, "as asked")}


@dataclass(frozen=True)
class Trial:
    """One case of a module."""

    shape: Shape
    mode: str | None
    valued_calls: int  # how many of the calls are compared with torch
    why_no_values: str | None
    syncs_host: bool
    estimated_seconds: float = 0.0  # of one call on a card
    simulation_seconds: float = 0.0  # likewise on the simulator
    more_shapes: Mapping[str, Shape] = field(default_factory=dict)  # of its other inputs
    types: Mapping[str, TensorType] = field(default_factory=dict)  # of all its inputs

    @property
    def key(self) -> Hashable:
        return self.shape, tuple(self.more_shapes.values()), self.mode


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
    # A fused tensor of unknown order loads only under our own name, and then holds the usual order.
    load_as: Mapping[str, str] = field(default_factory=dict)
    level: Level = MOCK
    planned_bytes: int = 0  # of DRAM that one copy keeps between calls
    others_bytes: int = 0  # likewise, of its other copies and the mesh's other modules
    against: Against | None = None  # the user's own torch model, in place of our reference

    @property
    def cluster(self) -> Hashable:
        """Subjects that agree in this can share a process."""
        mesh = self.mesh
        if self.level.name == "simulator":  # ttsim's routers do not survive a change of fabric
            return self.level, mesh.chip, build_of(mesh), mesh.fabric
        return self.level, mesh.chip, mesh.system.name

    @property
    def has_values(self) -> bool:
        return any(trial.valued_calls for trial in self.trials)


@dataclass(frozen=True)
class Job:
    subject: Subject
    package: Path
    host_import: str | None  # where the package imports its `Module` from, if that is the pipeline's


def subject_of(mesh: MeshPlan, module: ModulePlan, values: Values, level: Level = MOCK) -> Subject:
    sizes = list(zip(module.roles, mesh.mesh.view_for(module.roles).shape, strict=True))
    chips: dict[str, int] = {role: prod(n for its, n in sizes if its == role) for role in module.roles if role}
    shapes = {tensor.key: tensor.shape for tensor in module.checkpoint}
    trials = []
    for case in module.cases:
        calls, reason = _CHOSEN.get(values) or valued_calls(module, case, mesh.mesh.chips)
        syncs_host = any(step.kind == "sync" for _, step in case.schedule())
        times = case.seconds, simulation_seconds(case, mesh.mesh.chips)
        (_, shape), *more = ((name, its.shape) for name, its in case.input_types.items())
        trials.append(Trial(shape, case.mode, calls, reason, syncs_host, *times, dict(more), case.input_types))
    own = module.layer.dram_bytes
    return Subject(
        mesh.mesh,
        chips,
        module.name,
        module.spec,
        shapes,
        tuple(trials),
        load_as=_our_names(module),
        level=level,
        planned_bytes=own,
        others_bytes=mesh.resident_while[module.name] - own,
    )


def _our_names(module: ModulePlan) -> dict[str, str]:
    return {
        entry.listed.name: source.name
        for entry in module.cases[0].table.entries.values()
        if entry.listed.question
        for source in entry.sources
        if source.parts and not source.question
    }


def build_of(mesh: Mesh) -> Build:
    """Raises NotSimulated if ttsim has none."""
    return choose_build(mesh.system, mesh.chip, mesh.real_shape, mesh.fabric, mesh.links)
