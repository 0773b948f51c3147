"""A module's children and parameters, found among its attributes.

Each generated package and each pipeline has classes of its own for these, and lists them in its own way.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn


def children(module: object) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if is_module(value)}


def is_module(value: object) -> bool:
    return hasattr(type(value), "_prepare_torch_state")


def walk(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in children(module).items():
        yield from walk(child, f"{prefix}{name}.")


def generated_layers(layer: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`layer` and those under it, each before its children, with a path that is empty or ends in a dot."""
    yield prefix, layer
    for name, child in generated_children(layer).items():
        yield from generated_layers(child, f"{prefix}{name}.")


def generated_children(layer: object) -> dict[str, Any]:
    return {name: child for name, child in _flat_children(layer).items() if hasattr(child, "LAYOUT_HASH")}


def hand_written(root: object) -> set[str]:
    """The paths of the children and parameters that a subclass or a pipeline has added to generated layers."""
    paths = set()
    for prefix, layer in generated_layers(root):
        ours = {*generated_children(layer), *layer._conversions()}
        paths |= {prefix + name for name in (*_flat_children(layer), *parameters(layer)) if name not in ours}
    return paths


def _flat_children(layer: object) -> dict[str, Any]:
    """The items of a list count as children, under names such as `resnets.0`."""
    found: dict[str, Any] = {}
    for name, child in children(layer).items():
        items = {f"{name}.{index}": item for index, item in children(child).items()}
        found |= items if isinstance(child, Numbered) else {name: child}
    return found


def parameters(module: object) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if is_parameter(value)}


def is_parameter(value: object) -> bool:
    return any(base.__name__ == "Parameter" and base.__module__ != "torch.nn.parameter" for base in type(value).__mro__)


class Numbered:
    """Makes a list of whichever `Module` it is mixed into. Children are named by their numbers, as in torch."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        super().__init__()
        self._items = list(modules)
        for index, module in enumerate(self._items):
            setattr(self, str(index), module)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: int | slice) -> Any:
        return self._items[index]

    def forward(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a list of modules has no `forward`. Call its items one by one.")
