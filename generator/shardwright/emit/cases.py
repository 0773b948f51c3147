"""How a class tells its planned inputs apart."""

from collections.abc import Sequence

from shardwright.steps.records import LayerPlan, Value
from shardwright.target.expressions import Attribute, Expression, Name, call, dict_of, dtype_name, layout_name
from shardwright.target.placement import Partial, Shard, TensorSpec, shape_text, user_shape


def size_labels(cases: Sequence[LayerPlan], tokens: bool) -> list[str]:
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


def case_record(case: LayerPlan, tokens: bool) -> Expression:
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


def inner_dispatch(cases: Sequence[LayerPlan]) -> tuple[Expression, Expression]:
    """For a class without `CASES`: what each case's inputs are on a chip, and how to read that from the arguments."""
    arguments = [Name(value.name) for value in cases[0].inputs]
    shapes = tuple(case.inputs[0].spec.local for case in cases)
    if len(set(shapes)) == len(shapes):
        return shapes, call("tuple", Attribute(arguments[0], "shape"))

    def form(spec: TensorSpec) -> Expression:
        return spec.local, dtype_name(spec.dtype), layout_name(spec.layout), bool(spec.l1)

    forms = tuple(tuple(form(value.spec) for value in case.inputs) for case in cases)
    return forms, call("runtime.shard_forms", *arguments)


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
