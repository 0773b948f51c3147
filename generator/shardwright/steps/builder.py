"""Collects the steps and members of one layer as its kind lowers it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from shardwright.errors import FieldPath, PlanError
from shardwright.manifest.layer import Compute, LayerSpec
from shardwright.steps.compute import EXACT, HIFI4_WARNING, compute_settings, pins_faulty_hifi4
from shardwright.steps.context import Context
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
    join_path,
)
from shardwright.target import estimate
from shardwright.target.decisions import Decision, PlanWarning, decide
from shardwright.target.expressions import MESH_DEVICE, Attribute, Call, Expression, Name, call, symbols
from shardwright.target.hardware import DType, Fidelity, Layout
from shardwright.target.placement import REPLICATED, Shape, Shard, TensorSpec, with_axes, with_size
from shardwright_templates.package._checkpoint import Checkpoint, Table

Lower = Callable[[LayerSpec, TensorSpec, Context], LayerPlan]
AnyMember = TypeVar("AnyMember", bound=Member)

_FIDELITIES: dict[Fidelity, str] = {"lofi": "LoFi", "hifi2": "HiFi2", "hifi3": "HiFi3", "hifi4": "HiFi4"}


class Builder:
    """A kind only says what is computed. Frees, variable names and totals are derived from that."""

    def __init__(self, context: Context, spec: TensorSpec, lower: Lower, *, is_module: bool = False) -> None:
        self.context = context
        self.is_module = is_module  # the user calls it, and no other layer
        self.mesh = context.mesh
        self.class_name = "Layer"
        self.summary = ""
        self.mode: str | None = None
        self.steps: list[Step] = []
        self.members: list[Member] = []
        self.program_memory: set[ProgramMemory] = set()
        self.checkpoint = Checkpoint()
        self.handled_keys: frozenset[str] = frozenset()  # entries of the manifest's `keys` that the kind applied itself
        self.mixins: list[str] = []  # more base classes, such as `norms.Updatable`
        self.decisions: list[Decision] = []
        self.facts: list[object] = []
        self._lower = lower
        self._values = 0
        self.inputs = [self.value("x", spec)]

    def decide(self, name: str, value: str | int | float | bool, reason: str, *, pinned: bool = False) -> None:
        if (decision := decide(name, value, reason, pinned=pinned)) not in self.decisions:
            self.decisions.append(decision)

    def warn(self, message: str, *field: str) -> None:
        """`generate`, `explain` and `verify` print it, once for each module. Leave shapes out of the message."""
        self.facts.append(PlanWarning(message, field))

    def value(self, name: str, spec: TensorSpec) -> Value:
        self._values += 1
        return Value(self._values, name, spec, buffer=self._values)

    def extra_input(self, name: str, spec: TensorSpec) -> Value:
        """Another argument of `forward`, which is never freed. An enclosing layer passes on its own of that name."""
        for known in self.inputs[1:]:
            if known.name == name:
                if known.spec != spec:
                    raise PlanError(f"two layers need different tensors as `{name}`. Make them separate modules.")
                return known
        self.inputs.append(self.value(name, spec))
        return self.inputs[-1]

    def rename(self, value: Value, name: str) -> Value:
        """Gives the last step's result a name that says what it is. Any other value keeps its own."""
        if not self.steps or [result.id for result in self.steps[-1].results] != [value.id]:
            return value
        self.steps[-1] = replace(self.steps[-1], results=(replace(self.steps[-1].results[0], name=name),))
        return replace(value, name=name)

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
        flops: float = 0,
        fidelity: Fidelity = "hifi4",
        dram_traffic: int | None = None,
        l1_bytes: int = 0,
        scratch_dram_bytes: int = 0,
        comment: str | None = None,
        collective: Collective | None = None,
    ) -> Value:
        """Adds `name = expression`.

        Args:
            shares: the tensor whose memory the result is, for a view or an op in place.
            borrowed: the result is a persistent buffer, which must be neither freed nor returned.
            dram_traffic: bytes read and written. By default, each tensor and parameter once.
            l1_bytes: per core, for the op's own buffers.
        """
        result = self.value(name, spec)
        if shares or borrowed:
            result = replace(result, buffer=shares.buffer if shares else None)
        if dram_traffic is None:
            dram_traffic = _traffic(expression, [spec]) if programs else 0
        seconds = estimate.work_seconds(
            self.mesh.chip, programs=programs, dram_bytes=dram_traffic, flops=flops, fidelity=fidelity
        )
        seconds += collective.seconds if collective else 0
        step = Step(kind, expression, (result,), programs, seconds, l1_bytes, scratch_dram_bytes, comment, collective)
        self.steps.append(step)
        return result

    def emit_many(
        self,
        kind: str,
        expression: Expression,
        results: Mapping[str, TensorSpec],
        *,
        flops: float = 0,
        fidelity: Fidelity = "hifi4",
        l1_bytes: int = 0,
        comment: str | None = None,
    ) -> tuple[Value, ...]:
        """Adds `a, b = expression`, for one program with several results."""
        values = tuple(self.value(name, spec) for name, spec in results.items())
        traffic = _traffic(expression, list(results.values()))
        seconds = estimate.work_seconds(self.mesh.chip, programs=1, dram_bytes=traffic, flops=flops, fidelity=fidelity)
        self.steps.append(Step(kind, expression, values, 1, seconds, l1_bytes, comment=comment))
        return values

    def child(
        self, name: str, spec: LayerSpec, x: Value, *, result: str = "x", at: FieldPath = (), then: Layout | None = None
    ) -> Value:
        """Plans the layer `spec` on `x` as it lies, and calls it. It loads the checkpoint's tensors under `name`.

        Args:
            at: where the manifest has the layer, for errors.
            then: the layout that the next layer would like.
        """
        try:
            plan = self._lower(spec, x.spec, replace(self.context, next_layout=then))
            if len(plan.outputs) > 1:
                raise PlanError("a layer with several results cannot be part of another. Make it a module of its own.")
            extras = [self.extra_input(value.name, value.spec) for value in plan.inputs[1:]]
        except PlanError as error:
            error.path, error.layer = (*at, *error.path), join_path(name, error.layer)
            raise
        y = self.value(result, plan.outputs[0].spec)
        child = Child(name)
        self.steps.append(
            Step("layer", call(child, x, *extras), (y,), plan.programs, plan.seconds, child=(child, plan))
        )
        return y

    def checkpoint_tensor(self, key: str, shape: Shape) -> CheckpointTensor:
        self.checkpoint = replace(self.checkpoint, tensors={**self.checkpoint.tensors, key: shape})
        return CheckpointTensor(key, shape)

    def rename_keys(self, names: Mapping[str, str]) -> None:
        """Says that the children of these attributes have other names in the checkpoint."""
        self.checkpoint = replace(self.checkpoint, names={**self.checkpoint.names, **names})

    def number_keys(self, name: str) -> None:
        """Says that the checkpoint calls the items of the list `name` by their numbers alone, as torch's lists do."""
        self.rename_keys({name: ""})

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
        size = dram_bytes * (2 if in_turn else 1)
        if in_turn:  # each use needs a pair of its own, or one would overwrite what another still holds
            taken = sum(isinstance(member, Resident) and member.name.startswith(name) for member in self.members)
            name = f"{name}_{taken + 1}" if taken else name
        return self._add(Resident(name, make, in_turn, comment=comment, dram_bytes=size))

    def compute(self, defaults: Compute = EXACT) -> Compute:
        """The layer's settings, with `defaults` for those that the manifest leaves out."""
        return compute_settings(self.context, defaults)

    def compute_config(self, defaults: Compute = EXACT) -> Constant:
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
        return self.constant("compute_config", config)

    def _add(self, member: AnyMember) -> AnyMember:
        if member not in self.members:
            self.members.append(member)
        return member


def _traffic(expression: Expression, results: Sequence[TensorSpec]) -> int:
    used = set(symbols(expression))
    tensors = [*results, *(symbol.spec for symbol in used if isinstance(symbol, Value))]
    weights = sum(symbol.dram_bytes for symbol in used if isinstance(symbol, Parameter))
    return weights + sum(spec.bytes for spec in tensors if not spec.l1)
