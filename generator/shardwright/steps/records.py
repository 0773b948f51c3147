"""What layers lower to. Memory, traffic, `explain` and the templates all read these records."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from shardwright.graph.types import TensorType
from shardwright.manifest.mesh import Sync
from shardwright.target.costs.cost import Bound, Cost
from shardwright.target.decisions import Decision
from shardwright.target.expressions import Attribute, Call, Expression, Name, Symbol
from shardwright.target.hardware import DType, Layout, Topology
from shardwright.target.placement import Shape, TensorSpec
from shardwright_templates.package._checkpoint import Checkpoint, Table


@dataclass(frozen=True)
class Value(Symbol):
    """A device tensor in a `forward`. Views and in-place results share their source's `buffer`."""

    id: int
    name: str  # the variable that it would like to be
    spec: TensorSpec
    buffer: int | None  # None: memory that the layer only borrows, such as a persistent buffer


@dataclass(frozen=True)
class CheckpointTensor(Symbol):
    """A torch tensor of the state dict, in the expression that converts it to a parameter."""

    key: str
    shape: Shape
    optional: bool = False  # a checkpoint may lack it, and it is then zero


@dataclass(frozen=True)
class Member(Symbol):
    """An attribute of the generated class. Input shapes share those that are equal."""

    name: str
    comment: str | None = field(default=None, kw_only=True)
    dram_bytes: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Parameter(Member):
    value: Expression  # of checkpoint tensors
    total_shape: Shape
    mesh_axes: tuple[int | None, ...]
    dtype: DType
    layout: Layout
    on_host: bool

    @property
    def data(self) -> Attribute:
        return Attribute(self, "data")


@dataclass(frozen=True)
class Constant(Member):
    """A config or the like, built once in the constructor."""

    value: Expression


@dataclass(frozen=True)
class Resident(Member):
    """Device tensors that are made on first use and freed with the weights. Calling the member gives them."""

    make: Call
    in_turn: bool  # two copies, of which each call gives the other


@dataclass(frozen=True)
class Child(Symbol):
    name: str  # an attribute, or `attribute.index` for an item of a list
    title: str = ""  # what reports call it, where that is a name with dots

    @property
    def path(self) -> str:
        return self.title or self.name


@dataclass(frozen=True)
class ProgramMemory:
    """What ttnn holds for as long as a program stays cached. Equal calls share it, in whichever layer they are."""

    call: Hashable
    dram_bytes: int = 0
    l1_small_bytes: int = 0


@dataclass(frozen=True)
class Collective:
    op: str  # all_gather, reduce_scatter, halo, reshard, or an op that exchanges its own statistics
    axes: tuple[int, ...]
    dim: int | None
    topology: Topology
    links: int
    sync: Sync | None  # None: the op synchronises itself
    received_bytes: int  # by the chip that receives most
    seconds: float  # estimated, on the links
    layout: Layout = "tile"


@dataclass(frozen=True)
class Step:
    kind: str  # conv, all_gather, relayout, layer, free, ...
    expression: Expression
    results: tuple[Value, ...] = ()
    programs: int = 0
    seconds: float = 0.0  # estimated, with the collective's
    l1_bytes: int = 0  # per core, beside the tensors that are alive in L1
    scratch_dram_bytes: int = 0  # beside the inputs and the results
    comment: str | None = None
    collective: Collective | None = None
    child: "tuple[Child, LayerPlan] | None" = None
    # A `free` step, or a child that is told to free its inputs, acts on our own inputs only if our caller says so.
    frees: tuple[Value, ...] = ()
    calls: int | None = None  # of a child in a loop, which makes the child's input and frees its result itself
    serves: str = ""  # the child whose input it converts, which reports list it under
    bound: Bound = "launch"
    roofline: float = 0.0
    is_backed: bool = True

    @property
    def cost(self) -> Cost:
        return Cost(self.seconds, self.bound, self.roofline, self.is_backed)

    @property
    def times(self) -> int:
        return 1 if self.calls is None else self.calls


Form = tuple[int, TensorSpec]  # a tensor of a graph, as its node made it or after a conversion


@dataclass(frozen=True)
class NodeView:
    role: Literal["input", "state", "layer", "function", "conversion", "return", "update"]
    name: str  # of a layer, an input or a state
    what: str  # a layer's kind, a function, a conversion's steps, or the names of the results
    operands: tuple[Form, ...]
    results: tuple[Form, ...]
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True, eq=False)
class GraphView:
    """Among a graph's facts: its nodes and conversions in the order in which they run, each with its steps."""

    nodes: tuple[NodeView, ...]
    types: Mapping[int, TensorType]
    variables: Mapping[int, str]


@dataclass(frozen=True)
class Facade:
    """Among a module's facts: its class gets a host's own constructor and `forward`, from a base that goes first."""

    base: Name
    settings: dict[str, Expression]  # class attributes that the base reads


@dataclass(frozen=True)
class Peaks:
    """The most that a call holds at once, with its inputs and without its weights."""

    dram_bytes: int
    dram_bytes_if_input_freed: int
    l1_bytes: int
    dram_at: str  # the path of the innermost layer that is running then
    l1_at: str


@dataclass(frozen=True, eq=False)
class LayerPlan:
    """One layer for one input. Equal layers share one plan, so plans compare by identity."""

    kind: str
    class_name: str  # if the manifest gives it none. It says what the layer is, and has no sizes
    summary: str  # one sentence, true of every input shape
    purpose: str  # one sentence, true of every layer of its kind
    mode: str | None  # tells apart the cases of one shape
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    input_types: Mapping[str, TensorType]  # by the names that callers use
    output_types: Mapping[str, TensorType]
    given_up: tuple[int, ...]  # the inputs that it frees if it is told `free_input`
    steps: tuple[Step, ...]
    members: tuple[Member, ...]
    program_memory: frozenset[ProgramMemory]
    declared: Checkpoint  # what it says of its own tensors, and of their names
    settings: Mapping[str, Expression]  # for `from_torch` to compare with a module's
    mixins: tuple[str, ...]
    decisions: tuple[Decision, ...]
    facts: tuple[object, ...]  # records of the kind's own planning, for `explain` and exports
    peaks: Peaks
    continues_video: bool = False  # it is for a chunk after the first

    @cached_property
    def children(self) -> "dict[str, LayerPlan]":
        return {step.child[0].name: step.child[1] for step in self.steps if step.child}

    @cached_property
    def given_up_buffers(self) -> frozenset[int | None]:
        return frozenset(self.inputs[index].buffer for index in self.given_up)

    @cached_property
    def parameters(self) -> frozenset[Parameter]:
        return frozenset(member for member in self.members if isinstance(member, Parameter))

    @cached_property
    def resident_bytes(self) -> int:
        """Of DRAM, with its children's."""
        return sum(member.dram_bytes for member in self.members) + sum(
            its.resident_bytes for its in self.children.values()
        )

    @cached_property
    def has_state(self) -> bool:
        return any(step.kind == "state" for step in self.steps) or any(its.has_state for its in self.children.values())

    @cached_property
    def table(self) -> Table:
        """All that it and its children load. The generated class builds the same from `declared`."""
        return self.declared.table({name: child.table for name, child in self.children.items()})

    @cached_property
    def checkpoint(self) -> tuple[CheckpointTensor, ...]:
        """The tensors that the manifest names, as the checkpoint stores them."""
        return tuple(CheckpointTensor(name, *listed) for name, listed in self.table.listed.items())

    @cached_property
    def programs(self) -> int:
        return sum(step.programs for step in self.steps)

    @cached_property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @cached_property
    def received_bytes(self) -> int:
        own = sum(step.collective.received_bytes for step in self.steps if step.collective)
        return own + sum(step.times * step.child[1].received_bytes for step in self.steps if step.child)

    def walk(self, path: str = "") -> "Iterator[tuple[str, LayerPlan]]":
        """This layer and all inside it, each with its dotted path."""
        yield path, self
        for child, plan in (step.child for step in self.steps if step.child):
            yield from plan.walk(join_path(path, child.path))

    def schedule(self, path: str = "") -> Iterator[tuple[str, Step]]:
        """Every step that is no call of a child, in the order in which they run, with its layer's path."""
        for step in self.steps:
            if step.child:
                for _ in range(step.times):
                    yield from step.child[1].schedule(join_path(path, step.child[0].path))
            else:
                yield join_path(path, step.serves), step


def join_path(*parts: str) -> str:
    return ".".join(part for part in parts if part)
