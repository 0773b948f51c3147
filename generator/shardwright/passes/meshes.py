"""Plans the modules of one mesh: which of them share their roles, and how much DRAM they must save to fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.document import Host
from shardwright.manifest.kinds import GraphSpec
from shardwright.manifest.layer import Compute, LayerSpec
from shardwright.manifest.mesh import MeshSpec, Parallel
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.choices import Freedom, is_cheaper
from shardwright.passes.layouts import candidate_roles, choose_layout, cost_of
from shardwright.passes.lowering import Lowering
from shardwright.passes.memory import mesh_l1_small_bytes, resident_bytes
from shardwright.passes.modules import plan_module
from shardwright.passes.plan import MeshPlan, ModulePlan, Turns, roles_text
from shardwright.passes.turns import choose_turns, described, dram_bytes_in_turns, resident_bytes_beside
from shardwright.steps.context import Context, Mesh, Roles, roles_of
from shardwright.target.decisions import decide

Modules = Mapping[str, LayerSpec]

# Seconds that a byte of weights on each chip counts as. The first that lets the modules fit is used.
# Reading a byte from DRAM takes about 5e-12 s, and at the last price time no longer counts.
PRICES = (0.0, 3e-11, 3e-10, 1e-7)
MIXED_PLANS = 2  # beside the best, whose roles single layers of a large graph may take. A small one may take any
MOST_BUFFER_SHARE = 1 / 4  # of DRAM. A plan that lacks more has another cause
SMALL_GRAPH = 12  # layers and functions


def plan_mesh(name: str, spec: MeshSpec, modules: Modules, host: Host) -> MeshPlan:
    """Overlapping ops keep buffers for good, so a plan that is a little short of DRAM is tried without them."""
    try:
        return _plan_mesh(name, spec, modules, host)
    except DoesNotFit as error:
        mesh = Mesh.from_spec(name, spec)
        is_close = 0 < (error.short_bytes or 0) < MOST_BUFFER_SHARE * mesh.chip.arch.dram_bytes
        if is_close and mesh.chips > 1 and spec.collectives.overlap is None:
            apart = spec.model_copy(update={"collectives": spec.collectives.model_copy(update={"overlap": False})})
            with suppress(DoesNotFit):
                plan = _plan_mesh(name, apart, modules, host)
                decision = decide("collectives.overlap", False, "its buffers do not fit DRAM")
                return replace(plan, decisions=(*plan.decisions, decision))
        raise


def _plan_mesh(name: str, spec: MeshSpec, modules: Modules, host: Host) -> MeshPlan:
    mesh, lowering = Mesh.from_spec(name, spec), Lowering()
    context = Context(mesh, (None, None), spec.sync, spec.collectives, Compute(), host)
    groups = [_Group(members, parallel, context, lowering) for members, parallel in _groups(spec, modules)]
    if len(groups) == 1:
        return groups[0].plan(0.0)
    if len({module.stage for module in modules.values()} - {None}) > 1:
        return _staged(groups, modules)
    for price in PRICES:
        plans = [group.plan(price) for group in groups]
        try:
            return _together(plans, modules)
        except DoesNotFit:
            if price == PRICES[-1]:
                raise
    raise AssertionError


def _staged(groups: Sequence["_Group"], modules: Modules) -> MeshPlan:
    """Uploading weights for every run costs more than splitting them further, so turns are the last resort."""

    @cache
    def at(price: float) -> list[MeshPlan]:
        return [group.plan(price) for group in groups]

    def fits(price: float, in_turns: bool) -> bool:
        plans = at(price)
        try:
            _together(plans, modules, in_turns)
        except DoesNotFit:
            return False
        return True

    in_turns = not fits(0.0, False) and not fits(PRICES[-1], False)
    price = next((price for price in PRICES if fits(price, in_turns)), PRICES[-1])
    plan = _together(at(price), modules, in_turns)
    decision, warnings = described(plan.modules, plan.turns, plan.mesh)
    return replace(plan, decisions=(*plan.decisions, decision), warnings=(*plan.warnings, *warnings))


def _groups(mesh: MeshSpec, modules: Modules) -> Iterator[tuple[Modules, Parallel]]:
    """Modules of one stage share roles, so that they can be chained. A graph is a whole model, and has its own."""

    def is_apart(spec: LayerSpec) -> bool:
        return spec.parallel is not None or (isinstance(spec, GraphSpec) and mesh.parallel == "auto")

    shared = {name: spec for name, spec in modules.items() if not is_apart(spec)}
    for stage in dict.fromkeys(spec.stage for spec in shared.values()):
        yield {name: spec for name, spec in shared.items() if spec.stage == stage}, mesh.parallel
    yield from (({name: spec}, spec.parallel or "auto") for name, spec in modules.items() if is_apart(spec))


def _together(plans: Sequence[MeshPlan], modules: Modules, in_turns: bool = False) -> MeshPlan:
    """The mesh's roles are those of the first group. The modules of the others each say their own."""
    by_name = {module.name: module for module in plans[0].modules}
    for plan in plans[1:]:
        own = {"decisions": plan.decisions, "alternatives": plan.alternatives}
        by_name |= {module.name: replace(module, **own) for module in plan.modules}  # type: ignore[arg-type]
    mesh, ordered = plans[0].mesh, [by_name[name] for name in modules]
    fitted = _fitted(mesh, plans[0].roles, ordered, choose_turns(ordered, mesh) if in_turns else ())
    return replace(fitted, decisions=plans[0].decisions, alternatives=plans[0].alternatives)


def _fitted(mesh: Mesh, roles: Roles, modules: Sequence[ModulePlan], turns: Turns = ()) -> MeshPlan:
    return MeshPlan(
        mesh,
        roles,
        tuple(modules),
        dram_bytes_in_turns(modules, turns, mesh),
        mesh_l1_small_bytes(modules, mesh),
        (decide("parallel", roles_text(roles), "as the manifest says", pinned=True),),
        resident_bytes=resident_bytes(modules),
        turns=turns,
        resident_while=resident_bytes_beside(modules, turns),
    )


class _Group:
    """Modules with one parallel plan."""

    def __init__(self, modules: Modules, parallel: Parallel, context: Context, lowering: Lowering) -> None:
        self._modules, self._parallel, self._lowering = modules, parallel, lowering
        self._context = replace(context, roles_are_auto=parallel == "auto")
        self._has_graphs = any(isinstance(spec, GraphSpec) for spec in modules.values())
        # A module in chunks is planned twice, and its layers keep its roles.
        self._mixes_roles = any(isinstance(spec, GraphSpec) and not spec.chunk_frames for spec in modules.values())
        self._is_searched = any(spec.kind not in PRIMITIVES for spec in modules.values())

    def plan(self, price: float) -> MeshPlan:
        if self._parallel != "auto":
            return self._fastest_that_fits(roles_of(self._parallel), price)

        def rough(roles: Roles) -> MeshPlan:
            """Without graphs, roles are ranked before the search, so that a better search never moves inputs."""
            if self._mixes_roles:
                return self._fastest_that_fits(roles, price)
            return self._planned(roles, Freedom(is_greedy=True, price=price if self._has_graphs else 0.0))

        def refined(best: MeshPlan, others: Sequence[Roles]) -> MeshPlan:
            others = [
                roles for roles in others if len(roles) == len(best.roles) == 2
            ]  # a shared axis is for all layers
            is_small = all(spec.layer_count <= SMALL_GRAPH for spec in self._modules.values())
            mixed = tuple(others if is_small else others[:MIXED_PLANS]) if self._mixes_roles else ()
            with suppress(PlanError):
                if mixed or (self._is_searched and not self._mixes_roles):
                    better = self._fastest_that_fits(best.roles, price, mixed)
                    return better if is_cheaper(cost_of(better, price), cost_of(best, price)) else best
            return best

        return choose_layout(candidate_roles(self._context.mesh, self._modules.values()), rough, refined, price)

    def _fastest_that_fits(self, roles: Roles, least_price: float, other_roles: tuple[Roles, ...] = ()) -> MeshPlan:
        def at(price: float) -> MeshPlan:
            return self._planned(roles, Freedom(other_roles=other_roles, price=price))

        try:
            return at(least_price)
        except DoesNotFit:
            splits_weights = any("tensor" in its for its in (roles, *other_roles))
            if not self._has_graphs and self._is_searched:
                return self._planned(roles, Freedom(is_greedy=True))
            if not (self._has_graphs and splits_weights) or least_price == PRICES[-1]:
                raise
        smallest = at(PRICES[-1])
        for price in (price for price in PRICES[:-1] if price > least_price):
            with suppress(DoesNotFit):
                return at(price)
        return smallest

    def _planned(self, roles: Roles, freedom: Freedom) -> MeshPlan:
        plans = []
        for name, spec in self._modules.items():
            own = replace(freedom, varies_roles=isinstance(spec, GraphSpec) and len(roles) == 2)
            try:
                context = replace(self._context, mesh=self._context.mesh.view_for(roles), roles=roles)
                plans.append(plan_module(name, spec, context, self._lowering, own))
            except PlanError as error:
                raise error.but(module=name) from None
        return _fitted(self._context.mesh, roles, plans)
