"""Whether a call, and all the modules of a mesh together, fit the chips' memories."""

from collections.abc import Collection, Iterator, Sequence
from heapq import nlargest

from shardwright.errors import DoesNotFit
from shardwright.ops.language.cache import CacheSize
from shardwright.passes.plan import ModulePlan
from shardwright.steps.context import Mesh
from shardwright.steps.liveness import own_frees
from shardwright.steps.records import LayerPlan, ProgramMemory
from shardwright.target.hardware import Architecture, div_up
from shardwright.target.sizes import FREE_L1_ADVICE, size_text
from shardwright.target.sizes import MIB as MIB  # programs of the first release import it from here


def gap_bytes(case: LayerPlan, arch: Architecture) -> int:
    """DRAM that is free but may be of no use: a tensor needs one stretch, and freed ones leave holes between others.

    The allowance is the two largest tensors that are freed before the call's last allocation.
    """
    sizes = list(_freed_sizes(case, arch))
    while sizes and sizes[-1]:
        sizes.pop()
    return sum(nlargest(2, sizes))


def _freed_sizes(layer: LayerPlan, arch: Architecture) -> Iterator[int]:
    """In order, with a 0 for each step that allocates."""
    for step in layer.steps:
        yield from (value.spec.dram_bytes(arch) for value in own_frees(step, layer.given_up_buffers))
        if step.child:
            yield from _freed_sizes(step.child[1], arch)
        elif step.programs:
            yield 0


def _call_bytes(case: LayerPlan, weights: int, mesh: Mesh) -> int:
    """Gaps are at most twice the peak, so they are only worked out where they could matter."""
    is_tight = weights + 3 * case.peaks.dram_bytes > mesh.dram_budget
    return case.peaks.dram_bytes + (gap_bytes(case, mesh.chip.arch) if is_tight else 0)


def check_call(module: ModulePlan, case: LayerPlan, mesh: Mesh) -> None:
    weights = module.layer.dram_bytes
    if (needed := weights + _call_bytes(case, weights, mesh)) > mesh.dram_budget:
        parts = f"Weights take {size_text(weights)}"
        if cache := cache_bytes(module):
            parts = f"Weights take {size_text(weights - cache)}, and the KV cache {size_text(cache)} (`cache_tokens`)"
        if gaps := needed - module.peak_dram_bytes(case):
            parts += f", and {size_text(gaps)} is allowed for gaps"
        message = f"each chip needs {_shortfall('DRAM', needed, mesh.dram_budget)}. {parts}."
        raise DoesNotFit(message, short_bytes=needed - mesh.dram_budget).within((), case.peaks.dram_at)
    if (needed := case.peaks.l1_bytes) > mesh.l1_budget:
        message = f"each core needs {_shortfall('L1', needed, mesh.l1_budget)}. {FREE_L1_ADVICE}"
        raise DoesNotFit(message).within((), case.peaks.l1_at)


def cache_bytes(module: ModulePlan) -> int:
    """Of the DRAM that a language model keeps."""
    facts = (fact for layer in module.cases[0].children.values() for _, part in layer.walk() for fact in part.facts)
    return sum(fact.dram_bytes for fact in facts if isinstance(fact, CacheSize))


def resident_bytes(modules: Sequence[ModulePlan], away: Collection[str] = ()) -> int:
    """The DRAM that all copies of all modules keep between calls. Those that are `away` keep only their programs."""
    weights = sum(its.layer.resident_bytes + its.other_copies_bytes for its in modules if its.name not in away)
    return weights + sum(held.dram_bytes for held in _program_memory(modules))


def mesh_dram_bytes(modules: Sequence[ModulePlan], mesh: Mesh, away: Collection[str] = ()) -> int:
    """All copies of all modules are resident, but for those that wait for their turn, and one runs at a time."""
    weights = resident_bytes(modules, away)
    modules = [module for module in modules if module.name not in away]
    loaded = f"only {' and '.join(f'`{module.name}`' for module in modules)}" if away else "every module"
    call, name = max((_call_bytes(case, weights, mesh), module.name) for module in modules for case in module.cases)
    if (short := weights + call - mesh.dram_budget) > 0:
        raise DoesNotFit(
            f"with {loaded} loaded, each chip needs {_shortfall('DRAM', weights + call, mesh.dram_budget)}. "
            f"Weights take {size_text(weights)}, and a call of `{name}` the rest.{_what_to_unload(modules, short)}",
            short_bytes=short,
        )
    return weights + max(case.peaks.dram_bytes for module in modules for case in module.cases)


def _what_to_unload(modules: Sequence[ModulePlan], short: int) -> str:
    advice = ""
    heaviest = max(modules, key=lambda module: module.other_copies_bytes)
    if heaviest.other_copies_bytes >= short:
        copies = heaviest.spec.copies
        room = copies - div_up(short, heaviest.layer.resident_bytes)
        advice += f" There is room for {room} of the {copies} copies of `{heaviest.name}`."
    if len(modules) > 1:
        advice += " Modules that are never loaded together can go in separate manifests, or each have a `stage`."
    return advice


def mesh_l1_small_bytes(modules: Sequence[ModulePlan], mesh: Mesh) -> int:
    """What a program keeps in L1_SMALL stays while it is cached, so every module and shape adds to it."""
    needed = sum(held.l1_small_bytes for held in _program_memory(modules))
    if needed > mesh.l1_small_size:
        largest = max(modules, key=lambda module: module.layer.l1_small_bytes)
        raise DoesNotFit(
            f"the modules together need {_shortfall('L1_SMALL', needed, mesh.l1_small_size)}, most of all "
            f"`{largest.name}`. Open the device with an `l1_small_size` of {needed}, or use `config_tensors: dram`.",
            "l1_small_size",
            short_bytes=needed - mesh.l1_small_size,
        )
    return needed


def _program_memory(modules: Sequence[ModulePlan]) -> set[ProgramMemory]:
    return {held for module in modules for held in module.layer.program_memory}


def _shortfall(memory: str, needed: int, budget: int) -> str:
    return f"{size_text(needed)} of {memory} and has {size_text(budget)}: {size_text(needed - budget)} short"
