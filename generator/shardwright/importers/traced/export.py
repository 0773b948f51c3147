"""Runs `torch.export` on a call of a model."""

import contextlib
import io
import logging
import operator
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.export.graph_signature import InputKind

from shardwright.errors import Location, Problem, ShardwrightError
from shardwright.importers.examples import Example
from shardwright.importers.known import Unsupported
from shardwright.importers.traced import signatures
from shardwright.importers.traced.in_place import without_writes
from shardwright.importers.traced.nodes import Call, Node, Site, Trace
from shardwright.importers.traced.stand_ins import known_values, stand_ins
from shardwright.importers.traced.stops import Stop, stopping

_ROOT = "model"
_TORCH = str(Path(torch.__file__).parent)
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(.*)')
_ASSIGNMENT = re.compile(r"\s*\(?(\w+(?:, *\w+)*)\)? *[-+*/]?=(?!=)(?!.*,$)")
_REGIONS = ("wrap_with_autocast", "wrap_with_set_grad_enabled")


class _Flat(nn.Module):
    """Takes a list of tensors, and returns a tuple of them."""

    def __init__(self, model: nn.Module, call: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]) -> None:
        super().__init__()
        self.model, self._call = model, call

    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return tuple(self._call(tensors))


class _Model(NamedTuple):
    stops: Sequence[Stop]
    members: set[str]


def export(example: Example) -> Trace:
    modules = dict(example.module.named_modules(remove_duplicate=False))
    given = {path: its for path, its in signatures.arguments(example).items() if isinstance(its, torch.Tensor)}
    tensors = [torch.empty(its.shape, dtype=_traced(its.dtype)) for its in given.values()]
    values, returns = known_values(example.module), []

    def call(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        results: list[torch.Tensor] = []
        returns.append(signatures.returned(signatures.with_tensors(example, tensors).call(), results, example))
        return results

    try:
        with _quiet(), stand_ins(example.module), stopping(example.module) as stops, torch.no_grad():
            program = torch.export.export(_Flat(example.module, call), (tensors,), strict=False)
    except ShardwrightError:
        raise
    except Exception as error:
        raise _failure(error, modules) from error
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    paths, starts = iter(given), []
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        name, shape = (spec.target or "").removeprefix(f"{_ROOT}."), node.meta.get("val")
        if spec.kind == InputKind.USER_INPUT:
            starts.append(Node("input", Site(), shape, next(paths)))
        elif spec.kind == InputKind.CONSTANT_TENSOR:
            starts.append(Node("literal", Site(), shape, program.constants[str(spec.target)]))
        else:
            starts.append(Node("literal" if name in values else "stored", Site(), shape, values.get(name, name)))
    nodes = list(starts)
    results = _read(program.graph_module, starts, nodes, _Model(stops, _members(modules)))
    _name_tied_weights(example.module, starts)
    nodes, results = without_writes(nodes, results)
    inputs = {node.target: node for node in nodes if node.op == "input"}
    return Trace(nodes, inputs, results, returns[-1], modules)


def _members(modules: Mapping[str, nn.Module]) -> set[str]:
    numbered = (path for path in modules if path.rpartition(".")[2].isdigit())
    return {f"{_ROOT}.{path}" for path in numbered if sum(not its._modules for its in modules[path].modules()) > 1}


def _traced(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.is_floating_point else dtype


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Also keeps torch's transformer layers off their fused kernels."""
    was_fused, level = torch.backends.mha.get_fastpath_enabled(), logging.root.manager.disable
    torch.backends.mha.set_fastpath_enabled(False)
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        torch.backends.mha.set_fastpath_enabled(was_fused)


def _read(module: fx.GraphModule, given: Sequence[Node], nodes: list[Node], model: _Model) -> Any:
    """Adds the graph's ops to `nodes`, and gives its results."""
    found: dict[fx.Node, Any] = {}
    remaining = iter(given)
    for node in module.graph.nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), found.__getitem__)
        if node.op == "output":
            return args[0]
        if node.op == "placeholder":
            found[node] = next(remaining)
        elif node.op == "get_attr":
            found[node] = getattr(module, node.target)
        elif getattr(node.target, "__name__", "") in _REGIONS:
            position = next(place for place, its in enumerate(args) if isinstance(its, fx.GraphModule))
            found[node] = _read(args[position], args[position + 1 :], nodes, model)
        elif node.target is operator.getitem and not isinstance(args[0], Node):
            found[node] = args[0][args[1]]
        else:
            inputs = tuple(found[its] for its in node.all_input_nodes if isinstance(found[its], Node))
            found[node] = made = _node(node, tuple(args), kwargs, inputs, model)
            if made.op.startswith("_assert"):
                continue
            nodes.append(made)
            for its in inputs:
                its.users.append(made)


def _node(node: fx.Node, args: Any, kwargs: Any, inputs: tuple[Node, ...], model: _Model) -> Node:
    made = Node(
        getattr(node.target, "__name__", str(node.target)), _site(node, model), node.meta.get("val"), node.target
    )
    made.args, made.kwargs, made.inputs = args, kwargs, inputs
    if schema := getattr(node.target, "_schema", None):
        namespace, name = schema.name.split("::")
        made.is_in_place = schema.is_mutable
        made.op = re.sub("^(__)i|(?<!_)_$", r"\1", name) if made.is_in_place else name  # `add_`, or `__iand__`
        defaults = {its.name: its.default_value for its in schema.arguments}
        made.named = defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)
        if namespace == "shardwright":
            made.op, made.target = "known", model.stops[args[1]]
        elif namespace != "aten":
            made.op = schema.name
    return made


def _site(node: fx.Node, model: _Model) -> Site:
    calls = (
        Call(key, path.removeprefix(f"{_ROOT}."), cls.rpartition(".")[2], path in model.members)
        for key, (path, cls) in node.meta.get("nn_module_stack", {}).items()
        if path.startswith(f"{_ROOT}.")
    )
    return Site(tuple(calls), *_statement(node.meta.get("stack_trace") or ""))


@lru_cache(maxsize=4096)
def _statement(stack: str) -> tuple[tuple[str, ...], Location | None]:
    ours = str(Path(__file__).parents[1])
    frames = [its for its in _FRAME.findall(stack) if not its[0].startswith((_TORCH, ours))][::-1]
    assigned = next((found[1] for _, _, line in frames if (found := _ASSIGNMENT.match(line))), "")
    return tuple(re.findall(r"\w+", assigned)), Location(frames[0][0], int(frames[0][1]), 1) if frames else None


def _name_tied_weights(model: nn.Module, starts: Sequence[Node]) -> None:
    """Checkpoint files have a tied weight under its first name only."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    first = {id(tensor): name for name, tensor in reversed(parameters.items())}
    used = [node for node in starts if node.op == "stored" and node.users and node.target in parameters]
    for node in used:
        if (name := first[id(parameters[node.target])]) != node.target and all(its.target != name for its in used):
            node.target = name


def _failure(error: Exception, modules: Mapping[str, nn.Module]) -> ShardwrightError:
    paths = {id(module): path for path, module in reversed(list(modules.items()))}
    path, location = "", None
    for frame, line in traceback.walk_tb(error.__traceback__):
        if id(frame.f_locals.get("self")) in paths:
            path = paths[id(frame.f_locals["self"])]
            if not frame.f_code.co_filename.startswith(_TORCH):
                location = Location(frame.f_code.co_filename, line, 1)
    if isinstance(error, Unsupported):
        cause = str(error)
    elif re.search("DataDependent|DynamicOutputShape", type(error).__name__):
        cause = "what it does depends on the values of a tensor, and a manifest has no `if`. Register its class."
    else:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        cause = f"torch.export cannot run it on these arguments: {type(error).__name__}: {first_line}."
    subject = f"`{path}` ({type(modules[path]).__name__})" if path else type(modules[""]).__name__
    return ShardwrightError(Problem(f"{subject}: {cause}", location))
