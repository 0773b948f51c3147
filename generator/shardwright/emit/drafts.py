"""The code of each planned layer on its own, before layers that are alike come to share a class."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from shardwright.emit.buckets import knowing_bucket
from shardwright.emit.cases import case_record, inner_dispatch, inner_labels, size_labels
from shardwright.emit.forward import FREE_INPUT, statements
from shardwright.emit.members import Members
from shardwright.emit.views import FORWARD, Assignment, Body, Conversion, Maker, Statement
from shardwright.emit.weights import declaration, layout_hash
from shardwright.passes.plan import ModulePlan, Specialisation
from shardwright.steps.records import LayerPlan
from shardwright.target.expressions import Attribute, Call, Expression, Index, Name, call, layout_name
from shardwright.target.placement import Shape

_FORWARDS, _SHARDS = Name("forwards"), Name("self._shards")


@dataclass(frozen=True)
class Code:
    name: str  # of its kind of class
    summary: str
    mixins: tuple[str, ...]
    layout_hash: str
    declarations: tuple[Assignment, ...]  # class attributes
    attributes: tuple[Assignment, ...]
    children: tuple[tuple[str, Maker | tuple[Maker, ...]], ...]  # by attribute, which may be a list
    conversions: tuple[Conversion, ...]
    arguments: tuple[Name, ...]
    results: int
    bodies: tuple[Body, ...]


@dataclass(frozen=True, eq=False)
class Draft:
    maker: Maker
    code: Code
    height: int  # 0 if it has no children
    # These say where it was first used, and serve only to name it.
    plan: LayerPlan
    parent: str
    attribute: str


class Drafter:
    """`inner` holds each distinct layer inside the modules, after its own children."""

    def __init__(self, mesh_shape: Shape) -> None:
        self.inner: list[Draft] = []
        self.input_layouts: dict[Maker, set[Name]] = defaultdict(set)  # of the first input, over all its uses
        self._mesh_shape = mesh_shape
        self._by_layer: dict[Specialisation, Draft] = {}
        self._by_code: dict[str, Draft] = {}

    def module(self, module: ModulePlan) -> Code:
        children = self._children(module.layer)
        return _code(module.layer, children, self._mesh_shape, is_exported=True)

    def _children(self, layer: Specialisation) -> dict[str, Draft]:
        parent = layer.cases[0].class_name
        return {name: self._draft(child, parent, name) for name, child in layer.children.items()}

    def _draft(self, layer: Specialisation, parent: str, attribute: str) -> Draft:
        if layer not in self._by_layer:
            children = self._children(layer)
            code = _code(layer, children, self._mesh_shape, is_exported=False)
            if (key := repr(code)) not in self._by_code:  # `==` would take 1 for True and for 1.0
                height = max((child.height + 1 for child in children.values()), default=0)
                self.inner.append(Draft(Maker(len(self.inner)), code, height, layer.cases[0], parent, attribute))
                self._by_code[key] = self.inner[-1]
            self._by_layer[layer] = draft = self._by_code[key]
            layouts = (layout_name(value.spec.layout) for case in layer.cases for value in case.inputs[:1])
            self.input_layouts[draft.maker].update(layouts)
        return self._by_layer[layer]


def _code(layer: Specialisation, children: Mapping[str, Draft], mesh_shape: Shape, *, is_exported: bool) -> Code:
    first, sizes = layer.cases[0], size_labels(layer.cases)
    # An inner class serves layers of many sizes, so it numbers its cases.
    labels = sizes if is_exported else inner_labels(layer.cases)
    if layer.cases[-1].continues_video:
        labels = ["first_chunk", "later_chunk"]
    members = Members(layer, labels, sizes)
    its_hash = layout_hash(layer, members, mesh_shape, {name: its.code.layout_hash for name, its in children.items()})
    arguments, attributes = tuple(Name(value.name) for value in first.inputs), tuple(members.assignments())

    runs = [knowing_bucket(statements(case, members.meaning), arguments[0]) for case in layer.cases]
    if len(set(runs)) == 1:
        bodies: tuple[Body, ...] = (Body(FORWARD, runs[0]),)
    elif layer.cases[-1].continues_video:
        bodies = _dispatching(runs, labels, arguments, Name("self._continues_video"))
    elif is_exported:
        bodies = _dispatching(runs, labels, arguments, call("self.case_index", *arguments))
    else:
        shards, given = inner_dispatch(layer.cases)
        attributes += (Assignment(_SHARDS, shards),)
        bodies = _dispatching(runs, labels, arguments, call(Attribute(_SHARDS, "index"), given))
    return Code(
        name=first.class_name,
        summary=first.summary,
        mixins=(*first.mixins, "runtime.Stateful") if is_exported and first.has_state else first.mixins,
        layout_hash=its_hash,
        declarations=tuple(_declarations(layer.cases, its_hash, is_exported)),
        attributes=attributes,
        children=_by_attribute(children),
        conversions=tuple(members.conversions()),
        arguments=arguments,
        results=len(first.outputs),
        bodies=bodies,
    )


def _declarations(cases: Sequence[LayerPlan], its_hash: str, is_exported: bool) -> Iterator[Assignment]:
    if is_exported:
        yield Assignment(Name("MESH"), Name("MESH"))
        yield Assignment(Name("CASES"), tuple(case_record(case) for case in cases))
    yield Assignment(Name("LAYOUT_HASH"), its_hash)
    if settings := dict(cases[0].settings):
        if (
            settings.get("kind") == "attention" and len(cases[0].input_types["x"].shape) < 4
        ):  # a shorter sliding window would change the result
            settings.setdefault("longest_input", max(case.inputs[0].spec.shape[2] for case in cases))
        yield Assignment(Name("SETTINGS"), call("runtime.Settings", **settings))
    if checkpoint := declaration(cases[0].declared):
        yield Assignment(Name("CHECKPOINT"), checkpoint)


def _dispatching(
    runs: Sequence[tuple[Statement, ...]], labels: Sequence[str], arguments: tuple[Name, ...], index: Expression
) -> tuple[Body, ...]:
    names: dict[tuple[Statement, ...], str] = {}
    prefills = {run for run, label in zip(runs, labels, strict=True) if label.startswith("prefill_")}
    if len(prefills) == 1 and labels[0].startswith("decode") and runs[0] not in prefills and len(runs) > 2:
        names[prefills.pop()] = "_forward_prefill"
    methods = tuple(
        Name("self." + names.setdefault(run, f"_forward_{label}")) for run, label in zip(runs, labels, strict=True)
    )
    choice = Call(Index(_FORWARDS, index), (*arguments, FREE_INPUT))
    forward = Body(FORWARD, (Statement(methods, (_FORWARDS,)), Statement(choice, returns=True)))
    return forward, *(Body(Name(name), run) for run, name in names.items())


def _by_attribute(children: Mapping[str, Draft]) -> tuple[tuple[str, Maker | tuple[Maker, ...]], ...]:
    items: dict[str, list[Maker]] = {name.partition(".")[0]: [] for name in children}
    for name in sorted(children, key=lambda name: int(name.partition(".")[2] or 0)):  # `forward` may have another order
        items[name.partition(".")[0]].append(children[name].maker)
    return tuple((name, makers[0] if name in children else tuple(makers)) for name, makers in items.items())
