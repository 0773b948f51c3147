"""The phrases that text and HTML share."""

from shardwright.explain.heads import HeadsReport
from shardwright.explain.report import CaseReport, CollectiveReport, MeshReport
from shardwright.target.decisions import Decision
from shardwright.target.placement import shape_text
from shardwright.target.sizes import KIB, size_text
from shardwright.target.sizes import time_text as time_text

COLLECTIVE_COLUMNS = ("#", "layer", "op", "axis", "dim", "topology", "links", "layout", "sync", "received", "est. time")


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
    ]


def case_text(case: CaseReport) -> str:
    shapes = (" and ".join(shape_text(tensor.shape) for tensor in side) for side in (case.inputs, case.outputs))
    return " -> ".join(shapes) + (f", {case.mode}" if case.mode else "")


def totals_text(case: CaseReport) -> str:
    return (
        f"{count_text(case.programs, 'program')}, {size_text(case.received_bytes)} received, "
        f"peak L1 {l1_text(case.peak_l1_bytes)}, peak DRAM {size_text(case.peak_dram_bytes)}, "
        f"estimated {time_text(case.estimated_seconds)}"
    )


def waste_text(heads: HeadsReport) -> str:
    return (
        f"{heads.heads} query heads of {heads.head_dim} are stored as {heads.padded_heads} of {heads.padded_head_dim} "
        f"({heads.waste:.1%} waste), and {heads.kv_heads} KV heads as {heads.stored_kv_heads}"
    )


def collective_cells(number: int, c: CollectiveReport, module: str) -> tuple[str, ...]:
    """One for each of `COLLECTIVE_COLUMNS`."""
    where = (str(number), c.layer or module, c.op, ", ".join(map(str, c.axes)), "-" if c.dim is None else str(c.dim))
    how = (c.topology, str(c.links), c.layout, c.sync or "its own")
    return (*where, *how, size_text(c.received_bytes), time_text(c.estimated_seconds))
