"""The classes of a mesh's file, and the table of what each use of them is given."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from shardwright.emit.drafts import Code, Draft, Drafter
from shardwright.emit.families import Family, families, family_of
from shardwright.emit.layout_variants import with_either_layout
from shardwright.emit.merging import Field
from shardwright.emit.naming import Names, class_names, row_names, variant_summary
from shardwright.emit.openings import with_one_opening
from shardwright.emit.torch_call import torch_record
from shardwright.emit.trees import nodes, rewritten
from shardwright.emit.views import Assignment, ClassView, FileView, Maker, Row
from shardwright.passes.plan import MeshPlan, ModulePlan
from shardwright.steps.records import Facade
from shardwright.target.expressions import Call, Name

Tree = TypeVar("Tree")

_CONFIG = Name("config")
_HASH_OF_ROW = Assignment(Name("self.LAYOUT_HASH"), Field("layout_hash"))


def file_view(mesh: MeshPlan, names: Names) -> FileView:
    drafter = Drafter(mesh.mesh.shape)
    exported = tuple(tuple(_exported(module, drafter.module(module))) for module in mesh.modules)
    drafts = {draft.maker: draft for draft in drafter.inner}
    found = []
    for family in families({maker: draft.code for maker, draft in drafts.items()}):
        arguments = drafts[family.runs[0].users[0]].code.arguments
        found.append(with_one_opening(with_either_layout(family, arguments, drafter.input_layouts), arguments))
    # A reader meets each class before those that it uses.
    heights = {draft.code.name: draft.height for draft in sorted(drafter.inner, key=lambda draft: draft.height)}
    places = {name: (-height, name) for name, height in heights.items()}
    found.sort(key=lambda family: places[drafts[family.runs[0].users[0]].code.name])

    runs = [run for family in found for run in family.runs]
    run_names = class_names([drafts[run.users[0]] for run in runs], names, {module.name for module in mesh.modules})
    classes = {maker: name for run, name in zip(runs, run_names, strict=True) for maker in run.users}

    # A row comes after those of its children, and otherwise with the rest of its kind, in the model's order.
    listed = {at: family for family in found if family.takes_config for run in family.runs for at in run.users}
    order = sorted(listed, key=lambda at: (drafts[at].height, drafts[at].code.name, at.draft))
    rows = row_names([(drafts[at], classes[at]) for at in order], names)
    view = FileView(
        exported,
        inner=tuple(tuple(_inner(family, drafts, classes)) for family in found),
        rows=tuple(
            tuple(_row(at, rows[at], classes[at], listed[at]) for at in group)
            for _, group in groupby(order, lambda at: drafts[at].code.name)
        ),
    )
    makers = classes | rows
    return rewritten(view, lambda node: makers[node] if isinstance(node, Maker) else None)


def _exported(module: ModulePlan, code: Code) -> Iterator[ClassView]:
    facade = next((fact for fact in module.cases[0].facts if isinstance(fact, Facade)), None)
    name = Name(f"_Planned{module.name}" if facade else module.name)
    if record := torch_record(module):
        code = replace(code, declarations=(*code.declarations, Assignment(Name("TORCH"), record)))
    yield replace(_base(family_of({Maker(-1): code}), code, name, "runtime.Layer"), is_checked=True)
    if facade:
        summary = "The layer above, with the constructor and the `forward` that its host expects."
        settings = tuple(Assignment(Name(setting), value) for setting, value in facade.settings.items())
        yield ClassView(Name(module.name), (facade.base, name), summary, settings)


def _inner(family: Family, drafts: Mapping[Maker, Draft], classes: Mapping[Maker, Name]) -> Iterator[ClassView]:
    first = drafts[family.runs[0].users[0]]
    base = _base(family, first.code, classes[first.maker], "runtime.Part")
    if len({drafts[at].code.summary for run in family.runs for at in run.users}) > 1:
        base = replace(base, summary=first.plan.purpose)
    # The manifest may name a child `config` or `layout_hash`. The class then keeps its row itself.
    kept, attributes = Name("self.config"), base.attributes
    has_other_hash = "layout_hash" in family.fields and _HASH_OF_ROW not in attributes
    if has_other_hash or any(its.target == kept for its in attributes):
        kept = Name("self._config")
        if any(isinstance(node, Field) for node in nodes((family.conversions, family.runs))):
            attributes = (Assignment(kept, _CONFIG), *attributes)
    elif family.takes_config:
        base, attributes = replace(base, passes_config=True), tuple(its for its in attributes if its != _HASH_OF_ROW)
    yield _reading(replace(base, attributes=_reading(attributes, _CONFIG)), kept)
    for run in family.runs[1:]:
        summary = variant_summary(drafts[run.users[0]], first, base.name)
        variant = ClassView(classes[run.users[0]], (base.name,), summary, bodies=_reading(run.bodies, kept))
        yield replace(variant, arguments=base.arguments, results=base.results)


def _base(family: Family, code: Code, name: Name, runtime_base: str) -> ClassView:
    return ClassView(
        name,
        bases=tuple(map(Name, (*code.mixins, runtime_base, "Module"))),
        summary=code.summary,
        declarations=family.declarations,
        attributes=family.attributes,
        conversions=family.conversions,
        bodies=family.runs[0].bodies,
        arguments=code.arguments,
        results=code.results,
        takes_config=family.takes_config,
    )


def _reading(tree: Tree, config: Name) -> Tree:
    return rewritten(tree, lambda node: Name(f"{config.path}.{node.name}") if isinstance(node, Field) else None)


def _row(maker: Maker, name: Name, its_class: Name, family: Family) -> Row:
    fields = tuple((field, column[maker]) for field, column in family.fields.items() if maker in column)
    return Row(name, Call(Name("runtime.Config"), (its_class,), fields), tuple(family.comments.get(maker, ())))
