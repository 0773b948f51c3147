"""Turns specialised layers into classes. Layers whose code would be equal share one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count

from shardwright.planning.context import CHANNELS, Mesh
from shardwright.planning.expressions import Expression, Name, call, dict_of, dtype_name, layout_name
from shardwright.planning.placement import Partial, Shard, TensorSpec, shape_text, user_shape
from shardwright.planning.plan import ModulePlan, Specialisation
from shardwright.planning.steps import Facade, LayerPlan, Value
from shardwright.render.environment import template
from shardwright.render.forward import Statement, statements
from shardwright.render.literal import literal
from shardwright.render.members import Assignment, Conversion, Members
from shardwright.render.weights import declaration, layout_hash


@dataclass(frozen=True)
class Body:
    name: Name
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class LayerView:
    """All that the class template needs."""

    summary: str
    cases: Expression
    layout_hash: str
    attributes: tuple[Assignment, ...]
    checkpoint: Expression
    settings: Expression
    conversions: tuple[Conversion, ...]
    arguments: tuple[Name, ...]
    results: int
    bodies: tuple[Body, ...]
    dispatch: Expression  # the body of each case


@dataclass(frozen=True)
class _Class:
    name: str
    layout_hash: str


class ClassWriter:
    """`sources` holds each class after those that it uses."""

    def __init__(self, mesh: Mesh, taken_names: Iterable[str]) -> None:
        self.sources: list[str] = []
        self._mesh = mesh
        self._names = set(taken_names)
        self._first_traits: dict[str, tuple[str, ...]] = {}
        self._by_layer: dict[Specialisation, _Class] = {}
        self._by_body: dict[tuple[str, str], _Class] = {}

    def add_module(self, module: ModulePlan) -> None:
        bases, body, _ = self._parts(module.layer, module.tokens)
        facade = next((fact for fact in module.cases[0].facts if isinstance(fact, Facade)), None)
        name = f"_Planned{module.name}" if facade else module.name
        self.sources.append(f"class {name}({bases}):\n{body}")
        if facade:
            names = {"name": Name(module.name), "planned": Name(name)}
            settings = [(Name(setting), value) for setting, value in facade.settings.items()]
            self.sources.append(template("facade.py.j2").render(**names, base=facade.base, settings=settings).rstrip())

    def _inner_class(self, layer: Specialisation, tokens: bool) -> _Class:
        if layer not in self._by_layer:
            bases, body, its_hash = self._parts(layer, tokens)
            if (bases, body) not in self._by_body:
                name = self._new_name(layer.cases[0], tokens)
                self.sources.append(f"class {name}({bases}):\n{body}")
                self._by_body[bases, body] = _Class(name, its_hash)
            self._by_layer[layer] = self._by_body[bases, body]
        return self._by_layer[layer]

    def _new_name(self, case: LayerPlan, tokens: bool) -> str:
        size = "" if tokens else f"At{shape_text(case.inputs[0].spec.shape[1:3])}"
        plain, traits = case.class_name + size, _traits(case)
        usual = self._first_traits.setdefault(plain, traits)
        telling = plain + "".join(trait for trait in traits if trait not in usual)
        name = next(
            name for name in chain([plain, telling], (f"{telling}V{n}" for n in count(2))) if name not in self._names
        )
        self._names.add(name)
        return name

    def _parts(self, layer: Specialisation, tokens: bool) -> tuple[str, str, str]:
        children = {name: self._inner_class(child, tokens) for name, child in layer.children.items()}
        first, labels = layer.cases[0], _labels(layer.cases, tokens)
        members = Members(layer, labels)
        bodies: dict[tuple[Statement, ...], Name] = {}
        dispatch = tuple(
            Name("self." + bodies.setdefault(statements(case, members.meaning), Name(f"_forward_{label}")).path)
            for case, label in zip(layer.cases, labels, strict=True)
        )
        view = LayerView(
            summary=first.summary,
            cases=tuple(_case(case, tokens) for case in layer.cases),
            layout_hash=layout_hash(
                layer, members, self._mesh.shape, {name: its.layout_hash for name, its in children.items()}
            ),
            attributes=tuple(members.assignments({name: child.name for name, child in children.items()})),
            checkpoint=declaration(first.declared),
            settings=call("runtime.Settings", **first.settings) if first.settings else None,
            conversions=tuple(members.conversions()),
            arguments=tuple(Name(value.name) for value in first.inputs),
            results=len(first.outputs),
            bodies=tuple(Body(name, body) for body, name in bodies.items()),
            dispatch=dispatch,
        )
        bases = ", ".join(literal(Name(base)) for base in (*first.mixins, "runtime.Layer", "Module"))
        return bases, template("layer.py.j2").render(layer=view).rstrip(), view.layout_hash


def _traits(case: LayerPlan) -> tuple[str, ...]:
    """Words for how a layer's input and output lie, to name it by where another has its plain name."""
    return tuple(
        side + word
        for side, spec in (("From", case.inputs[0].spec), ("To", case.outputs[0].spec))
        for word in ("Split" if spec.axes(CHANNELS) else "Whole", "Tiles" if spec.layout == "tile" else "Rows")
    )


def _labels(cases: Sequence[LayerPlan], tokens: bool) -> list[str]:
    """The shortest of an image's size, the whole shape, and that with a number, that tells the cases apart."""
    shapes = [_user_shape(case.inputs[0].spec, tokens) for case in cases]
    for first in (1, 0):
        sizes = (shape_text(shape[first:-1]) for shape in shapes)
        labels = [f"{case.mode}_{size}" if case.mode else size for case, size in zip(cases, sizes, strict=True)]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label}_{number}" for number, label in enumerate(labels, 1)]


def _user_shape(spec: TensorSpec, tokens: bool) -> tuple[int, ...]:
    return user_shape(spec.shape, tokens and spec.shape[1] == 1)


def _case(case: LayerPlan, tokens: bool) -> Expression:
    def named(values: Sequence[Value]) -> Expression:
        return dict_of({value.name: _spread(value.spec, tokens) for value in values})

    fields = {"input": _spread(case.inputs[0].spec, tokens), "output": _spread(case.outputs[0].spec, tokens)}
    if len(case.inputs) > 1:
        fields["more_inputs"] = named(case.inputs[1:])
    if len(case.outputs) > 1:
        fields["more_outputs"] = named(case.outputs[1:])
    if case.mode:
        fields["mode"] = case.mode
    return call("runtime.Case", **fields)


def _spread(spec: TensorSpec, tokens: bool) -> Expression:
    """Settings at the runtime's default are left out."""
    fields: dict[str, Expression] = {"local": spec.local}
    split = tuple(on.dim if isinstance(on, Shard) else "sum" if on == Partial() else None for on in spec.placement)
    if split != (None, None):
        fields["split"] = split
    if spec.dtype != "bfloat16":
        fields["dtype"] = dtype_name(spec.dtype)
    if spec.layout != "tile":
        fields["layout"] = layout_name(spec.layout)
    if spec.l1:
        fields["memory_config"] = call("runtime.width_sharded", grid=spec.l1.grid, shard=spec.l1.shard)
    return call("runtime.Spread", _user_shape(spec, tokens), **fields)
