"""The figures and reasons of a plan, as plain records. `--json` prints them field for field. Bytes are per chip."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardwright.explain.caches import CacheReport, describe_cache
from shardwright.explain.graphs import GraphReport, describe_graphs
from shardwright.explain.heads import HeadsReport, describe_heads
from shardwright.explain.holdings import Holding, TensorReport, describe_tensor, holdings
from shardwright.explain.steps import StepReport, steps_of
from shardwright.explain.traffic import CollectiveReport, collectives_of
from shardwright.passes.plan import Alternative, MeshPlan, ModulePlan, Plan, Specialisation, roles_text
from shardwright.steps.context import Mesh
from shardwright.steps.liveness import own_frees
from shardwright.steps.records import LayerPlan, join_path
from shardwright.target.decisions import Decision

BASIS = (
    "Figures are planned, not measured: per chip, and L1 per core. "
    "Times are estimates, fitted to Tenstorrent's published times; no card has run this plan."
)


@dataclass(frozen=True)
class LayerReport:
    """Figures include the layers inside it."""

    path: str  # within the module, whose own path is empty
    depth: int
    kind: str
    input: TensorReport
    output: TensorReport
    programs: int
    l1_bytes: int
    dram_bytes: int  # the most that its activations take at once
    weight_bytes: int  # with everything else that stays resident
    received_bytes: int
    estimated_seconds: float
    estimated_link_seconds: float
    decisions: tuple[Decision, ...]
    heads: HeadsReport | None
    same_as: str | None  # an earlier layer with the very same plan
    is_in_repeat: bool  # an enclosing layer is `same_as` another
    collectives: int = 0  # how many it runs


@dataclass(frozen=True)
class CaseReport:
    """A module for one of its inputs."""

    mode: str | None
    inputs: tuple[TensorReport, ...]
    outputs: tuple[TensorReport, ...]
    input_holdings: tuple[Holding, ...]
    output_holdings: tuple[Holding, ...]
    programs: int
    received_bytes: int
    estimated_seconds: float
    peak_l1_bytes: int
    peak_dram_bytes: int  # with the module's weights
    layers: tuple[LayerReport, ...]
    collectives: tuple[CollectiveReport, ...]  # in the order in which they run
    graphs: tuple[GraphReport, ...] = ()  # the module's own, and each distinct one within it
    steps: tuple[StepReport, ...] = ()


@dataclass(frozen=True)
class LayoutReport:
    """A parallel plan that `auto` weighed."""

    parallel: str
    estimated_seconds: float | None  # None: it cannot be planned
    reason: str


@dataclass(frozen=True)
class ModuleReport:
    name: str
    kind: str
    summary: str
    cases: tuple[CaseReport, ...]  # of one copy
    copies: int = 1
    resident_bytes: int = 0  # of all copies
    parallel: str = ""
    # Only where it has a parallel plan of its own, and not its mesh's.
    decisions: tuple[Decision, ...] = ()
    alternatives: tuple[LayoutReport, ...] = ()  # best first
    cache: CacheReport | None = None  # of a language model


@dataclass(frozen=True)
class MeshReport:
    name: str
    system: str
    architecture: str
    shape: tuple[int, int]
    grid: tuple[int, int]
    fabric: str
    links: int
    parallel: str
    dram_bytes: int  # every copy of every module resident, and the largest call running
    dram_limit_bytes: int
    l1_small_bytes: int
    l1_small_limit_bytes: int
    l1_limit_bytes: int
    decisions: tuple[Decision, ...]
    alternatives: tuple[LayoutReport, ...]  # best first
    modules: tuple[ModuleReport, ...]


@dataclass(frozen=True)
class Report:
    name: str
    file: str
    basis: str
    meshes: tuple[MeshReport, ...]
    warnings: tuple[str, ...] = ()


def build_report(plan: Plan) -> Report:
    warnings = tuple(warning.message for warning in plan.warnings)
    return Report(plan.name, plan.file_name, BASIS, tuple(map(_mesh, plan.meshes)), warnings)


def _mesh(plan: MeshPlan) -> MeshReport:
    mesh = plan.mesh
    return MeshReport(
        name=mesh.name,
        system=mesh.system.name,
        architecture=mesh.chip.arch.name,
        shape=mesh.real_shape,
        grid=(mesh.chip.columns, mesh.chip.rows),
        fabric=mesh.fabric,
        links=mesh.links,
        parallel=roles_text(plan.roles),
        dram_bytes=plan.dram_bytes,
        dram_limit_bytes=mesh.dram_budget,
        l1_small_bytes=plan.l1_small_bytes,
        l1_small_limit_bytes=mesh.l1_small_size,
        l1_limit_bytes=mesh.l1_budget,
        decisions=plan.decisions,
        alternatives=_alternatives(plan.alternatives),
        modules=tuple(_module(module, plan) for module in plan.modules),
    )


def _alternatives(alternatives: Iterable[Alternative]) -> tuple[LayoutReport, ...]:
    return tuple(LayoutReport(roles_text(its.roles), its.seconds, its.reason) for its in alternatives)


def _module(module: ModulePlan, plan: MeshPlan) -> ModuleReport:
    return ModuleReport(
        name=module.name,
        kind=module.spec.kind,
        summary=module.cases[0].summary,
        cases=tuple(_case(module, case, plan.mesh) for case in module.cases),
        copies=module.spec.copies,
        resident_bytes=module.layer.dram_bytes + module.other_copies_bytes,
        parallel=roles_text(module.roles),
        decisions=module.decisions,
        alternatives=_alternatives(module.alternatives),
        cache=describe_cache(module, plan),
    )


def _case(module: ModulePlan, case: LayerPlan, mesh: Mesh) -> CaseReport:
    return CaseReport(
        mode=case.mode,
        inputs=_inputs(case),
        outputs=_outputs(case),
        input_holdings=holdings(case.inputs[0].spec, next(iter(case.input_types.values()))),
        output_holdings=holdings(case.outputs[0].spec, next(iter(case.output_types.values()))),
        programs=case.programs,
        received_bytes=case.received_bytes,
        estimated_seconds=case.seconds,
        peak_l1_bytes=case.peaks.l1_bytes,
        peak_dram_bytes=module.peak_dram_bytes(case),
        layers=tuple(_layers(_Call(case, module.layer), mesh, {})),
        collectives=tuple(collectives_of(case.steps)),
        graphs=describe_graphs(case),
        steps=steps_of(case),
    )


def _inputs(layer: LayerPlan) -> tuple[TensorReport, ...]:
    return tuple(map(describe_tensor, (x.spec for x in layer.inputs), layer.input_types.values(), layer.input_types))


def _outputs(layer: LayerPlan) -> tuple[TensorReport, ...]:
    return tuple(map(describe_tensor, (y.spec for y in layer.outputs), layer.output_types.values(), layer.output_types))


@dataclass(frozen=True)
class _Call:
    """A layer where it is called."""

    layer: LayerPlan
    owner: Specialisation
    path: str = ""
    depth: int = 0
    frees_input: bool = False
    is_in_repeat: bool = False


def _layers(call: _Call, mesh: Mesh, first_paths: dict[LayerPlan, str]) -> Iterator[LayerReport]:
    layer = call.layer
    is_first = first_paths.setdefault(layer, call.path) == call.path
    collectives = list(collectives_of(layer.steps))
    yield LayerReport(
        path=call.path,
        depth=call.depth,
        kind=layer.kind,
        input=_inputs(layer)[0],
        output=_outputs(layer)[0],
        programs=layer.programs,
        l1_bytes=layer.peaks.l1_bytes,
        dram_bytes=layer.peaks.dram_bytes_if_input_freed if call.frees_input else layer.peaks.dram_bytes,
        weight_bytes=call.owner.dram_bytes,
        received_bytes=layer.received_bytes,
        estimated_seconds=layer.seconds,
        estimated_link_seconds=sum(its.runs * its.estimated_seconds for its in collectives),
        decisions=layer.decisions,
        heads=describe_heads(layer, mesh),
        same_as=None if is_first else first_paths[layer],
        is_in_repeat=call.is_in_repeat,
        collectives=len(collectives),
    )
    for step in layer.steps:
        if step.child:
            name, child = step.child[0].name, step.child[1]
            frees = bool(step.frees if call.frees_input else own_frees(step, layer.given_up_buffers))
            path = join_path(call.path, step.child[0].path)
            inner = _Call(child, call.owner.children[name], path, call.depth + 1, frees, not is_first)
            yield from _layers(inner, mesh, first_paths)
