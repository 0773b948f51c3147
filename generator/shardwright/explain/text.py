"""A report for the terminal. Lines are never wrapped or cut, so that they can be searched and compared."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import click

from shardwright.explain import wording
from shardwright.explain.folding import collective_rows, layer_rows
from shardwright.explain.heads import HeadsReport, heads_text
from shardwright.explain.report import CaseReport, LayerReport, LayoutReport, MeshReport, Report
from shardwright.explain.wording import bytes_text, l1_text, time_text
from shardwright.manifest.scalars import printable
from shardwright.target.decisions import Decision
from shardwright.target.placement import shape_text
from shardwright.target.sizes import size_text

_LAYER_COLUMNS = ("layer", "kind", "output per chip", "programs", "L1", "DRAM", "weights", "received", "est. time", "")


def render_text(report: Report) -> str:
    lines = [_heading(f"{report.name} (from {printable(report.file)})"), report.basis]
    lines += (f"{click.style('warning:', fg='yellow', bold=True)} {warning}" for warning in report.warnings)
    for mesh in report.meshes:
        lines += ["", f"{_heading(f'Mesh {mesh.name}')}: {wording.mesh_text(mesh)}", *_indented(_mesh(mesh))]
    return "\n".join(lines)


def _mesh(mesh: MeshReport) -> Iterator[str]:
    yield (
        f"DRAM {size_text(mesh.dram_bytes)} of {size_text(mesh.dram_limit_bytes)}; "
        f"L1_SMALL {size_text(mesh.l1_small_bytes)} of {size_text(mesh.l1_small_limit_bytes)}; "
        f"a step may use {l1_text(mesh.l1_limit_bytes)} of L1"
    )
    yield from wording.copies_lines(mesh)
    if scope := wording.scope_text(mesh):
        yield scope
    yield from _parallel_plan(mesh.decisions, mesh.alternatives)
    for module in mesh.modules:
        if module.decisions:
            own = _parallel_plan(module.decisions, module.alternatives)
            yield from _section(f"Parallel plan of {module.name}", own)
        for case in module.cases:
            yield ""
            yield f"{_heading(module.name)} on {mesh.name}: {wording.case_text(case)}"
            yield from _indented([module.summary, *_case(case, module.name)])


def _parallel_plan(decisions: Sequence[Decision], alternatives: Sequence[LayoutReport]) -> Iterator[str]:
    yield from _decisions(decisions)
    if len(alternatives) > 1:
        rows = [
            (
                "-" if its.estimated_seconds is None else str(rank),
                its.parallel,
                time_text(its.estimated_seconds),
                its.reason,
            )
            for rank, its in enumerate(alternatives, 1)
        ]
        table = _table(("rank", "parallel", "est. time", "why"), rows, right={2})
        yield from _section("Parallel plans, best first", table)


def _case(case: CaseReport, module: str) -> Iterator[str]:
    yield from wording.tensor_lines(case)
    yield wording.totals_text(case)
    rows = [_layer_cells(layer, copies, module) for layer, copies in layer_rows(case)]
    yield from _section("Memory and traffic", _table(_LAYER_COLUMNS, rows, right=range(3, 9)))
    if case.collectives:
        rows = [wording.collective_cells(row, module) for row in collective_rows(case)]
        yield from _section("Collectives, in order", _table(wording.COLLECTIVE_COLUMNS, rows, right={0, 9, 10}))
    if case.steps:
        steps = _table(wording.STEP_COLUMNS, [wording.step_cells(step, module) for step in case.steps], {2, 3, 4, 6})
        yield from _section("Time of each step", [*steps, wording.unbacked_text(case)])
    for layer in (layer for layer in case.layers if layer.same_as is None):
        if layer.decisions:
            yield from _section(f"Decisions for {layer.path or module}", _decisions(layer.decisions))
        if layer.heads:
            yield from _section(f"Heads of {layer.path or module}", _heads(layer.heads))


def _layer_cells(layer: LayerReport, copies: int, module: str) -> tuple[str, ...]:
    sizes = (l1_text(layer.l1_bytes), *map(bytes_text, (layer.dram_bytes, layer.weight_bytes, layer.received_bytes)))
    what = (layer.path or module, layer.kind, shape_text(layer.output.chip_shape), str(layer.programs))
    return (*what, *sizes, time_text(layer.estimated_seconds), wording.repeat_text(layer, copies))


def _decisions(decisions: Sequence[Decision]) -> Iterator[str]:
    return _table(None, [(f"{d.name}: {wording.value_text(d)}", d.origin, d.reason) for d in decisions])


def _heads(heads: HeadsReport) -> Iterator[str]:
    yield wording.waste_text(heads)
    rows = [
        (
            " ".join(f"({row},{column})" for row, column in share.chips),
            heads_text(share.query_heads),
            heads_text(share.kv_heads),
        )
        for share in heads.shares
    ]
    yield from _table(("chips", "query heads", "KV heads"), rows)


def _heading(text: str) -> str:
    return click.style(text, bold=True)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return ["", f"{title}:", *_indented(lines)]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


def _table(header: Sequence[str] | None, rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> Iterator[str]:
    rows = [header, *rows] if header else rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row))
        line = "  ".join(cells).rstrip()
        yield click.style(line, dim=True) if row is header else line
