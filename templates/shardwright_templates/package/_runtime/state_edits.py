"""Edits of a state dict in place, for a subclass's `_prepare_torch_state`."""

from collections.abc import Mapping, Sequence

import torch

State = dict[str, torch.Tensor]


def rename(state: State, names: Mapping[str, str]) -> None:
    """Replaces the longest leading part of each key that is among `names`."""
    moved = {new: state.pop(key) for key in list(state) if (new := _renamed(key, names)) != key}
    state.update(moved)


def move_numbered(state: State, name: str) -> None:
    """Puts `0.weight` and its like under the list `name`."""
    for key in [key for key in state if key.split(".")[0].isdigit()]:
        state[f"{name}.{key}"] = state.pop(key)


def unwrap(state: State, name: str, *, drop: Sequence[str]) -> None:
    """Lets the state dict of a whole model stand for that of its part `name`, without the parts in `drop`."""
    if any(key.startswith(f"{name}.") for key in state):
        kept = {key.removeprefix(f"{name}."): its for key, its in state.items() if key.split(".")[0] not in drop}
        state.clear()
        state.update(kept)


def _renamed(key: str, names: Mapping[str, str]) -> str:
    parts = key.split(".")
    for length in range(len(parts), 0, -1):
        if (prefix := ".".join(parts[:length])) in names:
            return ".".join([names[prefix], *parts[length:]])
    return key
