"""Makes the call of a known module one op of the trace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from shardwright.importers.known import Layer, Rule, Unsupported, rule_for
from shardwright.importers.traced.nodes import join
from shardwright.importers.traced.probing import probed_rule


@dataclass
class Stop:
    path: str
    layer: Layer
    tensors: tuple[str, ...]  # the names of its weights
    compute: Callable[[], Any]  # only the shapes of what this gives count
    refusal: str = ""
    shapes: list[tuple[torch.Size, torch.dtype]] = field(default_factory=list)
    structure: Any = None


@dataclass
class _Tracing:
    stops: list[Stop] = field(default_factory=list)
    paths: dict[nn.Module, str] = field(default_factory=dict)
    is_inside: bool = False


_TRACING = _Tracing()


@torch.library.custom_op("shardwright::known", mutates_args=())
def _known(inputs: list[torch.Tensor], index: int) -> list[torch.Tensor]:
    raise RuntimeError("this op is only ever traced")


@_known.register_fake
def _(inputs: list[torch.Tensor], index: int) -> list[torch.Tensor]:
    """The tracer does not record what runs here."""
    stop = _TRACING.stops[index]
    if stop.structure is None:
        _TRACING.is_inside = True
        try:
            results, stop.structure = pytree.tree_flatten(stop.compute())
        finally:
            _TRACING.is_inside = False
        if not all(map(torch.is_tensor, results)):
            raise Unsupported("a registered class must return only tensors.")
        stop.shapes = [(its.shape, its.dtype) for its in results]
    return [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in stop.shapes]


def call_layer(module: nn.Module, name: str, layer: Layer, like: torch.Tensor) -> torch.Tensor:
    """For a rule that computes a module's result itself: a layer `name` in the module, with a result shaped `like`."""
    path = join(_TRACING.paths[module], name)
    tensors = tuple(join(path, its) for its in ([""] if name in module.state_dict() else []))
    result: torch.Tensor = _traced(Stop(path, layer, tensors, lambda: like))
    return result


@contextmanager
def stopping(model: nn.Module) -> Iterator[Sequence[Stop]]:
    import shardwright.importers.library_classes  # noqa: F401

    modules = {module: path for path, module in model.named_modules() if "forward" not in vars(module)}
    rules = {module: rule for module in modules if (rule := rule_for(type(module)) or probed_rule(module))}
    _TRACING.stops, _TRACING.paths = [], modules
    try:
        for module, rule in rules.items():
            vars(module)["forward"] = _forward(module, rule, modules[module])
        yield _TRACING.stops
    finally:
        _TRACING.paths = {}
        for module in rules:
            vars(module).pop("forward", None)


def _forward(module: nn.Module, rule: Rule, path: str) -> Callable[..., Any]:
    own, tensors = module.forward, tuple(join(path, name) for name in module.state_dict())

    def forward(*args: Any, **kwargs: Any) -> Any:
        if _TRACING.is_inside:
            return own(*args, **kwargs)
        refusal = ""
        try:
            layer = rule(module, *args, **kwargs)
        except Unsupported as error:
            layer, refusal = Layer({}, *filter(torch.is_tensor, pytree.tree_leaves((args, kwargs)))), str(error)
        if not isinstance(layer, Layer):
            return own(*args, **kwargs) if layer is None else layer
        return _traced(Stop(path, layer, tensors, lambda: own(*args, **kwargs), refusal))

    forward.__wrapped__ = own  # type: ignore[attr-defined]
    return forward


def _traced(stop: Stop) -> Any:
    _TRACING.stops.append(stop)
    results = _known(list(stop.layer.inputs), len(_TRACING.stops) - 1)
    return pytree.tree_unflatten(results, stop.structure)
