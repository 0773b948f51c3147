"""Puts generated models into a diffusers pipeline, and lets those that do not fit together take turns in DRAM."""

from types import ModuleType
from typing import Any

import ttnn

from . import members
from .errors import LoadingError, explaining_memory
from .layer import Layer
from .torch_module import TorchModule


class Turns:
    """Keeps the weights of one turn of `MESH.turns` on the mesh, and those of the others in the host's memory.

    Weights get new addresses in each turn, so captured traces do not outlast one, and neither does a graph's state.
    """

    def __init__(self) -> None:
        self._present: list[Layer] = []
        self._on_host: dict[Layer, list[tuple[Any, ttnn.Tensor]]] = {}  # each parameter with its values

    def make_room(self, layer_class: type[Layer]) -> None:
        """Moves the other turns' weights to the host. Call it before loading a layer."""
        if turn := _turn_of(layer_class):
            for other in [other for other in self._present if _turn_of(type(other)) != turn]:
                parameters = (its for _, part in members.walk(other) for its in members.parameters(part).values())
                self._on_host[other] = [
                    (its, its.data if its.on_host else ttnn.from_device(its.data)) for its in parameters
                ]
                other.deallocate_weights()
                self._present.remove(other)

    def enter(self, layer: Layer) -> None:
        """Gives `layer` its turn. Call it after loading the layer, and before each call of it."""
        self.make_room(type(layer))
        with explaining_memory(f"{layer._title}, taking its turn,"):
            for parameter, values in () if layer.is_loaded() else self._on_host.get(layer, ()):
                parameter.data = values if parameter.on_host else ttnn.to_device(values, layer.mesh_device)
        self._on_host.pop(layer, None)
        if _turn_of(type(layer)) and layer not in self._present:
            self._present.append(layer)


def swap_into(layers: ModuleType, pipeline: Any, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None) -> None:
    """`layers` is a mesh's file. If any model is refused, the pipeline stays as it was."""
    classes: dict[str, list[type[Layer]]] = {}
    for layer_class in (getattr(layers, name) for name in layers.__all__):
        if layer_class.TORCH and layer_class.TORCH.component:
            classes.setdefault(layer_class.TORCH.component, []).append(layer_class)
    for component in classes:
        if hasattr(source := getattr(pipeline, component, None), "generated") or source is None:
            fault = "has no" if source is None else "already has a generated"
            raise LoadingError(
                f"this {type(pipeline).__name__} {fault} `{component}`. Pass the pipeline that was imported, with "
                "torch's models in it, or take that module out of the manifest."
            )
    turns, models = Turns(), dict[str, TorchModule]()
    for component, its_classes in classes.items():
        loaded = []
        for layer_class in its_classes:
            turns.make_room(layer_class)
            loaded.append(layer_class.from_torch(getattr(pipeline, component), mesh_device, ccl_manager))
            turns.enter(loaded[-1])
        models[component] = loaded[0].as_torch(*loaded[1:])
        models[component].before_call = turns.enter
    for component, model in models.items():
        setattr(pipeline, component, model)


def _turn_of(layer_class: type[Layer]) -> tuple[str, ...]:
    """Empty for a layer that stays on the mesh."""
    names = {base.__name__ for base in layer_class.__mro__}
    return next((turn for turn in layer_class.MESH.turns if names.intersection(turn)), ())
