"""The part of tt_dit's `Module` and `Parameter` that generated layers use, for pipelines that have neither."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import ttnn

from . import advice, cache, members
from .errors import LoadingError, some
from .uploads import upload_like

State = dict[str, torch.Tensor]


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def raise_if_any(self, owner: str) -> None:
        found = {"lacks": self.missing_keys, "has the unexpected": self.unexpected_keys}
        if faults := [f"{fault} {some(keys)}" for fault, keys in found.items() if keys]:
            raise LoadingError(f"the state dict for {owner} {' and '.join(faults)}. {advice.for_keys(*self)}")


class Parameter:
    def __init__(
        self,
        *,
        total_shape: Sequence[int],
        device: ttnn.MeshDevice,
        layout: ttnn.Layout = ttnn.TILE_LAYOUT,
        dtype: ttnn.DataType = ttnn.bfloat16,
        mesh_axes: Sequence[int | None] | None = None,
        on_host: bool = False,
    ) -> None:
        """`mesh_axes` gives, for each dim, the mesh axis that splits it."""
        self.total_shape = tuple(total_shape)
        self.device = device
        self.layout = layout
        self.dtype = dtype
        self.mesh_axes = tuple(mesh_axes or [None] * len(self.total_shape))
        self.on_host = on_host
        self._data: ttnn.Tensor | None = None

    @property
    def data(self) -> ttnn.Tensor:
        if self._data is None:
            raise RuntimeError("the layer has no weights: call `load_torch_state_dict` or `load` first.")
        return self._data

    @data.setter
    def data(self, tensor: ttnn.Tensor) -> None:
        self._data = tensor

    def load_torch_tensor(self, tensor: torch.Tensor, /) -> None:
        if tuple(tensor.shape) != self.total_shape:
            raise LoadingError(f"expected a tensor of shape {list(self.total_shape)}, and got {list(tensor.shape)}.")
        self.deallocate()
        self.data = upload_like(self, tensor)

    def save(self, path: str | Path, /) -> None:
        ttnn.dump_tensor(path, self.data)

    def load(self, path: str | Path, /) -> None:
        self.deallocate()
        self.data = ttnn.load_tensor(path, device=None if self.on_host else self.device)

    def deallocate(self) -> None:
        if self._data is not None and not self.on_host:
            ttnn.deallocate(self._data)
        self._data = None


class Module:
    """Its children and parameters are those of its attributes, in the order in which they were set."""

    def __init__(self) -> None:
        self._eviction_hooks: list[Callable[[], None]] = []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no `forward`.")

    def add_module(self, name: str, module: "Module") -> None:
        setattr(self, name, module)

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        return iter(members.children(self).items())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return iter(members.parameters(self).items())

    def is_loaded(self) -> bool:
        has_own = all(parameter._data is not None for _, parameter in self.named_parameters())
        return has_own and all(child.is_loaded() for _, child in self.named_children())

    def load_torch_state_dict(self, state_dict: Mapping[str, torch.Tensor], *, strict: bool = True) -> IncompatibleKeys:
        result = IncompatibleKeys([], [])
        self._load_state(dict(state_dict), "", result)
        if strict:
            result.raise_if_any(type(self).__name__)
        return result

    def save(self, directory: str | Path, prefix: str = "", *, tag: str | None = None) -> None:
        cache.save(self, Path(directory), prefix, partial(self._transfer, "save"), tag)

    def load(self, directory: str | Path, prefix: str = "", *, tag: str | None = None) -> None:
        cache.load(self, Path(directory), prefix, partial(self._transfer, "load"), tag)

    def register_eviction_hook(self, hook: Callable[[], None]) -> None:
        """`hook` runs whenever the weights are deallocated."""
        self._eviction_hooks.append(hook)

    def deallocate_weights(self) -> None:
        for _, child in self.named_children():
            child.deallocate_weights()
        for _, parameter in self.named_parameters():
            parameter.deallocate()
        for hook in self._eviction_hooks:
            hook()

    def _prepare_torch_state(self, state: State) -> None:
        """Turns the checkpoint's tensors into the parameters', in place. Keys may be missing."""

    def _transfer(self, method: Literal["save", "load"], folder: Path, prefix: str = "") -> None:
        for name, child in self.named_children():
            getattr(child, method)(folder, prefix=f"{prefix}{name}.")
        for name, parameter in self.named_parameters():
            getattr(parameter, method)(folder / f"{prefix}{name}.tensorbin")

    def _load_state(self, state: State, prefix: str, result: IncompatibleKeys) -> None:
        try:
            self._prepare_torch_state(state)
        except LoadingError as error:
            raise LoadingError(f"in `{prefix[:-1]}`, {error}" if prefix else str(error)) from None
        by_child = _split_among(state, dict(self.named_children()))
        for name, child in self.named_children():
            child._load_state(by_child.pop(name), f"{prefix}{name}.", result)
        for name, parameter in self.named_parameters():
            if name in state:
                parameter.load_torch_tensor(state.pop(name))
            else:
                result.missing_keys.append(prefix + name)
        result.unexpected_keys.extend(prefix + key for key in state)


def _split_among(state: State, names: Iterable[str]) -> dict[str, State]:
    """Removes what lies under each name, and gives it without that name."""
    parts: dict[str, State] = {name: {} for name in names}
    for key in list(state):
        name, dot, rest = key.partition(".")
        if dot and name in parts:
            parts[name][rest] = state.pop(key)
    return parts


class ModuleList(members.Numbered, Module):
    """For parents that are written by hand."""
