"""Ops that work on each value by itself."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.ops.activations import PLAIN, SPELLED_OTHERWISE, WITH_PARAMETERS, fused
from shardwright.mock.rules import rule
from shardwright.mock.store import Traits

# Each also has an in-place form, whose name ends in an underscore.
BINARY: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "add": torch.add,
    "div": torch.div,
    "divide": torch.div,
    "eq": torch.eq,
    "ge": torch.ge,
    "gt": torch.gt,
    "le": torch.le,
    "logical_and": torch.logical_and,
    "logical_or": torch.logical_or,
    "logical_xor": torch.logical_xor,
    "lt": torch.lt,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "mul": torch.mul,
    "multiply": torch.mul,
    "ne": torch.ne,
    "pow": torch.pow,
    "rsub": lambda a, b: b - a,
    "squared_difference": lambda a, b: (a - b).square(),
    "sub": torch.sub,
    "subtract": torch.sub,
}

GATES = {"geglu": "gelu", "glu": "sigmoid", "reglu": "relu", "swiglu": "silu"}


def _elementwise(call: Call, function: Callable[..., torch.Tensor], *operands: Any) -> Tensor:
    """Kernels work on whole tiles, so `function` also acts on the padding."""
    result = call.run()
    width = tuple(result.shape)[-1:]
    rows = [x for x in operands if isinstance(x, ttnn.Tensor) and tuple(x.shape)[-1:] == width]
    padding = 0.0
    if width != tuple(result.padded_shape)[-1:]:
        padding = float(function(*(_in_padding(call, operand, rows) for operand in operands)))
    traits = Traits(padding, max((call.traits(x).row_chips for x in rows), default=1))
    constants = [torch.tensor(x) if isinstance(x, int | float) else x for x in operands]
    return call.compute(function, *constants, traits=traits)


def _in_padding(call: Call, operand: Any, rows: Sequence[Tensor]) -> torch.Tensor | None:
    if not isinstance(operand, ttnn.Tensor):
        return None if operand is None else torch.tensor(float(operand))
    # A column is broadcast into the padding. Its values need not be known, so any but zero stands for them.
    return torch.tensor(float(call.traits(operand).padding) if any(operand is x for x in rows) else 1.0)


@rule(*PLAIN, ignore="mode vector_mode")
def unary(call: Call, tensor: Tensor, /) -> Tensor:
    return _elementwise(call, PLAIN[call.event.op], tensor)


@rule(*WITH_PARAMETERS, ignore="alpha beta lower_limit max_val min_val negative_slope threshold upper_limit")
def unary_with_parameters(call: Call, tensor: Tensor, /) -> Tensor:
    parameters = [value for value in call.arguments.values.values() if type(value) in (int, float)]
    return _elementwise(call, lambda x: WITH_PARAMETERS[call.event.op](x, *parameters), tensor)


@rule("gelu")
def gelu(call: Call, tensor: Tensor, /, variant: Any = None) -> Tensor:
    is_tanh = variant is not None and variant.name == "Tanh"
    return _elementwise(call, SPELLED_OTHERWISE["gelu_tanh" if is_tanh else "gelu"], tensor)


@rule("unary_chain")
def unary_chain(call: Call, tensor: Tensor, chain: Sequence[Any], /) -> Tensor:
    return _elementwise(call, fused(call, *chain), tensor)


@rule(*BINARY, *(f"{name}_" for name in BINARY))
def binary(
    call: Call,
    a: Any,
    b: Any,
    /,
    activations: Sequence[Any] | None = None,
    input_tensor_a_activations: Sequence[Any] | None = None,
    input_tensor_b_activations: Sequence[Any] | None = None,
) -> Tensor:
    function = BINARY[call.event.op.rstrip("_")]
    after, on_a, on_b = (
        fused(call, *(chain or ())) for chain in (activations, input_tensor_a_activations, input_tensor_b_activations)
    )
    return _elementwise(call, lambda x, y: after(function(on_a(x), on_b(y))), a, b)


@rule("rdiv")
def rdiv(call: Call, tensor: Tensor, value: float, /) -> Tensor:
    return _elementwise(call, torch.div, value, tensor)


@rule("where")
def where(call: Call, predicate: Tensor, if_true: Any, if_false: Any, /) -> Tensor:
    return _elementwise(call, lambda p, a, b: torch.where(p != 0, a, b), predicate, if_true, if_false)


@rule("clamp", "clip")
def clamp(call: Call, tensor: Tensor, low: Any, high: Any, /) -> Tensor:
    return _elementwise(call, torch.clamp, tensor, low, high)


@rule("addcmul", "addcdiv")
def add_scaled(call: Call, a: Tensor, b: Tensor, c: Tensor, /, value: float) -> Tensor:
    combine = torch.mul if call.op == "ttnn.addcmul" else torch.div
    return _elementwise(call, lambda x, y, z: x + value * combine(y, z), a, b, c)


@rule("mac")
def mac(call: Call, a: Any, b: Any, c: Any, /) -> Tensor:
    return _elementwise(call, lambda x, y, z: x * y + z, a, b, c)


@rule("lerp")
def lerp(call: Call, start: Tensor, end: Tensor, weight: Any, /) -> Tensor:
    return _elementwise(call, lambda x, y, w: x + w * (y - x), start, end, weight)


@rule("addalpha", "subalpha")
def add_multiple(call: Call, a: Tensor, b: Tensor, alpha: float, /) -> Tensor:
    factor = alpha if call.op == "ttnn.addalpha" else -alpha
    return _elementwise(call, lambda x, y: x + factor * y, a, b)


@rule(*GATES)
def gated(call: Call, tensor: Tensor, dim: int, /) -> Tensor:
    def gate(x: torch.Tensor) -> torch.Tensor:
        value, switch = x.chunk(2, dim)
        return value * fused(call, GATES[call.event.op])(switch)

    return call.compute(gate, tensor)
