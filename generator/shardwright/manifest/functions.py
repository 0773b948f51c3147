"""The functions that a `forward` can call, with their parameters."""

from typing import Literal, NamedTuple, get_args

from shardwright.manifest.layer import Activation

Dim = int | str  # a position, which counts from the end if it is negative, or a name
Option = int | float | str | tuple[Dim, ...] | None

DIM_SYNONYMS = {
    **{"b": "batch", "n": "batch", "s": "sequence", "tokens": "sequence", "t": "time", "frames": "time"},
    **{"h": "height", "w": "width", "d": "features", "c": "features", "channels": "features"},
}

# extent: a size, or a tensor that has it. bound: an index, or a tensor whose size in the call's `dim` it is
Sort = Literal["tensor", "tensors", "number", "size", "amount", "index", "dim", "dims", "name", "extent", "bound"]


class Parameter(NamedTuple):
    sort: Sort
    is_required: bool = True
    default: Option = None


def _optional(sort: Sort, default: Option = None) -> Parameter:
    return Parameter(sort, False, default)


_X = {"x": Parameter("tensor")}

MORE_ACTIVATIONS = ("elu", "hardsigmoid", "hardswish", "mish", "relu6", "softplus")  # which no layer applies itself
MATHEMATICS = ("abs", "cos", "erf", "exp", "log", "rsqrt", "sign", "sin", "sqrt", "square")
OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
FUNCTIONS: dict[str, dict[str, Parameter]] = {
    **dict.fromkeys(get_args(Activation), _X),
    "leaky_relu": {**_X, "negative_slope": _optional("number", 0.01)},
    **dict.fromkeys((*MORE_ACTIVATIONS, *MATHEMATICS), _X),
    "pow": {**_X, "exponent": Parameter("number")},
    "clamp": {**_X, "min": _optional("number"), "max": _optional("number")},
    "cast": {**_X, "dtype": Parameter("name")},
    "chunk": {**_X, "chunks": Parameter("size"), "dim": _optional("dim", -1)},
    "concat": {"tensors": Parameter("tensors"), "dim": Parameter("dim")},
    "slice": {**_X, "dim": Parameter("dim"), "start": _optional("bound"), "stop": _optional("bound")},
    "pad": {
        **_X,
        "dim": Parameter("dim"),
        "before": _optional("amount", 0),
        "after": _optional("amount", 0),
        "mode": _optional("name", "zeros"),
    },
    "mean": {**_X, "dim": Parameter("dims")},
    "sum": {**_X, "dim": Parameter("dims")},
    "amax": {**_X, "dim": Parameter("dims")},
    "softmax": {**_X, "dim": _optional("dim", -1)},
    "matmul": {**_X, "other": Parameter("tensor")},
    "masked_fill": {**_X, "mask": Parameter("tensor"), "value": Parameter("number")},
    "select": {**_X, "dim": Parameter("dim"), "index": Parameter("index")},
    "expand": {**_X, "dim": Parameter("dim"), "size": Parameter("bound")},
    "argmax": _X,
    "find": {**_X, "value": Parameter("amount")},
    "number_tokens": {**_X, "padding": Parameter("amount")},
    "take": {**_X, "index": Parameter("tensor")},
    "split_features": {**_X, "size": Parameter("size"), "name": Parameter("name")},
    "merge_features": _X,
    "transpose": _X,
    "unpatchify": {**_X, "factor": Parameter("size")},
    "rename": {**_X, "dim": Parameter("dim"), "name": Parameter("name")},
    "to_tokens": _X,
    "to_image": {**_X, "height": Parameter("extent"), "width": _optional("size")},
    "depth_to_space": {**_X, "factor": Parameter("size")},
    "depth_to_volume": {
        **_X,
        **dict.fromkeys(("time", "height", "width", "repeats"), _optional("size", 1)),
        "order": _optional("dims"),
    },
    "rearrange": {**_X, "parts": Parameter("dims"), "order": Parameter("dims"), "shape": Parameter("dims")},
    "space_to_depth": {**_X, "factor": Parameter("size")},
    "upsample": {**_X, "factor": _optional("size", 2), "mode": _optional("name", "nearest")},
}
