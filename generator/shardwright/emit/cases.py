"""How a class tells its planned inputs apart."""

from collections.abc import Sequence

from shardwright.graph.types import TensorType
from shardwright.steps.records import LayerPlan
from shardwright.target.expressions import Attribute, Expression, Name, call, dict_of, dtype_name, layout_name
from shardwright.target.placement import Partial, Shard, TensorSpec, shape_text

ID_LIMIT = 2**31  # of ids that no table is indexed with


def size_labels(cases: Sequence[LayerPlan]) -> list[str]:
    """The shortest of an image's size, the whole shape, and that with a number, that tells the cases apart."""
    shapes = [next(iter(case.input_types.values())).shape for case in cases]
    for part in (slice(1, -1), slice(-1), slice(None)):  # only ids differ in their last dim
        sizes = (shape_text(shape[part]) for shape in shapes)
        labels = [f"{case.mode}_{size}" if case.mode else size for case, size in zip(cases, sizes, strict=True)]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label}_{number}" for number, label in enumerate(labels, 1)]


def inner_labels(cases: Sequence[LayerPlan]) -> list[str]:
    """By their modes, with a number where that does not tell them apart."""
    modes = [case.mode or "case" for case in cases]
    numbers = (modes[: index + 1].count(mode) for index, mode in enumerate(modes))
    return [mode if modes.count(mode) == 1 else f"{mode}_{n}" for mode, n in zip(modes, numbers, strict=True)]


def case_record(case: LayerPlan) -> Expression:
    fields: dict[str, Expression] = {}
    more: dict[str, Expression] = {}
    for side, types, values in (("input", case.input_types, case.inputs), ("output", case.output_types, case.outputs)):
        (first, fields[side]), *others = (
            (name, _spread(value.spec, types[name])) for name, value in zip(types, values, strict=True)
        )
        if others:
            more[f"more_{side}s"] = dict_of(dict(others))
        if first != "x":
            more[f"{side}_name"] = first
    fields |= more
    if case.given_up[1:]:
        fields["also_freed"] = tuple(case.inputs[index].name for index in case.given_up[1:])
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


def _spread(spec: TensorSpec, its_type: TensorType) -> Expression:
    """Settings at the runtime's default are left out."""
    fields: dict[str, Expression] = {"local": spec.local}
    split = tuple(on.dim if isinstance(on, Shard) else "sum" if on == Partial() else None for on in spec.placement)
    if split != (None, None):
        fields["split"] = split
    if len(spec.mesh) > 2:
        fields["mesh_view"] = spec.mesh
    if spec.dtype != "bfloat16":
        fields["dtype"] = dtype_name(spec.dtype)
    if spec.layout != "tile":
        fields["layout"] = layout_name(spec.layout)
    if spec.l1:
        fields["memory_config"] = call("runtime.width_sharded", grid=spec.l1.grid, shard=spec.l1.shard)
    if len(its_type.shape) == 2 and its_type.slots[0]:
        fields["has_batch"] = False
    if its_type.dtype in ("ids", "mask"):
        fields["limit"] = 2 if its_type.dtype == "mask" else its_type.limit or ID_LIMIT
    return call("runtime.Spread", its_type.shape, **fields)
