"""What to change when a mesh's modules do not fit. Each change is planned in full before it is advised."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardwright.errors import PlanError
from shardwright.manifest.kinds import GraphSpec, SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.mesh import MeshSpec
from shardwright.passes.plan import MeshPlan, roles_text
from shardwright.steps.context import Mesh
from shardwright.target.hardware import SYSTEMS

Modules = Mapping[str, LayerSpec]
Planner = Callable[[MeshSpec, Modules], MeshPlan]


@dataclass(frozen=True)
class _Change:
    """Of a field, wherever the mesh or a layer has it."""

    field: str
    value: str
    replaces: tuple[str, ...] | None  # None: any other value
    default: str | None = None  # what a module has if it leaves the field out

    def __str__(self) -> str:
        return f"`{self.field}: {self.value}`"

    def on_mesh(self, mesh: MeshSpec) -> MeshSpec:
        is_replaced = self.field in MeshSpec.model_fields and self._replaces(getattr(mesh, self.field))
        return mesh.model_copy(update={self.field: self.value}) if is_replaced else mesh

    def on_layer(self, layer: LayerSpec, default: str | None) -> LayerSpec:
        if isinstance(layer, GraphSpec | SequentialSpec):
            inner = {name: self.on_layer(child, None) for name, child in layer.layers.items()}
            layer = layer.model_copy(update={"layers": inner})
        is_replaced = self.field != "parallel" and self._replaces(getattr(layer, self.field) or default)
        return layer.model_copy(update={self.field: self.value}) if is_replaced else layer

    def _replaces(self, value: object) -> bool:
        return self.replaces is None or value in self.replaces


# The mildest first: the first two change no result, and the others cost ever more precision.
_CHANGES = (
    _Change("sync", "barrier", ("buffer",)),
    _Change("parallel", "auto", None),
    _Change("weight_dtype", "bfloat16", ("float32",)),
    _Change("dtype", "bfloat16", ("float32",)),
    _Change("weight_dtype", "bfloat8_b", ("float32", "bfloat16"), "bfloat16"),
    _Change("dtype", "bfloat8_b", ("float32", "bfloat16"), "bfloat16"),
)


def what_would_fit(mesh: MeshSpec, modules: Modules, plan: Planner) -> str:
    """The smallest change that fits this mesh, and the smallest larger system that needs none."""

    def first_fit(trials: Iterator[tuple[str, MeshSpec, Sequence[_Change]]]) -> str | None:
        for place, trial, changes in trials:
            try:
                roles = plan(*_changed(trial, modules, changes)).roles
            except PlanError:
                continue
            changed = f" with {' and '.join(map(str, changes))}" if changes else ""
            layout = f", as `parallel: {roles_text(roles)}`" if any(roles) else ""
            return f"It fits {place}{changed}{layout}."
        return None

    larger = _larger_systems(mesh)
    here = first_fit(("this mesh", mesh, changes) for changes in _combinations(mesh, modules))
    elsewhere = first_fit((place, trial, ()) for place, trial in larger)
    if not here and not elsewhere:
        elsewhere = first_fit(
            (place, trial, changes) for place, trial in larger for changes in _combinations(trial, modules)
        )
    advice = " ".join(sentence for sentence in (here, elsewhere) if sentence)
    return advice or "No system that Shardwright knows holds it, in any dtype: use a smaller input, or load less."


def _changed(mesh: MeshSpec, modules: Modules, changes: Sequence[_Change]) -> tuple[MeshSpec, Modules]:
    for change in changes:
        mesh = change.on_mesh(mesh)
        modules = {name: change.on_layer(module, change.default) for name, module in modules.items()}
    return mesh, modules


def _combinations(mesh: MeshSpec, modules: Modules) -> Iterator[list[_Change]]:
    """Counted in binary, so that every set of milder changes comes before a harsher change."""
    useful = [change for change in _CHANGES if _changed(mesh, modules, [change]) != (mesh, modules)]
    for bits in range(1, 2 ** len(useful)):
        changes = [change for index, change in enumerate(useful) if bits >> index & 1]
        if len({change.field for change in changes}) == len(changes):
            yield changes


def _larger_systems(spec: MeshSpec) -> list[tuple[str, MeshSpec]]:
    """Those of the same architecture first."""
    mesh = Mesh.from_spec("", spec)
    kept = spec.model_dump(include={"l1_small_size", "l1_reserve", "dram_reserve", "sync"})
    return [
        (f"a whole `system: {system.name}`", MeshSpec.model_validate({"system": system.name, **kept}))
        for system in sorted(SYSTEMS.values(), key=lambda system: (system.chip.arch != mesh.chip.arch, system.chips))
        if system.chips * system.chip.arch.dram_bytes > mesh.chips * mesh.chip.arch.dram_bytes
    ]
