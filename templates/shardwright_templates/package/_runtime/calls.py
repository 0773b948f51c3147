"""What happens around every `forward`: its inputs are matched with a planned case, and its results are labelled."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import ttnn

from .errors import explain_memory
from .repadding import can_repad, repad
from .tensors import Spread

if TYPE_CHECKING:
    from .layer import Case, Layer

Forward = TypeVar("Forward", bound=Callable[..., Any])

# What a layer hands to its children was planned with them, and carries no label of its own.
_in_forward = ContextVar("in_forward", default=False)


def checked(forward: Forward) -> Forward:
    """Refuses inputs that were not planned, labels results, and says what to change if a chip runs out of memory."""

    @wraps(forward)
    def checked_forward(self: "Layer", x: ttnn.Tensor, *more: ttnn.Tensor, **keywords: Any) -> Any:
        by_name = list(self.CASES[0].more_inputs)[len(more) :]
        tensors = (x, *more, *(keywords.pop(name) for name in by_name if name in keywords))
        case = self.CASES[self.case_index(*tensors)]
        try:
            if _in_forward.get():
                return forward(self, *tensors, **keywords)
            return _outermost_call(self, forward, case, tensors, keywords)
        except RuntimeError as error:
            explain_memory(error, f"{self._title}, with input {list(case.input.shape)},")
            raise

    return cast(Forward, checked_forward)


def find_case(cases: Sequence["Case"], tensors: Sequence[ttnn.Tensor]) -> int | None:
    """The index of the case that takes these tensors as they are, or else of one that only pads them otherwise."""
    for takes in (Spread.holds,) if _in_forward.get() else (_takes, _takes_if_repadded):
        for index, case in enumerate(cases):
            spreads = (case.input, *case.more_inputs.values())
            if len(tensors) == len(spreads) and all(map(takes, spreads, tensors)):
                return index
    return None


def _outermost_call(
    layer: "Layer", forward: Callable[..., Any], case: "Case", given: Sequence[ttnn.Tensor], keywords: Mapping[str, Any]
) -> Any:
    tensors = [_as_planned(layer, spread, tensor) for spread, tensor in zip(case.inputs.values(), given, strict=True)]
    token = _in_forward.set(True)
    try:
        results = forward(layer, *tensors, **keywords)
    finally:
        _in_forward.reset(token)
    for index, (tensor, original) in enumerate(zip(tensors, given, strict=True)):
        if tensor is not original:  # with `free_input`, `forward` has freed the copy in place of the caller's
            ttnn.deallocate(original if index == 0 and keywords.get("free_input") else tensor)
    # A result that is not as planned stays without a label, for `verify` to report.
    returned = results if isinstance(results, tuple) else [results]
    for spread, result in zip(case.outputs.values(), returned, strict=False):
        if result.buffer_unique_id() is not None and tuple(result.shape) == spread.local:
            spread.mark(result)
    return results


def _takes(spread: Spread, tensor: ttnn.Tensor) -> bool:
    return spread.holds(tensor) and spread.agrees_with(tensor)


def _takes_if_repadded(spread: Spread, tensor: ttnn.Tensor) -> bool:
    return _takes(spread, tensor) or can_repad(tensor, spread)


def _as_planned(layer: "Layer", spread: Spread, tensor: ttnn.Tensor) -> ttnn.Tensor:
    if tuple(tensor.shape) == spread.local:
        return tensor
    warnings.warn(
        f"{layer._title} takes {list(spread.shape)} in shards of {list(spread.local)}, and got shards of "
        f"{list(tensor.shape)}. Each such call gathers the tensor and splits it again, which no plan counts. "
        "To avoid that, put this layer and the one before it in one `sequential`.",
        stacklevel=1,
    )
    return repad(tensor, spread)
