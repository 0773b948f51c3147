"""What the class of a manifest's module adds to those of its parts."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import ttnn

from . import members
from .cases import Case as Case
from .part import Part
from .part_cases import describe_parts
from .torch_call import TorchCall
from .torch_module import TorchModule
from .torch_source import source_of


class Layer(Part):
    TORCH: ClassVar[TorchCall | None] = None

    def __init__(self, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None) -> None:
        self.MESH.check(mesh_device, type(self).__name__)
        super().__init__(mesh_device, ccl_manager)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if members.is_module(value):
            describe_parts(type(self), name, value)

    def as_torch(self, *other_half: "Layer", like: Any = None, keep_on_mesh: bool = False) -> TorchModule:
        """A torch module that stands for the source. `decoder.as_torch(encoder)` stands for an autoencoder.

        `like` is the source, its config or the path of that, where the weights did not come with one.
        """
        for other in other_half:
            if not hasattr(other, "_torch_call"):
                raise TypeError(f"`as_torch` joins generated layers. Give a {type(other).__name__} as `like=...`.")
        layers = (self, *other_half)
        known = (layer._source for layer in layers if layer._source is not None)
        source = source_of(next(known, None) if like is None else like, self._table)
        return TorchModule(layers, source, keep_on_mesh=keep_on_mesh)

    @property
    def _torch_call(self) -> TorchCall:
        spreads = {**self.CASES[0].outputs, **self.CASES[0].inputs}
        return self.TORCH or TorchCall(
            channels_first=tuple(name for name, its in spreads.items() if len(its.shape) > 3)
        )

    @property
    def _title(self) -> str:
        return f"{type(self).__name__} on mesh `{self.MESH.name}`"

    def _call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`checked` is around its `forward`."""
        return call(*args, **kwargs)


# The base of mixins. Type checkers see a `Layer`, which at run time only the generated class brings.
if TYPE_CHECKING:
    LayerMixin = Layer
else:
    LayerMixin = object


class Stateful(LayerMixin):
    """A layer with tensors that keep their values from one call to the next."""

    def reset(self) -> None:
        """Sets the state to zero, as it is before the first call. Its addresses stay, and so do captured traces."""
        for _, layer in members.generated_layers(self):
            layer._residents.reset_state()

    def warm_up(self) -> None:
        """The state is zero afterwards."""
        super().warm_up()
        self.reset()
