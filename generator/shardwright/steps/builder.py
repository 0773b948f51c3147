"""Collects the steps and members of one layer as its kind lowers it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from shardwright.errors import PlanError
from shardwright.graph.types import TensorType
from shardwright.manifest.layer import Compute, LayerSpec
from shardwright.steps.compute import HIFI4_WARNING, compute_settings, pins_faulty_hifi4
from shardwright.steps.context import Context
from shardwright.steps.liveness import find_peaks, with_frees
from shardwright.steps.precision import EXACT
from shardwright.steps.pricing import cost_of
from shardwright.steps.records import (
    CheckpointTensor,
    Child,
    Collective,
    Constant,
    LayerPlan,
    Member,
    Parameter,
    ProgramMemory,
    Resident,
    Step,
    Value,
)
from shardwright.target.decisions import Decision, PlanWarning, decide
from shardwright.target.expressions import MESH_DEVICE, Attribute, Call, Expression, Name, call
from shardwright.target.hardware import DType, Fidelity, Layout
from shardwright.target.placement import REPLICATED, Shape, Shard, TensorSpec, with_axes, with_size
from shardwright.target.shared_axes import is_part
from shardwright_templates.package._checkpoint import Checkpoint, Table

Lower = Callable[[LayerSpec, TensorSpec, Context], LayerPlan]
AnyMember = TypeVar("AnyMember", bound=Member)

_FIDELITIES: dict[Fidelity, str] = {"lofi": "LoFi", "hifi2": "HiFi2", "hifi3": "HiFi3", "hifi4": "HiFi4"}


class _Description(NamedTuple):
    class_name: str
    summary: str
    mode: str | None


class Builder:
    """A kind only says what is computed. Frees, variable names and totals are derived from that."""

    def __init__(
        self,
        context: Context,
        spec: TensorSpec,
        lower: Lower,
        *,
        types: Mapping[str, TensorType] | None = None,
        is_module: bool = False,
    ) -> None:
        """`spec` is of the first input, and `types` are of all, by name. `lower` plans a layer inside this one."""
        self.context = context
        self.mesh = context.mesh
        self.types = types or {}
        self.is_module = is_module  # the user calls it, and no other layer
        self._lower = lower
        self._description = _Description("Layer", "", None)
        self._steps: list[Step] = []
        self._members: dict[Member, None] = {}
        self._program_memory: set[ProgramMemory] = set()
        self._checkpoint = Checkpoint()
        self._mixins: list[str] = []
        self._decisions: dict[Decision, None] = {}
        self._facts: list[object] = []
        self._values = 0
        self._inputs = [self.value(next(iter(self.types), "x"), spec)]

    @property
    def inputs(self) -> Sequence[Value]:
        return self._inputs

    @property
    def steps(self) -> Sequence[Step]:
        return self._steps

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    def describe(self, class_name: str | None = None, summary: str | None = None, *, mode: str | None = None) -> None:
        """The class's name has no sizes, and its summary is true of every input shape."""
        was = self._description
        self._description = _Description(class_name or was.class_name, summary or was.summary, mode or was.mode)

    def mix_in(self, base: str) -> None:
        """Gives the class another base, such as `norms.Updatable`."""
        self._mixins.append(base)

    def declare(self, **fields: Any) -> None:
        """Sets fields of what the class says of its checkpoint."""
        self._checkpoint = replace(self._checkpoint, **fields)

    def note(self, fact: object) -> None:
        """A record of the kind's own planning, for `explain` and exports."""
        self._facts.append(fact)

    def hold(self, memory: ProgramMemory) -> None:
        self._program_memory.add(memory)

    def record(self, *decisions: Decision) -> None:
        self._decisions |= dict.fromkeys(decisions)

    def decide(self, name: str, value: str | int | float | bool, reason: str, *, pinned: bool = False) -> None:
        self.record(decide(name, value, reason, pinned=pinned))

    def finish(
        self,
        kind: str,
        purpose: str,
        outputs: Sequence[Value],
        output_types: Mapping[str, TensorType],
        settings: Mapping[str, Expression],
        given_up: tuple[int, ...] = (0,),
    ) -> LayerPlan:
        steps = with_frees(self._steps, self._inputs, outputs, given_up)
        return LayerPlan(
            kind=kind,
            class_name=self._description.class_name,
            summary=self._description.summary,
            purpose=purpose,
            mode=self._description.mode,
            inputs=tuple(self._inputs),
            outputs=tuple(outputs),
            input_types=self.types,
            output_types=output_types,
            given_up=given_up,
            steps=steps,
            members=tuple(self._members),
            program_memory=frozenset(self._program_memory),
            declared=self._checkpoint,
            settings=settings,
            mixins=tuple(self._mixins),
            decisions=tuple(self._decisions),
            facts=tuple(self._facts),
            peaks=find_peaks(steps, self._inputs, self.mesh.chip.arch),
            continues_video=self.context.chunk == "later",
        )

    def warn(self, message: str, *field: str) -> None:
        """`generate`, `explain` and `verify` print it, once for each module. Leave shapes out of the message."""
        self.note(PlanWarning(message, field))

    def value(self, name: str, spec: TensorSpec) -> Value:
        self._values += 1
        return Value(self._values, name, spec, buffer=self._values)

    def extra_input(self, name: str, spec: TensorSpec) -> Value:
        """The next argument of `forward`, in the order of `types`. The caller converts it to `spec`."""
        assert name == list(self.types)[len(self._inputs)], (name, self.types)
        self._inputs.append(self.value(name, spec))
        return self._inputs[-1]

    def rename(self, value: Value, name: str, *, since: int = -1) -> Value:
        """Gives a result of the last step, or of one from `since` on, a name that says what it is."""
        for index in range(len(self._steps))[since:]:
            step = self._steps[index]
            if any(result.id == value.id for result in step.results):
                results = tuple(replace(its, name=name) if its.id == value.id else its for its in step.results)
                self._steps[index] = replace(step, results=results)
                return replace(value, name=name)
        return value

    def owns(self, value: Value) -> bool:
        """Whether this layer made the tensor, and so may overwrite it or give it away."""
        return value.buffer not in (None, *(given.buffer for given in self.inputs))

    def emit(
        self,
        kind: str,
        expression: Expression,
        spec: TensorSpec,
        name: str,
        *,
        shares: Value | None = None,
        borrowed: bool = False,
        programs: int = 1,
        l1_bytes: int = 0,
        scratch_dram_bytes: int = 0,
        comment: str | None = None,
        collective: Collective | None = None,
    ) -> Value:
        """Adds `name = expression`. `target/costs/prices.py` prices it, by the op and its arguments.

        Args:
            shares: the tensor whose memory the result is, for a view or an op in place.
            borrowed: the result is a persistent buffer, which must be neither freed nor returned.
            l1_bytes: per core, for the op's own buffers.
        """
        self._require_real_axes(kind, collective.axes if collective else ())
        result = self.value(name, spec)
        if shares or borrowed:
            result = replace(result, buffer=shares.buffer if shares else None)
        step = Step(kind, expression, (result,), programs, 0, l1_bytes, scratch_dram_bytes, comment, collective)
        self._add_priced(step)
        return result

    def emit_many(
        self,
        kind: str,
        expression: Expression,
        results: Mapping[str, TensorSpec],
        *,
        l1_bytes: int = 0,
        scratch_dram_bytes: int = 0,
        comment: str | None = None,
        collective: Collective | None = None,
    ) -> tuple[Value, ...]:
        """Adds `a, b = expression`, for one program with several results."""
        values = tuple(self.value(name, spec) for name, spec in results.items())
        self._add_priced(Step(kind, expression, values, 1, 0, l1_bytes, scratch_dram_bytes, comment, collective))
        return values

    def effect(self, kind: str, expression: Expression, *, seconds: float | None = None, l1_bytes: int = 0) -> None:
        """Adds a call with no result: one program, or with `seconds` something that the host waits for."""
        if seconds is None:
            self._add_priced(Step(kind, expression, (), 1, 0, l1_bytes))
        else:
            self._steps.append(Step(kind, expression, (), 0, seconds, l1_bytes, bound="host", is_backed=False))

    def _add_priced(self, step: Step) -> None:
        results = [result.spec for result in step.results]
        cost = cost_of(self.mesh, step.expression, results, step.programs, step.collective)
        self._steps.append(replace(step, **cost._asdict()))

    def seconds_of(self, lower: Callable[["Builder"], object]) -> float:
        """The estimated time of the steps that `lower` would add. It gets a builder of its own."""
        trial = Builder(self.context, self._inputs[0].spec, self._lower)
        lower(trial)
        return sum(step.seconds for step in trial.steps)

    def child(self, name: str, spec: LayerSpec, x: Value, *, result: str = "x") -> Value:
        """Plans the primitive `spec` for `x`, and calls it. It loads the checkpoint's tensors under `name`."""
        try:
            plan = self._lower(spec, x.spec, self.context)
        except PlanError as error:
            raise error.within((), name) from None
        return self.call_layer(Child(name), plan, [x], [result], len(self._steps))[0]

    def call_layer(
        self, child: Child, plan: LayerPlan, operands: Sequence[Value], results: Sequence[str], converted_since: int
    ) -> list[Value]:
        """The steps from `converted_since` on have converted its operands."""
        self._steps[converted_since:] = [replace(step, serves=child.path) for step in self._steps[converted_since:]]
        values = [self.value(result, y.spec) for result, y in zip(results, plan.outputs, strict=True)]
        expression = call(child, *operands)
        self._steps.append(Step("layer", expression, tuple(values), plan.programs, plan.seconds, child=(child, plan)))
        return values

    def call_in_loop(
        self, child: Child, plan: LayerPlan, loop: Call, calls: int, programs: int, seconds: float, l1_bytes: int
    ) -> None:
        """`loop` calls the child `calls` times. The other figures are of what it does around each call."""
        programs, seconds = calls * (plan.programs + programs), calls * (plan.seconds + seconds)
        self._steps.append(Step("layer", loop, (), programs, seconds, l1_bytes, child=(child, plan), calls=calls))

    def checkpoint_tensor(self, key: str, shape: Shape) -> CheckpointTensor:
        self.declare(tensors={**self.checkpoint.tensors, key: shape})
        return CheckpointTensor(key, shape)

    def child_tables(self) -> dict[str, Table]:
        return {step.child[0].name: step.child[1].table for step in self.steps if step.child}

    def table(self) -> Table:
        """Of all that has been declared so far."""
        return self.checkpoint.table(self.child_tables())

    def parameter(
        self,
        name: str,
        value: Expression,
        shape: Shape,
        *,
        split: Mapping[int, tuple[int, ...]] | None = None,
        dtype: DType | None = None,
        layout: Layout = "tile",
        on_host: bool = False,
        comment: str | None = None,
    ) -> Parameter:
        """A weight. `value` makes a torch tensor of `shape`, of rank 2 or more. `split` gives each dim's axes."""
        placement, total_shape = REPLICATED, shape
        mesh_axes: list[int | None] = [None] * len(shape)
        for dim, axes in (split or {}).items():
            self._require_real_axes(name, axes)
            placement = with_axes(placement, axes, Shard(dim))
            if len(axes) == 2:  # a Parameter gives each dim one axis at most
                other, rows = int(dim == 0), self.mesh.shape[0]
                value = call("runtime.fold", value, dim=dim, into=other, parts=rows)
                total_shape = with_size(with_size(shape, dim, shape[dim] // rows), other, shape[other] * rows)
                mesh_axes[other] = 0
            if axes:
                mesh_axes[dim] = axes[-1]
        spec = TensorSpec(shape, shape, dtype or self.context.weight_dtype, "tile", placement, self.mesh.shape)
        spec = spec.in_layout(layout)
        size = 0 if on_host else spec.dram_bytes(self.mesh.chip.arch)
        return self._add(
            Parameter(
                name,
                value,
                total_shape,
                tuple(mesh_axes),
                spec.dtype,
                layout,
                on_host,
                comment=comment,
                dram_bytes=size,
            )
        )

    def constant(self, name: str, value: Expression, *, comment: str | None = None) -> Constant:
        return self._add(Constant(name, value, comment=comment))

    def resident(
        self,
        name: str,
        make: Call,
        *,
        dram_bytes: int,
        in_turn: bool = False,
        comment: str | None = None,
    ) -> Resident:
        """`call(resident, *more)` gives what `make(*more, ...)` returned at first use. `dram_bytes` is of one copy."""
        if "mesh_view" not in (keywords := dict(make.keywords)) and isinstance(axes := keywords.get("axes"), tuple):
            self._require_real_axes(name, axes)
        size = dram_bytes * (2 if in_turn else 1)
        if in_turn:  # each use needs a pair of its own, or one would overwrite what another still holds
            taken = sum(isinstance(member, Resident) and member.name.startswith(name) for member in self._members)
            name = f"{name}_{taken + 1}" if taken else name
        return self._add(Resident(name, make, in_turn, comment=comment, dram_bytes=size))

    def compute(self, defaults: Compute = EXACT) -> Compute:
        """The layer's settings, with `defaults` for those that the manifest leaves out."""
        return compute_settings(self.context, defaults)

    def compute_config(self, defaults: Compute = EXACT, of: str = "") -> Constant:
        """`of` names one that may differ from the layer's first."""
        compute = self.compute(defaults)
        if pins_faulty_hifi4(self.context, defaults):
            self.warn(HIFI4_WARNING, "compute", "fidelity")
        config = call(
            "ttnn.init_device_compute_kernel_config",
            call(Attribute(MESH_DEVICE, "arch")),
            math_fidelity=Name(f"ttnn.MathFidelity.{_FIDELITIES[compute.fidelity or 'hifi4']}"),
            math_approx_mode=bool(compute.approximate),
            fp32_dest_acc_en=bool(compute.fp32_accumulation),
            packer_l1_acc=bool(compute.packer_accumulation),
        )
        is_apart = of and Constant("compute_config", config) not in self._members
        return self.constant(f"{of}_compute_config" if is_apart else "compute_config", config)

    def _require_real_axes(self, what: str, axes: tuple[Expression, ...]) -> None:
        """Only the router and masks can work along a part of a shared axis."""
        if any(isinstance(axis, int) and is_part(self.mesh.shape, axis) for axis in axes):
            raise PlanError(
                f"its `{what}` cannot be split along an axis that two roles share. Give each axis one role."
            )

    def _add(self, member: AnyMember) -> AnyMember:
        self._members[member] = None
        return member
