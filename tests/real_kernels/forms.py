"""The ttnn ops that a plan calls, and the forms in which it calls them."""

from shardwright.steps.records import Constant, Value
from shardwright.target.expressions import Call, Index, Name, leaves

# Arguments that only name a place or a resource. A string or an enum is part of the form wherever it stands.
NO_FORM = {"compute_kernel_config", "compute_config", "device", "mesh_device", "cluster_axis", "num_links"}
NO_FORM |= {"chunks_per_sync", "num_workers_per_link", "num_buffers_per_channel"}
NO_KERNEL = {"ttnn.deallocate", "ttnn.synchronize_device"}
ENUMS = ("Topology.", "UnaryOpType.", "GeluVariant.", "TensorMemoryLayout.", "Conv2dDRAMSlice", "Conv2dL1Full")


def forms_in(plan):
    """Pairs of an op and one trait of a call to it, such as ("ttnn.pad", "row_major")."""
    cases = (case for mesh in plan.meshes for module in mesh.modules for case in module.cases)
    return {form for case in cases for _, step in case.schedule() for form in _forms(step.expression)}


def _forms(expression):
    if isinstance(expression, Index):  # of an op that gives a list
        expression = expression.owner
    if not isinstance(expression, Call):
        return
    for argument in expression.arguments:
        yield from _forms(argument)
    op = expression.function.path if isinstance(expression.function, Name) else ""
    if not op.startswith("ttnn.") or not op.rpartition(".")[2].islower() or op in NO_KERNEL:
        return
    parts = list(leaves(expression))
    for tensor in [part for part in parts if isinstance(part, Value)][:1]:
        yield op, "in L1" if tensor.spec.l1 else tensor.spec.layout
    for name, value in expression.keywords:
        if value is not None and name not in NO_FORM:
            yield op, f"{name}={value}" if isinstance(value, str | bool) else name
    parts += (leaf for part in list(parts) if isinstance(part, Constant) for leaf in leaves(part.value))
    for part in parts:
        if isinstance(part, Name) and part.path.removeprefix("ttnn.").startswith(ENUMS):
            yield op, part.path.removeprefix("ttnn.")
