"""Warnings of DRAM that a module takes, and that its manifest gives little hint of."""

from collections.abc import Iterator

from shardwright.passes.plan import MeshPlan, ModulePlan, Specialisation, roles_text
from shardwright.steps.records import LayerPlan, Resident
from shardwright.target.decisions import PlanWarning
from shardwright.target.sizes import size_text

# Of a chip's DRAM. A model has about 32 blocks, so this much in each fills the chip.
SURPRISING_SHARE = 1 / 32


def surprising_costs(module: ModulePlan, plan: MeshPlan) -> Iterator[PlanWarning]:
    much = SURPRISING_SHARE * plan.mesh.chip.arch.dram_bytes
    copies, resident = module.spec.copies, module.layer.resident_bytes
    buffers = _buffer_bytes(module.layer)
    if copies * buffers > much and _asks_for_buffers(module):
        yield PlanWarning(
            f"`sync: buffer` keeps {size_text(copies * buffers)} of persistent buffers on each chip, two for every "
            "collective. `sync: barrier` needs none.",
            ("sync",),
        )

    one_shape = max(map(_weight_bytes, module.cases))
    if (for_shapes := copies * (resident - buffers - one_shape)) > much:
        yield PlanWarning(
            f"its {len(module.cases)} input shapes keep {size_text(for_shapes)} more on each chip than one would, in "
            "prepared weights and tables. Leave out the shapes that the pipeline does not use.",
            ("input",),
        )

    unsplit = any(role != "tensor" and chips > 1 for role, chips in zip(module.roles, plan.mesh.shape, strict=False))
    is_auto = bool(module.alternatives if module.decisions else plan.alternatives)
    if is_auto and unsplit and one_shape > much and "copies" not in module.spec.model_fields_set:
        yield PlanWarning(
            f"`parallel: auto` chose `{roles_text(module.roles)}` for one copy, which replicates weights and takes "
            f"{size_text(one_shape)} on each chip. Say with `copies` how many the pipeline loads, even if it is 1."
        )


def _buffer_bytes(layer: Specialisation) -> int:
    own = sum(member.dram_bytes for member in layer.members if isinstance(member, Resident) and member.in_turn)
    return own + sum(map(_buffer_bytes, layer.children.values()))


def _weight_bytes(case: LayerPlan) -> int:
    members = (member for _, layer in case.walk() for member in layer.members)
    return sum(member.dram_bytes for member in members if not (isinstance(member, Resident) and member.in_turn))


def _asks_for_buffers(module: ModulePlan) -> bool:
    """Some ops keep small buffers under any `sync`."""
    decisions = (decision for case in module.cases for _, layer in case.walk() for decision in layer.decisions)
    return any((d.name, d.value, d.origin) == ("sync", "buffer", "pinned") for d in decisions)
