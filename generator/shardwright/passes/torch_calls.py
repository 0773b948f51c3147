"""Completes a module's `torch` field, and holds it to the inputs and results that the module really has."""

from collections.abc import Iterator, Mapping

from shardwright.errors import FieldPath, PlanError
from shardwright.graph.types import TensorType
from shardwright.manifest.scalars import did_you_mean, either, show
from shardwright.manifest.torch_call import TorchCall, returned_names
from shardwright.passes.plan import ModulePlan

_OVER_THE_LAST_DIM = ("layer_norm", "linear", "mlp", "rms_norm")  # in torch too, whatever the rank
_VAE_DECODER = {"method": "decode", "arguments": ("z",), "inputs": {"x": "z"}, "returns": {"sample": "x"}}


def torch_call(module: ModulePlan) -> TorchCall:
    """A module that describes no call takes its inputs in order, and images as torch's layers do."""
    spec, case = module.spec, module.cases[0]
    given = spec.torch or TorchCall()
    if given.model_fields_set - {"component"}:
        return given
    types = {**case.output_types, **case.input_types}
    images = tuple(name for name, its in types.items() if len(its.shape) > 3 and spec.kind not in _OVER_THE_LAST_DIM)
    implied = {"channels_first": tuple(name for name in images if "width" in types[name].names)}
    return given.model_copy(update=implied | (_VAE_DECODER if spec.kind == "vae_decoder" else {}))


def check_torch_call(module: ModulePlan) -> None:
    for case in module.cases if module.spec.torch else ():
        if fault := next(_faults(torch_call(module), case.input_types, case.output_types), None):
            message, path = fault
            raise PlanError(message, "torch", *path).but(module=module.name)


def _faults(
    call: TorchCall, inputs: Mapping[str, TensorType], results: Mapping[str, TensorType]
) -> Iterator[tuple[str, FieldPath]]:
    both = {**inputs, **results}
    for field, names, known, what in (
        ("inputs", call.inputs, inputs, "input"),
        ("returns", returned_names(call.returns), results, "result"),
        ("channels_first", call.channels_first, both, "input or result"),
        ("dims", call.dims, both, "input or result"),
    ):
        for name in (name for name in names if name not in known):
            advice = did_you_mean(name, known) or f" Use {either(map(show, known))}."
            yield f"there is no {what} {show(name)}.{advice}", (field,)
    for name, its_type in (*inputs.items(), *results.items()):
        if name in call.channels_first and len(its_type.shape) < 2:
            yield f"`{name}` has only one dim. Leave it out here.", ("channels_first",)
        if name in call.dims and not _is_order_of(call.dims[name], its_type):
            rule = "List the number of each of its dims once, from 0. Only one of size 1 may be left out."
            yield f"`{name}` is {its_type}. {rule}", ("dims", name)
    for name in inputs:
        path = call.inputs.get(name, name)
        for field in ("fixed", "unused"):
            if path in getattr(call, field):
                yield f"`{path}` feeds the input `{name}`, so it cannot be {field}. Leave it out here.", (field,)
        if not isinstance(call.defaults.get(path), int | float | None):
            yield f"`{path}` feeds the input `{name}`, so its default is a number to fill it with.", ("defaults", path)


def _is_order_of(order: tuple[int | None, ...], its_type: TensorType) -> bool:
    listed = [dim for dim in order if dim is not None]
    needed = {dim for dim, size in enumerate(its_type.shape) if size > 1}
    return len(set(listed)) == len(listed) and needed <= set(listed) <= set(range(len(its_type.shape)))
