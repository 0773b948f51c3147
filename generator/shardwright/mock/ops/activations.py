"""Functions of one value, as ops of their own and as the activations that other ops fuse."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import ttnn

from shardwright.mock.call import Call

Unary = Callable[[torch.Tensor], torch.Tensor]

# By the op's name. A fast approximation counts as the function that it approximates.
PLAIN: dict[str, Unary] = {
    "abs": torch.abs,
    "atan": torch.atan,
    "ceil": torch.ceil,
    "cos": torch.cos,
    "eqz": lambda x: x == 0,
    "erf": torch.erf,
    "exp": torch.exp,
    "exp2": torch.exp2,
    "expm1": torch.expm1,
    "floor": torch.floor,
    "gez": lambda x: x >= 0,
    "gtz": lambda x: x > 0,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "identity": lambda x: x,
    "isfinite": torch.isfinite,
    "isinf": torch.isinf,
    "isnan": torch.isnan,
    "lez": lambda x: x <= 0,
    "log": torch.log,
    "log10": torch.log10,
    "log1p": torch.log1p,
    "log2": torch.log2,
    "log_sigmoid": F.logsigmoid,
    "logical_not": torch.logical_not,
    "ltz": lambda x: x < 0,
    "mish": F.mish,
    "neg": torch.neg,
    "nez": lambda x: x != 0,
    "reciprocal": torch.reciprocal,
    "relu": torch.relu,
    "relu6": F.relu6,
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "sigmoid_accurate": torch.sigmoid,
    "sign": torch.sign,
    "silu": F.silu,
    "sin": torch.sin,
    "softsign": F.softsign,
    "sqrt": torch.sqrt,
    "square": torch.square,
    "swish": F.silu,
    "tan": torch.tan,
    "tanh": torch.tanh,
    "trunc": torch.trunc,
}

# These take their parameters in the same order as an op and as a UnaryWithParam.
WITH_PARAMETERS: dict[str, Callable[..., torch.Tensor]] = {
    "elu": F.elu,
    "hardtanh": F.hardtanh,
    "leaky_relu": F.leaky_relu,
    "relu_max": lambda x, limit: x.clamp(max=limit).relu(),
    "relu_min": lambda x, limit: x.clamp(min=limit),
    "softplus": F.softplus,
}

FUSED_ONLY: dict[str, Callable[..., torch.Tensor]] = {
    "add_unary_sfpu": torch.add,
    "div_unary_sfpu": torch.div,
    "mul_unary_sfpu": torch.mul,
    "power": torch.pow,
    "rsub": torch.rsub,
    "sub_unary_sfpu": torch.sub,
}

SPELLED_OTHERWISE: dict[str, Unary] = {
    "gelu": F.gelu,
    "gelu_approx": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "logsigmoid": F.logsigmoid,
    "recip": torch.reciprocal,
    "sigmoid_approx": torch.sigmoid,
}


def fused(call: Call, *activations: Any) -> Unary:
    """The activations one after another, in any of the forms that ttnn takes. None stands for none."""
    functions = [_function(call, activation) for activation in activations if activation is not None]

    def apply(x: torch.Tensor) -> torch.Tensor:
        for function in functions:
            x = function(x)
        return x

    return apply


def _function(call: Call, activation: Any) -> Unary:
    name, parameters = _describe(activation)
    if function := PLAIN.get(name) or SPELLED_OTHERWISE.get(name):
        return function
    if parameterised := WITH_PARAMETERS.get(name) or FUSED_ONLY.get(name):
        return lambda x: parameterised(x, *parameters)
    raise call.unwrapped(f"the activation {name}")


def _describe(activation: Any) -> tuple[str, Sequence[float]]:
    if isinstance(activation, str):
        return activation.lower(), ()
    if isinstance(activation, ttnn.UnaryOpType):
        return activation.name.lower(), ()
    if isinstance(activation, list | tuple):
        return activation[0].name.lower(), activation[1:]
    return activation.op_type.name.lower(), getattr(activation, "params", ())
