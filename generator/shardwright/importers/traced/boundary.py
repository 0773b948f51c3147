"""The dims of a module's inputs and results, and the `torch` field that maps them to the model's own."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from shardwright.graph.types import TensorType
from shardwright.importers.examples import Example
from shardwright.importers.known import Unsupported
from shardwright.importers.traced import signatures, views
from shardwright.importers.traced.arranging import CANNOT_MOVE, Tracked, groupings, regrouped, spelt_out, usual_names
from shardwright.importers.traced.graphs import identifier, unused_name
from shardwright.importers.traced.moves import MAX_RANK
from shardwright.importers.traced.nodes import Node, Site, join, parent
from shardwright.importers.traced.program import Op, Program
from shardwright.importers.traced.translator import CASTS, COPIES
from shardwright.manifest.layer import OwnDType
from shardwright.manifest.names import RESERVED_VARIABLES

_VIEWS = ("view", "reshape", "flatten", "unsqueeze", "squeeze", "expand", "slice", "select", *CASTS, *COPIES)
_BEFORE_SINUSOIDS = (*_VIEWS, "mul", "div", "add", "sub", "rsub", "cat", "repeat", "log")
_PROMPTS = ("encoder_hidden_states", "context", "prompt", "txt", "text", "caption", "memory")


def _readers(node: Node, through: Sequence[str]) -> Iterator[Node]:
    seen, stack = {node}, [node]
    while stack:
        for user in (user for user in stack.pop().users if user not in seen):
            seen.add(user)
            stack += [user] if user.op in through else []
            yield user


def _known_kinds(node: Node) -> set[str]:
    return {its.target.layer.fields.get("kind") for its in _readers(node, _BEFORE_SINUSOIDS) if its.op == "known"}


def _dtype(node: Node) -> OwnDType | None:
    if _known_kinds(node) & {"timesteps", "rotary_tables"}:
        return "float32"
    readers = {its.op for its in _readers(node, _VIEWS)}
    if (
        len(node.shape) == 2
        and "embedding" not in readers
        and ("mask" in node.target.lower() or node.example.dtype == torch.bool)
    ):
        # Floats may be a mask, or a bias that is added as it is.
        return "mask" if not node.example.is_floating_point() or "attention_mask" in node.target else None
    if node.example.is_floating_point():
        return "float32" if len(node.shape) < 2 else None
    is_looked_up = readers & {"embedding", "argmax", "index", "known"}
    return "ids" if is_looked_up and len(node.shape) <= 2 else "float32"


def input_channels(node: Node) -> list[int]:
    """The dims at which torch may have an input's features, the likeliest first."""
    if len(node.shape) < 3:
        return [-1]
    is_convolved = any(
        its.op.startswith("conv") for its in _readers(node, (*CASTS, *COPIES, "pad", "mul", "sub", "add", "div"))
    )
    return [1, -1] if len(node.shape) > 3 or is_convolved else [-1, 1]


def declared_input(program: Program, node: Node, channels: int, *, is_first: bool, is_batched: bool = True) -> Tracked:
    shape, dtype = node.shape, _dtype(node)
    if len(shape) > MAX_RANK or node.example.is_complex():
        raise Unsupported(f"the argument `{node.target}` must be real, and have {MAX_RANK} dims at most.")
    order = (
        [dim for dim in range(len(shape)) if dim != channels % len(shape)] + [channels % len(shape)] if shape else []
    )
    if len(shape) == 3 and not is_batched:
        order[:2] = order[1::-1]
    # None is a dim of size 1 that torch does not have.
    ours: list[int | None] = [*order, None, None][:2] if len(shape) < 2 else [*order]
    if len(shape) == 2 and "rotary_tables" in _known_kinds(node):
        ours.insert(0, None)
    names = usual_names(len(ours))
    if not is_first and len(ours) == 3 and any(word in node.target for word in _PROMPTS):
        names = ("batch", "text", "features")
    its_type = TensorType(names, tuple(1 if dim is None else shape[dim] for dim in ours))
    op = Op("input", node.target, Site(), content=[ours.index(dim) for dim in range(len(shape))])
    (value,) = program.add(op, replace(its_type, dtype=dtype) if dtype else its_type)
    return Tracked(value, tuple(views.whole(dim, value.shape[dim]) for dim in op.content))


def declared_result(program: Program, x: Tracked) -> Tracked:
    """Over a tensor whose dims are torch's, in some order."""
    if repeats := [dim for dim, group in enumerate(x.view) if views.real(group) != group]:
        x = spelt_out(program, x, repeats)
    for goal in groupings(x):
        if all(group in goal for group in x.view if group):
            with suppress(Unsupported):
                return regrouped(program, x, goal)
    raise Unsupported(CANNOT_MOVE.replace("its input", "a result"))


def dims_of(x: Tracked) -> list[int | None]:
    """Which of ours each torch dim is."""
    rank = len(x.value.shape)
    for channels in (1, -1) if rank > 3 else (-1, 1) if rank > 1 else (-1,):
        if x.view == views.plain(x.value.shape, channels):
            order = list[int | None](range(rank - 1))
            order.insert(channels % rank, rank - 1)
            return order
    dims = [group[0].dim if group else None for group in x.view]
    return [0, *dims[1:]] if dims and dims[0] is None and x.value.shape[0] == 1 else dims


def input_names(paths: Sequence[str]) -> list[str]:
    names: list[str] = []
    for path in paths:
        last = path.rpartition(".")[2]
        names.append(unused_name(identifier(path if last.isdigit() else last, "x"), [*names, *RESERVED_VARIABLES]))
    return names


def result_labels(returns: Any, label: str = "y") -> Iterator[tuple[int, str]]:
    """A name for each of the model's results, by its position."""
    if isinstance(returns, int):
        yield returns, identifier(label, "y")
    for key, item in (
        returns.items() if isinstance(returns, dict) else enumerate(returns) if isinstance(returns, list) else ()
    ):
        is_named = isinstance(key, str) and not key.isdigit()
        yield from result_labels(item, str(key) if is_named else f"{label}_{key}".replace("-", "minus_"))


def torch_call(
    example: Example,
    inputs: Mapping[str, str],
    dims: Mapping[str, Sequence[int | None]],
    ranks: Mapping[str, int],
    returns: Any,
) -> dict[str, Any]:
    """`inputs` has each input's path, and `dims` and `ranks` are of inputs and results."""
    given, parameters = signatures.arguments(example), signatures.parameters(example)
    positional = signatures.positional_names(example)
    last = max(
        (place for place, name in enumerate(positional) if any(path.split(".")[0] == name for path in given)),
        default=-1,
    )
    orders = {
        name: list(order)
        for name, order in dims.items()
        if list(order) != list(range(len(order) if name in inputs else ranks[name]))
    }
    channels_first = [
        name for name, order in orders.items() if order == [0, ranks[name] - 1, *range(1, ranks[name] - 1)]
    ]
    handled = ["return_dict"] if isinstance(returns, dict) else []
    handled += ["output_hidden_states"] if isinstance(returns, dict) and "hidden_states" in returns else []
    settings = {path: value for path, value in given.items() if not torch.is_tensor(value) and path not in handled}
    defaults = {name: its.default for name, its in parameters.items() if its.default is not inspect.Parameter.empty}
    fixed = {path: value for path, value in settings.items() if value is not None or defaults.get(path) is not None}
    for path, value in fixed.items():
        if not _is_plain(value):
            raise Unsupported(f"the argument `{path}` is a {type(value).__name__}. Pass tensors, numbers or text.")
    defaults = {
        name: its for name, its in defaults.items() if its is not None and _is_plain(its) and name not in handled
    }
    defaults = {
        name: its for name, its in defaults.items() if name not in given or (name in fixed and fixed[name] == its)
    }
    if _is_of_transformers(example):
        defaults |= {name: value for name, value in (("attention_mask", 1), ("token_type_ids", 0)) if name in inputs}
        defaults |= {"use_cache": False} if fixed.get("use_cache") is False else {}
    if "output_hidden_states" in handled and "output_hidden_states" not in given:
        defaults["output_hidden_states"] = True
    fields = {
        "method": example.method if example.method != "forward" else None,
        "component": example.component,
        "arguments": positional[: last + 1],
        "inputs": {name: path for name, path in inputs.items() if name != path},
        "channels_first": channels_first,
        "dims": {name: order for name, order in orders.items() if name not in channels_first},
        "defaults": defaults,
        "fixed": {path: value for path, value in fixed.items() if path not in defaults},
        "bools": [path for path in inputs.values() if given[path].dtype == torch.bool and given[path].ndim != 2],
        "unused": [path for path, value in given.items() if torch.is_tensor(value) and path not in inputs.values()],
        "returns": returns,
    }
    return {name: value for name, value in fields.items() if value}


def _is_of_transformers(example: Example) -> bool:
    return type(example.module).forward.__module__.startswith("transformers.")


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf"))


def unused_weights(example: Example, used: Sequence[str]) -> list[str]:
    """The shortest prefixes under which the checkpoint has only tensors that the call does not read."""
    taken = set[str]()
    for name in used:
        while name and name not in taken:
            taken.add(name)
            name = parent(name)
    names = [name.split(".") for name in example.module.state_dict() if not name.endswith("num_batches_tracked")]
    prefixes = ([join(*parts[:count]) for count in range(1, len(parts) + 1)] for parts in names)
    return list(
        dict.fromkeys(found for its in prefixes if (found := next((one for one in its if one not in taken), None)))
    )
