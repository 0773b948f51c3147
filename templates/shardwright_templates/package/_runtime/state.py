"""Edits of a torch state dict, on its way to becoming parameters."""

from collections.abc import Mapping, Sequence

import torch

State = dict[str, torch.Tensor]


def rename(state: State, names: Mapping[str, str]) -> None:
    """Replaces the longest leading part of each key that is among `names`."""
    moved = {}
    for key in list(state):
        parts = key.split(".")
        for length in range(len(parts), 0, -1):
            if (prefix := ".".join(parts[:length])) in names:
                moved[".".join([names[prefix], *parts[length:]])] = state.pop(key)
                break
    state.update(moved)


def move_numbered(state: State, name: str) -> None:
    """Puts `0.weight` and its like under the list `name`."""
    for key in [key for key in state if key.split(".")[0].isdigit()]:
        state[f"{name}.{key}"] = state.pop(key)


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
