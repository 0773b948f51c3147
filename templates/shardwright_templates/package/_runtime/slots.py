"""A parameter with the conversion that fills it, from all of its tensors or from some."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import ttnn

from .._checkpoint import Shape
from . import members
from .reading import Found
from .state import pad_to
from .uploads import split_of, upload_like, whole_of

Conversion = Callable[..., torch.Tensor]  # its arguments are named as the layer's tensors, with `_` for `.`


@dataclass(frozen=True)
class Slot:
    layer: Any
    name: str
    convert: Conversion
    shapes: Mapping[str, Shape]  # of the conversion's arguments, by their paths in the table

    @property
    def parameter(self) -> Any:
        return getattr(self.layer, self.name)

    @property
    def is_loaded(self) -> bool:
        try:
            return self.parameter.data is not None
        except RuntimeError:
            return False

    def can_take(self, found: Mapping[str, Found]) -> bool:
        """Some of the tensors will do if the rest are loaded, and no value of the parameter depends on both."""
        given = [found[path] for path in self.shapes if path in found]
        if len(given) in (0, len(self.shapes)):
            return True
        if not self.is_loaded or any(tensor.is_meta for tensor in given):
            return False
        return not (self._reach(lambda path: path in found) & self._reach(lambda path: path not in found)).any()

    def value(self, found: Mapping[str, Found]) -> torch.Tensor:
        """What `found` lacks keeps the values that the parameter has now."""
        value = self.convert(
            *(found[path].values() if path in found else torch.zeros(shape) for path, shape in self.shapes.items())
        )
        if self.shapes.keys() <= found.keys():
            return value
        present = whole_of(self.parameter.data, split_of(self.parameter), tuple(self.layer.mesh_device.shape))
        return torch.where(self._reach(lambda path: path in found), value, present)

    def overwrite(self, found: Mapping[str, Found]) -> None:
        """On the device, the parameter keeps its address."""
        if self.parameter.on_host:
            self.parameter.load_torch_tensor(self.value(found))
        else:
            new = upload_like(self.parameter, self.value(found))
            ttnn.copy(new, self.parameter.data)
            ttnn.deallocate(new)

    def _reach(self, is_marked: Callable[[str], bool]) -> torch.Tensor:
        """Which values of the parameter the marked tensors go into. A NaN shows that, whatever the conversion."""
        probes = (torch.full(shape, torch.nan if is_marked(path) else 0.0) for path, shape in self.shapes.items())
        return self.convert(*probes).isnan()


def fitting(name: str, shape: Shape | None) -> Conversion:
    """Takes the tensor `name`, reshaped to `shape` or, if that holds more, padded to it. None leaves it as it is."""

    def convert(tensor: torch.Tensor) -> torch.Tensor:
        if shape is None:
            return tensor
        return tensor.reshape(shape) if tensor.numel() == math.prod(shape) else pad_to(tensor, shape)

    vars(convert)["__signature__"] = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY)])
    return convert


def slots(root: Any) -> Iterator[Slot]:
    for prefix, layer in members.generated_layers(root):
        yield from own_slots(layer, prefix)


def own_slots(layer: Any, prefix: str = "") -> Iterator[Slot]:
    shapes = layer.CHECKPOINT.tensors
    keys = {key.replace(".", "_"): key for key in shapes}
    for name, convert in layer._conversions().items():
        taken = (keys[argument] for argument in inspect.signature(convert).parameters)
        yield Slot(layer, name, convert, {prefix + key: shapes[key] for key in taken})
