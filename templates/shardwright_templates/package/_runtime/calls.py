"""What happens around every `forward`: its inputs are matched with a planned case, and its results are labelled."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ttnn

from . import labels, token_shapes
from .errors import Unplanned, explain_memory
from .repadding import can_repad, repad
from .tensors import Shape, Spread

if TYPE_CHECKING:
    from .cases import Case, Planned

Forward = TypeVar("Forward", bound=Callable[..., Any])

_within_a_call = ContextVar("within_a_call", default=False)


def checked(forward: Forward) -> Forward:
    """Refuses inputs that were not planned, labels results, and says what to change if a chip runs out of memory."""

    @wraps(forward)
    def checked_forward(self: "Planned", *given: ttnn.Tensor, **keywords: Any) -> Any:
        by_name = list(self.CASES[0].inputs)[len(given) :]
        tensors = (*given, *(keywords.pop(name) for name in by_name if name in keywords))
        case = self.CASES[self.case_index(*tensors)]
        shapes = {name: tuple(tensor.shape) for name, tensor in zip(case.inputs, tensors, strict=True)}
        outer = _within_a_call.set(True)
        try:
            results = _planned_call(self, forward, case, case.views(tensors), keywords)
        except RuntimeError as error:
            explain_memory(error, f"{self._title}, with input {list(case.input.shape)},")
            raise
        finally:
            _within_a_call.reset(outer)
        return _in_callers_shapes(case, results, shapes)

    return cast(Forward, checked_forward)


def is_within_a_call() -> bool:
    return _within_a_call.get()


def call_alone(part: "Planned", call: Callable[..., Any], *given: Any, **keywords: Any) -> Any:
    """A call of a part from outside its module, whose `forward` may convert what the part before it yields."""
    forward: Callable[..., Any] = checked(lambda _, *tensors, **options: call(*tensors, **options))
    if len(given) != 1 or len(part.CASES[0].inputs) != 1:
        return forward(part, *given, **keywords)
    part._require_on_mesh(*given)
    if find_case(part.CASES, given) is not None or (copy := _converted(part, *given)) is None:
        return forward(part, *given, **keywords)
    if keywords.get("free_input"):
        ttnn.deallocate(*given)
    return forward(part, copy, **(keywords | {"free_input": True}))


def _converted(part: "Planned", x: ttnn.Tensor) -> ttnn.Tensor | None:
    """`x` as the part takes it, unless it may be another whole tensor."""
    for spread in (case.input for case in part.CASES):
        view = spread.view(x)
        label = labels.of(view)
        if spread.agrees_with(x) and (tuple(view.shape), x.dtype) == (spread.local, spread.dtype):
            if x.layout != spread.layout and not x.is_sharded():
                return spread.mark(ttnn.to_layout(view, spread.layout))
        elif label and label.shape == spread.label.shape and len(label.split) == 2:
            warnings.warn(
                f"{part._title} takes {spread}. Its module converts the input for it, and a call from outside does so "
                "through the host, which is slow and cannot be traced. Call the module, or make this part one.",
                stacklevel=1,
            )
            whole = Spread(label.shape, label.local, label.split).download(view, part.MESH.shape)
            return spread.upload(whole, part.mesh_device)
    return None


def find_case(cases: Sequence["Case"], tensors: Sequence[ttnn.Tensor]) -> int | None:
    """The index of the case that takes these tensors as they are, or else of one that only pads them otherwise."""
    for takes in (_takes, _takes_if_repadded):
        for index, case in enumerate(cases):
            spreads = (case.input, *case.more_inputs.values())
            if len(tensors) == len(spreads) and all(map(takes, spreads, case.views(tensors))):
                return index
    return None


def _planned_call(
    layer: "Planned",
    forward: Callable[..., Any],
    case: "Case",
    given: Sequence[ttnn.Tensor],
    keywords: Mapping[str, Any],
) -> Any:
    if keywords.get("free_input"):
        _require_apart(layer, case, given)
    tensors = [_as_planned(layer, spread, tensor) for spread, tensor in zip(case.inputs.values(), given, strict=True)]
    results = forward(layer, *tensors, **keywords)
    freed = (case.input_name, *case.also_freed) if keywords.get("free_input") else ()
    for name, tensor, original in zip(case.inputs, tensors, given, strict=True):
        if tensor is not original:  # with `free_input`, `forward` has freed the copy in place of the caller's
            ttnn.deallocate(original if name in freed else tensor)
    # A result that is not as planned stays without a label, for `verify` to report.
    returned = results if isinstance(results, tuple) else [results]
    for spread, result in zip(case.outputs.values(), returned, strict=False):
        if result.buffer_unique_id() is not None and tuple(result.shape) == spread.local:
            spread.mark(result)
    return results


def _require_apart(layer: "Planned", case: "Case", tensors: Sequence[ttnn.Tensor]) -> None:
    buffers = [tensor.buffer_unique_id() for tensor in tensors]
    for name, buffer in zip(case.inputs, buffers, strict=True):
        if name in (case.input_name, *case.also_freed) and buffers.count(buffer) > 1:
            raise Unplanned(f"{layer._title} would free `{name}`, which is also another input. Leave `free_input` out.")


def _in_callers_shapes(case: "Case", results: Any, shapes: Mapping[str, Shape]) -> Any:
    """A result of tokens is shaped like the input of its name, or else like the first."""

    def shaped(name: str, result: ttnn.Tensor) -> ttnn.Tensor:
        model = name if name in shapes else case.input_name
        is_tokens = case.outputs[name].is_tokens and case.inputs[model].is_tokens
        return token_shapes.shaped_like(result, shapes[model]) if is_tokens else result

    if isinstance(results, tuple):
        return tuple(map(shaped, case.outputs, results))
    return shaped(case.output_name, results)


def _takes(spread: Spread, tensor: ttnn.Tensor) -> bool:
    return spread.holds(tensor) and spread.agrees_with(tensor)


def _takes_if_repadded(spread: Spread, tensor: ttnn.Tensor) -> bool:
    return _takes(spread, tensor) or can_repad(tensor, spread)


def _as_planned(layer: "Planned", spread: Spread, tensor: ttnn.Tensor) -> ttnn.Tensor:
    if tuple(tensor.shape) == spread.local:
        return tensor
    warnings.warn(
        f"{layer._title} takes {list(spread.shape)} in shards of {list(spread.local)}, and got shards of "
        f"{list(tensor.shape)}. Each such call gathers the tensor and splits it again, which no plan counts. "
        "To avoid that, put this layer and the one before it in one `sequential`.",
        stacklevel=1,
    )
    return repad(tensor, spread)
