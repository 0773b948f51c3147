"""The phrases that text and HTML share."""

from shardwright.explain.folding import CollectiveRow
from shardwright.explain.heads import HeadsReport
from shardwright.explain.holdings import span_text
from shardwright.explain.report import CaseReport, LayerReport, MeshReport
from shardwright.explain.steps import StepReport
from shardwright.target.decisions import Decision
from shardwright.target.placement import shape_text
from shardwright.target.sizes import KIB, size_text
from shardwright.target.sizes import time_text as time_text

COLLECTIVE_COLUMNS = (
    *("#", "layer", "op", "axis", "dim", "topology", "links", "layout", "sync"),
    *("received", "est. time", ""),
)
STEP_COLUMNS = ("layer", "op", "runs", "programs", "est. time", "bound by", "over roofline", "")


def bytes_text(size: int) -> str:
    return size_text(size) if size else "-"


def l1_text(size: int) -> str:
    """A core has little more than one MiB, so that unit would hide the differences."""
    return f"{size / KIB:,.0f} KiB"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def value_text(decision: Decision) -> str:
    return str(decision.value).lower() if isinstance(decision.value, bool) else str(decision.value)


def mesh_text(mesh: MeshReport) -> str:
    chips = f"{shape_text(mesh.shape)} {mesh.architecture} chips of {shape_text(mesh.grid)} cores"
    fabric = f", {mesh.fabric} fabric of {count_text(mesh.links, 'link')}" if mesh.shape != (1, 1) else ""
    return f"{mesh.system}, {chips}{fabric}"


def copies_lines(mesh: MeshReport) -> list[str]:
    return [
        f"{module.name}: {module.copies} copies keep {size_text(module.resident_bytes)}; its figures below are for one"
        for module in mesh.modules
        if module.copies > 1
    ] + [f"{module.name}: {module.cache}" for module in mesh.modules if module.cache]


def scope_text(mesh: MeshReport) -> str:
    """Says whom the mesh's parallel plan is for, if not for all."""
    own = ", ".join(module.name for module in mesh.modules if module.decisions)
    return f"The mesh's `parallel` is for the modules other than {own}." if own else ""


def tensor_lines(case: CaseReport) -> list[str]:
    sides = (("in: ", case.inputs), ("out:", case.outputs))
    width = max(len(tensor.name) for tensor in (*case.inputs, *case.outputs))
    return [f"{side} {tensor.name:{width}}  {tensor}" for side, tensors in sides for tensor in tensors]


def repeat_text(layer: LayerReport, copies: int) -> str:
    if copies > 1:
        return f"x {copies} in all, each as {layer.same_as}"
    return f"as {layer.same_as}" if layer.same_as else ""


def case_text(case: CaseReport) -> str:
    shapes = (" and ".join(shape_text(tensor.shape) for tensor in side) for side in (case.inputs, case.outputs))
    return " -> ".join(shapes) + (f", {case.mode}" if case.mode else "")


def totals_text(case: CaseReport) -> str:
    return (
        f"{count_text(case.programs, 'program')}, {size_text(case.received_bytes)} received, "
        f"peak L1 {l1_text(case.peak_l1_bytes)}, peak DRAM {size_text(case.peak_dram_bytes)}, "
        f"estimated {time_text(case.estimated_seconds)}"
    )


def unbacked_text(case: CaseReport) -> str:
    unbacked = sum(step.runs * step.estimated_seconds for step in case.steps if not step.is_backed)
    return f"Ops that no published time backs take {unbacked / case.estimated_seconds:.0%} of the estimate."


def step_cells(step: StepReport, module: str) -> tuple[str, ...]:
    """One for each of `STEP_COLUMNS`."""
    distance = f"{step.estimated_seconds / step.roofline_seconds:,.1f}x" if step.roofline_seconds else "-"
    counts = (str(step.runs), str(step.programs), time_text(step.estimated_seconds))
    return (step.layer or module, step.op, *counts, step.bound, distance, "" if step.is_backed else "unbacked")


def waste_text(heads: HeadsReport) -> str:
    return (
        f"{heads.heads} query heads of {heads.head_dim} are stored as {heads.padded_heads} of {heads.padded_head_dim} "
        f"({heads.waste:.1%} waste), and {heads.kv_heads} KV heads as {heads.stored_kv_heads}"
    )


def collective_cells(row: CollectiveRow, module: str) -> tuple[str, ...]:
    """One for each of `COLLECTIVE_COLUMNS`."""
    number, c = span_text(row.first, row.first + len(row.collectives) - 1), row.collectives[0]
    received = size_text(sum(its.received_bytes for its in row.collectives))
    totals = (received, time_text(sum(its.estimated_seconds for its in row.collectives)))
    runs = f"in each of {c.runs} chunks" if c.runs > 1 else ""
    if row.run:
        between = f"with {count_text(row.between, 'collective')} between them" if row.between else ""
        note = ", ".join(filter(None, (repeat_text(row.run.total, len(row.run.layers)), between, runs)))
        return (number, row.run.name, "...", *[""] * 6, *totals, note)
    where = (number, c.layer or module, c.op, ", ".join(map(str, c.axes)), "-" if c.dim is None else str(c.dim))
    return (*where, c.topology, str(c.links), c.layout, c.sync or "its own", *totals, runs)
