"""A whole manifest, planned."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from shardwright.errors import Problem
from shardwright.manifest.document import Host
from shardwright.manifest.layer import LayerSpec
from shardwright.steps.context import Mesh, Roles
from shardwright.steps.records import CheckpointTensor, LayerPlan, Member, ProgramMemory
from shardwright.target.decisions import Decision, PlanWarning
from shardwright.target.placement import Shape, TensorSpec, user_shape

Turns = tuple[tuple[str, ...], ...]  # the modules of each


@dataclass(frozen=True, eq=False)
class Specialisation:
    """One layer for all the inputs that share its weights. It becomes a class."""

    cases: tuple[LayerPlan, ...]
    members: tuple[Member, ...]
    children: "Mapping[str, Specialisation]"
    resident_bytes: int  # of DRAM: weights and other resident tensors, with the children's
    program_memory: frozenset[ProgramMemory]  # with the children's

    @property
    def dram_bytes(self) -> int:
        return self.resident_bytes + sum(held.dram_bytes for held in self.program_memory)

    @property
    def l1_small_bytes(self) -> int:
        return sum(held.l1_small_bytes for held in self.program_memory)


@dataclass(frozen=True)
class Alternative:
    """A parallel plan that `auto` weighed."""

    roles: Roles
    seconds: float | None  # estimated, for one call of every copy and shape; None if it cannot be planned
    reason: str  # why it won or lost


@dataclass(frozen=True)
class ModulePlan:
    name: str
    spec: LayerSpec
    layer: Specialisation
    roles: Roles
    # Only where it has a parallel plan of its own, and not its mesh's.
    decisions: tuple[Decision, ...] = ()
    alternatives: tuple[Alternative, ...] = ()

    @property
    def cases(self) -> tuple[LayerPlan, ...]:
        return self.layer.cases

    @property
    def checkpoint(self) -> tuple[CheckpointTensor, ...]:
        return self.cases[0].checkpoint

    @property
    def tokens(self) -> bool:
        """Whether its first input is [B, S, D] to the user, and [B, 1, S, D] on the device."""
        return len(next(iter(self.cases[0].input_types.values())).shape) == 3

    def user_shape(self, spec: TensorSpec) -> Shape:
        """Of a tensor with the rank of its first input. For others, see a case's `input_types` and `output_types`."""
        return user_shape(spec.shape, self.tokens)

    @property
    def other_copies_bytes(self) -> int:
        """Of DRAM, for all copies but one. They share their programs, and only one runs at a time."""
        return (self.spec.copies - 1) * self.layer.resident_bytes

    def peak_dram_bytes(self, case: LayerPlan) -> int:
        """Per chip, with one copy of this module alone resident, and warm for all its shapes."""
        return self.layer.dram_bytes + case.peaks.dram_bytes


@dataclass(frozen=True)
class MeshPlan:
    mesh: Mesh
    roles: Roles
    modules: tuple[ModulePlan, ...]
    dram_bytes: int  # per chip: every copy of every module of a turn resident, and the largest call running
    l1_small_bytes: int
    decisions: tuple[Decision, ...] = ()
    alternatives: tuple[Alternative, ...] = ()  # best first
    warnings: tuple[PlanWarning, ...] = ()  # about the mesh as a whole. A layer's own are among its facts
    resident_bytes: int = 0  # of DRAM, for every copy of every module, even those that `only` leaves out
    turns: Turns = ()  # in DRAM. A module that is in none always stays there
    resident_while: Mapping[str, int] = field(default_factory=dict)  # what is left of that as each module runs

    @property
    def seconds(self) -> float:
        """Estimated, for one call of every copy and shape."""
        return sum(module.spec.copies * case.seconds for module in self.modules for case in module.cases)

    def only(self, names: Collection[str] | None) -> "MeshPlan":
        return replace(self, modules=tuple(module for module in self.modules if names is None or module.name in names))


@dataclass(frozen=True)
class Plan:
    name: str
    file_name: str
    host: Host
    host_import: str
    meshes: tuple[MeshPlan, ...]
    warnings: tuple[Problem, ...] = ()  # of all its meshes and layers


def roles_text(roles: Roles) -> str:
    """As a manifest writes `parallel`."""
    axes: dict[str, list[int]] = {}
    for index in sorted(range(len(roles)), key=lambda index: index % 2):
        if role := roles[index]:
            axes.setdefault(role, []).append(index % 2)
    return "{" + ", ".join(f"{role}: {its if its[1:] else its[0]}" for role, its in axes.items()) + "}"
