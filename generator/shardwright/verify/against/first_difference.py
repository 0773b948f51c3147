"""Runs the generated module and the source side by side, to name the first layer at which they part."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import ttnn

from shardwright.importers.source import Example
from shardwright.mock.errors import UnknownValues
from shardwright.target.placement import Partial, Shard, TensorSpec
from shardwright.verify.against.recording import Recording, Sample, least_error, sample_of
from shardwright.verify.against.request import InnerLayer
from shardwright_templates.package._checkpoint import common_parent

# Rounding errors grow slowly from layer to layer, so a fault shows as a step: to this many times the error before.
STEP = 3
LEAST_ERROR = 0.025


class _Call(NamedTuple):
    layer: InnerLayer
    first_input: Sample | None
    results: list[Sample]


def first_difference(
    layer: Any, inner: Sequence[InnerLayer], run: Callable[[], None], example: Example, tolerance: float
) -> str:
    """A sentence. `run` calls `layer` with the inputs of `example`."""
    recording, places = Recording(example), _places(layer, example)
    worst, last = 0.0, None
    for call in _watched(layer, inner, run):
        place = places.get(call.layer.attribute, call.layer.name)
        if (theirs := recording.modules.get(place)) is None:
            continue
        errors = [error for result in call.results if (error := recording.error_of(result, theirs)) is not None]
        if not errors:
            continue
        limit = min(max(LEAST_ERROR, STEP * worst), tolerance)
        if max(errors) <= limit:
            worst, last = max(worst, *errors), call.layer.name
            continue
        there = f"the source's {theirs.class_name}" + ("" if place == call.layer.name else f" `{place}`")
        found = f"The first layer that differs is `{call.layer.name}`, by {max(errors):.1%} from {there}."
        arriving = least_error(call.first_input, theirs.inputs) if call.first_input else None
        if arriving is not None and arriving > limit:
            return f"{found} Its input already differs by {arriving:.1%}: check the lines of `forward` that make it."
        if max(errors) < STEP * worst:
            return f"{found} The error grows from layer to layer, as rounding does: try `dtype: float32`."
        has_inner = any(its.attribute.startswith(f"{call.layer.attribute}.") for its in inner)
        return f"{found} Check its {'fields and its `forward`' if has_inner else 'fields, and any further inputs'}."
    if last:
        return f"Its layers agree with the source's, up to the last, `{last}`: check the module's own `forward`."
    return "No inner layer has a namesake in the source to be compared with." if inner else ""


def _places(layer: Any, example: Example) -> dict[str, str]:
    """For each attribute with weights, the source's module that holds them all."""
    held = {name for name, _ in example.module.named_parameters(remove_duplicate=False)}
    names: dict[str, list[str]] = {}
    for path, entry in layer._table.entries.items():
        parts = path.split(".")
        for name in [source.name for source in entry.sources if source.name in held][:1]:
            for cut in range(1, len(parts)):
                names.setdefault(".".join(parts[:cut]), []).append(name)
    return {attribute: place for attribute, its in names.items() if (place := common_parent(its))}


def _watched(layer: Any, inner: Sequence[InnerLayer], run: Callable[[], None]) -> list[_Call]:
    """The calls of the inner layers, in the order in which they end."""
    calls: list[_Call] = []

    def samples(specs: Sequence[TensorSpec], tensors: Sequence[ttnn.Tensor]) -> Iterator[Sample]:
        for spec, tensor in zip(specs, tensors, strict=False):
            split = tuple(
                on.dim if isinstance(on, Shard) else "sum" if on == Partial() else None for on in spec.placement
            )
            spread = type(layer.CASES[0].input)(spec.shape, spec.local, split, mesh_view=spec.mesh)
            if tuple(tensor.shape) == spec.local:
                with suppress(UnknownValues):
                    yield sample_of(spread.download(tensor, layer.MESH.shape))

    def watching(its: InnerLayer, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        first_input = next(samples([its.first_input], args), None)  # the call may free it
        made = forward(*args, **kwargs)
        calls.append(_Call(its, first_input, list(samples(its.results, made if isinstance(made, tuple) else [made]))))
        return made

    with ExitStack() as undo:
        for its in {its.attribute: its for its in inner}.values():
            child = layer
            for name in its.attribute.split("."):
                child = getattr(child, name, None)  # a package that was edited may lack it
            if child is not None:
                vars(child)["forward"] = partial(watching, its, child.forward)
                undo.callback(vars(child).pop, "forward")
        run()
    return calls
