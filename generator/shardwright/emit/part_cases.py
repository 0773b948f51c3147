"""The file that says what each part of a mesh's modules takes and yields."""

from shardwright.emit.cases import case_record
from shardwright.emit.environment import template
from shardwright.emit.tables import table_row
from shardwright.passes.plan import MeshPlan, Specialisation
from shardwright.target.expressions import Expression, Name, call, dict_of

# Their parts run one after the other, so a program can call them so too.
_CHAINS = ("sequential", "mlp", "vae_decoder")


def part_cases_file(mesh: MeshPlan, header: str) -> dict[str, str]:
    """By its path, if the mesh has any such module."""
    rows: dict[Expression, Name] = {}
    known: dict[Specialisation, Name] = {}

    def parts_of(layer: Specialisation) -> Expression:
        return dict_of({name: row(child) for name, child in layer.children.items()})

    def row(layer: Specialisation) -> Name:
        if layer not in known:
            cases = tuple(case_record(case) for case in layer.cases)
            record = call("runtime.PartCases", cases, *([parts_of(layer)] if layer.children else []))
            known[layer] = rows.setdefault(record, Name(f"part_{len(rows) + 1}"))
        return known[layer]

    chains = (module for module in mesh.modules if module.spec.kind in _CHAINS and not module.cases[0].has_state)
    modules = {module.name: parts_of(module.layer) for module in chains}
    if not modules:
        return {}
    table = {name: record for record, name in rows.items()} | {Name("MODULES"): dict_of(modules)}
    lines = "\n".join(table_row(record, name) for name, record in table.items())
    text = template("part_cases.py.j2").render(header=header, table=lines)
    return {f"_{mesh.mesh.name}_parts.py": text}
