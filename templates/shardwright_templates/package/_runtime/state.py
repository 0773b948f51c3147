"""Edits of a torch state dict, on its way to becoming parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch

State = dict[str, torch.Tensor]


class Rehearsal(State):
    """A state dict from which nothing is converted. It remembers what it lacked, and how it was edited."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__(tensors)
        self.missing: list[str] = []
        self.undo: list[Callable[[str], str]] = []

    def checkpoint_name(self, key: str) -> str:
        for undo in reversed(self.undo):
            key = undo(key)
        return key


def rename(state: State, names: Mapping[str, str]) -> None:
    """Replaces the longest leading part of each key that is among `names`."""
    if isinstance(state, Rehearsal):
        state.undo.append(lambda key: _renamed(key, {ours: theirs for theirs, ours in names.items()}))
    moved = {new: state.pop(key) for key in list(state) if (new := _renamed(key, names)) != key}
    state.update(moved)


def _renamed(key: str, names: Mapping[str, str]) -> str:
    parts = key.split(".")
    for length in range(len(parts), 0, -1):
        if (prefix := ".".join(parts[:length])) in names:
            return ".".join([names[prefix], *parts[length:]])
    return key


def move_numbered(state: State, name: str) -> None:
    """Puts `0.weight` and its like under the list `name`."""
    numbered = [key for key in state if key.split(".")[0].isdigit()]
    if isinstance(state, Rehearsal) and (numbered or not state):
        state.undo.append(lambda key: key.removeprefix(f"{name}."))
    for key in numbered:
        state[f"{name}.{key}"] = state.pop(key)


def split_among(state: State, names: Iterable[str]) -> dict[str, State]:
    """Removes what lies under each name, and gives it without that name."""
    parts: dict[str, State] = {name: {} for name in names}
    for key in list(state):
        name, dot, rest = key.partition(".")
        if dot and name in parts:
            parts[name][rest] = state.pop(key)
    return parts


def unwrap(state: State, name: str, *, drop: Sequence[str]) -> None:
    """Lets the state dict of a whole model stand for that of its part `name`, without the parts in `drop`."""
    if any(key.startswith(f"{name}.") for key in state):
        for key in list(state):
            tensor = state.pop(key)
            if key.split(".")[0] not in drop:
                state[key.removeprefix(f"{name}.")] = tensor


def pad_to(tensor: torch.Tensor, shape: Sequence[int], filler: float = 0) -> torch.Tensor:
    """Adds leading dims, and then `filler` at the end of each dim."""
    tensor = tensor.reshape(*[1] * (len(shape) - tensor.ndim), *tensor.shape)
    amounts = [amount for old, new in zip(tensor.shape[::-1], shape[::-1], strict=True) for amount in (0, new - old)]
    return torch.nn.functional.pad(tensor, amounts, value=filler) if any(amounts) else tensor


def fold(tensor: torch.Tensor, *, dim: int, into: int, parts: int) -> torch.Tensor:
    """Lays the `parts` of `dim` along `into`, since a mesh mapper cannot split one dim over both axes."""
    return torch.cat(tensor.chunk(parts, dim), into)
