"""A module's children and parameters, found among its attributes.

Each generated package and each pipeline has classes of its own for these, and lists them in its own way.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn


def children(module: object) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if hasattr(type(value), "_prepare_torch_state")}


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
