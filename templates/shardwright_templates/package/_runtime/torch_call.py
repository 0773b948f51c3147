"""Turns the arguments of a torch model into a layer's inputs, and tensors between torch's order of dims and ours."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .errors import Unplanned
from .tensors import Shape

_ABSENT: Any = object()
_FURTHER_RESULTS = ("output_attentions", "output_hidden_states", "use_cache")  # False asks for nothing
_IMPORT_AGAIN = "Import the model again with that argument, and generate again."


@dataclass(frozen=True)
class TorchCall:
    """The manifest's field `torch`. A path such as `added_cond_kwargs.time_ids` names a part of an argument."""

    method: str = "forward"
    component: str | None = None
    arguments: tuple[str, ...] = ()  # the positional parameters
    inputs: Mapping[str, str] = field(default_factory=dict)  # the path of each that is named otherwise
    channels_first: tuple[str, ...] = ()
    dims: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    shapes: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict)
    bools: tuple[str, ...] = ()
    written_out: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    returns: Any = None

    def path(self, name: str) -> str:
        return self.inputs.get(name, name)

    def by_name(
        self, names: Iterable[str], args: Sequence[Any], kwargs: Mapping[str, Any], owner: str
    ) -> dict[str, Any]:
        """A call's arguments by their parameters. `names` are the layer's inputs."""
        parameters = self.arguments or tuple(dict.fromkeys(self.path(name).partition(".")[0] for name in names))
        if any(value is not None for value in args[len(parameters) :]):
            raise TypeError(f"{owner} takes {', '.join(parameters)} by position, and got {len(args)} arguments.")
        given = dict(zip(parameters, args, strict=False))
        if twice := [name for name in given if name in kwargs]:
            raise TypeError(f"{owner} got `{twice[0]}` both by position and by keyword.")
        return given | dict(kwargs)

    def values(self, names: Iterable[str], given: Mapping[str, Any], owner: str) -> dict[str, Any]:
        """The argument of each input. Whatever else could change the source's result is refused."""
        paths = {name: self.path(name) for name in names}
        known = {*paths.values(), *self.defaults, *self.fixed, *self.unused, *self.shapes}
        leaves = dict(leaf for name, value in given.items() for leaf in _leaves(name, value, known))
        for path, shapes in self.shapes.items():
            if not isinstance(value := leaves.get(path), torch.Tensor) or tuple(value.shape) not in shapes:
                listed = " or ".join(str(list(shape)) for shape in shapes)
                raise Unplanned(
                    f"{owner} was planned with `{path}` of {listed}, and got {_brief(value)}. {_IMPORT_AGAIN}"
                )
        for path in (*self.fixed, *leaves):
            if path in paths.values() or path in self.unused or path in self.shapes:
                continue
            value, planned = leaves.get(path, _ABSENT), self.fixed.get(path, self.defaults.get(path))
            if path in _FURTHER_RESULTS and value is False and not planned:
                continue
            if not _is_same(None if value is _ABSENT and planned is None else value, planned):
                was = f"with `{path}={_brief(planned)}`" if path in known else f"without `{path}`"
                got = "none" if value is _ABSENT else _brief(value)
                raise Unplanned(f"{owner} was planned {was}, and got {got}. {_IMPORT_AGAIN}")
        values = {}
        for name, path in paths.items():
            values[name] = Filled(self.defaults.get(path)) if leaves.get(path) is None else leaves[path]
            if isinstance(values[name], Filled) and values[name].value is None:
                raise Unplanned(f"{owner} was planned with `{path}`, and got none. Pass it, or import without it.")
        return values

    def order(self, name: str, rank: int) -> tuple[int | None, ...]:
        """For each of torch's dims, which of ours it is."""
        if name in self.channels_first:
            return (0, rank - 1, *range(1, rank - 1))
        return self.dims.get(name, tuple(range(rank)))

    def torch_shape(self, name: str, shape: Shape) -> Shape:
        return tuple(1 if dim is None else shape[dim] for dim in self.order(name, len(shape)))

    def to_torch(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        kept = [dim for dim in self.order(name, tensor.ndim) if dim is not None]
        dropped = [dim for dim in range(tensor.ndim) if dim not in kept]
        return tensor.permute(*kept, *dropped).reshape(self.torch_shape(name, tuple(tensor.shape))).contiguous()

    def from_torch(self, name: str, value: Any, shape: Shape) -> torch.Tensor | None:
        """`value` as an input of `shape`, or None if it is not one."""
        if isinstance(value, Filled):
            return torch.full(shape, value.value)
        tensor, expected = torch.as_tensor(value), self.torch_shape(name, shape)
        is_one_for_each_sample = len(shape) <= 2 and shape[1:] in ((), (1,))
        if is_one_for_each_sample and tensor.ndim <= 1 and tensor.numel() in (1, shape[0]):
            return tensor.reshape(-1).expand(shape[0]).reshape(shape)
        if expected not in (tuple(tensor.shape), (*tensor.shape, 1)):
            return None
        kept = [dim for dim in self.order(name, len(shape)) if dim is not None]
        ours = tensor.reshape([shape[dim] for dim in kept]).permute([kept.index(dim) for dim in sorted(kept)])
        return ours.reshape(shape)


@dataclass(frozen=True)
class Filled:
    """Stands for an input that the caller left out."""

    value: Any


def _leaves(path: str, value: Any, known: set[str]) -> Iterator[tuple[str, Any]]:
    """Mappings are taken apart, and so are the lists whose items have paths of their own."""
    if path not in known and isinstance(value, Mapping):
        items: Iterable[tuple[Any, Any]] = value.items()
    elif isinstance(value, list | tuple) and any(other.startswith(f"{path}.") for other in known):
        items = enumerate(value)
    else:
        yield path, value
        return
    for key, item in items:
        yield from _leaves(f"{path}.{key}", item, known)


def _is_same(value: Any, planned: Any) -> bool:
    if isinstance(value, torch.Tensor):
        if not isinstance(planned, int | float | tuple) or value.is_meta:
            return False
        expected = torch.tensor(planned, dtype=torch.float64)
        if value.is_floating_point():  # the pipeline may have rounded it
            expected = expected.to(value.dtype)
        return expected.shape in ((), value.shape) and bool((value.cpu() == expected).all())
    if isinstance(planned, tuple):
        return isinstance(value, list | tuple) and len(value) == len(planned) and all(map(_is_same, value, planned))
    if planned is None:
        return value is None or (isinstance(value, Mapping) and not value)
    return isinstance(value, int | float | str) and value == planned


def _brief(value: Any) -> str:
    is_large = isinstance(value, torch.Tensor) and value.numel() > 4
    text = f"a tensor of {list(value.shape)}" if is_large else repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
