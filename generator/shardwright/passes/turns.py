"""Which stages of a pipeline stay in DRAM, and which take turns in what is left."""

from collections.abc import Sequence

from shardwright.errors import DoesNotFit
from shardwright.passes.memory import mesh_dram_bytes, resident_bytes
from shardwright.passes.plan import ModulePlan, Turns
from shardwright.steps.context import Mesh
from shardwright.target.decisions import Decision, PlanWarning, decide
from shardwright.target.sizes import size_text


def stages_of(modules: Sequence[ModulePlan]) -> Turns:
    stages = dict.fromkeys(module.spec.stage for module in modules if module.spec.stage)
    return tuple(tuple(module.name for module in modules if module.spec.stage == stage) for stage in stages)


def choose_turns(modules: Sequence[ModulePlan], mesh: Mesh) -> Turns:
    """A stage that takes turns is uploaded for every run of the pipeline, so the largest get to stay first."""
    turns = stages_of(modules)
    dram_bytes_in_turns(modules, turns, mesh)
    for stage in sorted(turns, key=lambda stage: -_weight_bytes(modules, stage)):
        others = tuple(turn for turn in turns if turn != stage)
        try:
            dram_bytes_in_turns(modules, others, mesh)
        except DoesNotFit:
            continue
        turns = others
    return turns


def dram_bytes_in_turns(modules: Sequence[ModulePlan], turns: Turns, mesh: Mesh) -> int:
    """The most that a chip holds in any turn."""
    return max(mesh_dram_bytes(modules, mesh, _away(turns, turn)) for turn in turns or [()])


def resident_bytes_beside(modules: Sequence[ModulePlan], turns: Turns) -> dict[str, int]:
    """For each module, the most DRAM that it and the others keep while it runs."""
    kept = {turn: resident_bytes(modules, _away(turns, turn)) for turn in turns or [()]}
    own = {name: size for turn, size in kept.items() for name in turn}
    return {module.name: own.get(module.name, max(kept.values())) for module in modules}


def described(modules: Sequence[ModulePlan], turns: Turns, mesh: Mesh) -> tuple[Decision, tuple[PlanWarning, ...]]:
    sizes = (f"{_listed(stage)} {size_text(_weight_bytes(modules, stage))}" for stage in stages_of(modules))
    weights = f"on each chip, of {size_text(mesh.dram_budget)}, the weights take: {', '.join(sizes)}"
    if not turns:
        return decide("stages", "together", f"all fit in DRAM at once; {weights}"), ()
    moving = [name for turn in turns for name in turn]
    staying = [module.name for module in modules if module.name not in moving]
    order = ", then ".join(map(_listed, turns)) + (f", beside {_listed(staying)}" if staying else "")
    warning = PlanWarning(
        f"the modules do not fit in DRAM together, and must take turns: {order}. Each run of the pipeline then uploads "
        f"{size_text(_weight_bytes(modules, moving))} of weights to each chip. "
        "`swap_into` and `runtime.Turns` do that. A larger mesh or `weight_dtype: bfloat8_b` may avoid it."
    )
    return decide("stages", "in turns", f"{order}; {weights}"), (warning,)


def _away(turns: Turns, turn: tuple[str, ...]) -> list[str]:
    return [name for other in turns if other != turn for name in other]


def _weight_bytes(modules: Sequence[ModulePlan], names: Sequence[str]) -> int:
    return sum(module.spec.copies * module.layer.resident_bytes for module in modules if module.name in names)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)
