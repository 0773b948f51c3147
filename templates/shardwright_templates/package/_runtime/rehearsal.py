"""Tries a state dict on a layer without converting anything, so that a bad one is refused before it does harm."""

from collections.abc import Mapping
from typing import Any

import torch

from . import members
from .errors import LoadingError
from .module import IncompatibleKeys
from .state import Rehearsal, split_among


def rehearse(module: Any, state_dict: Mapping[str, torch.Tensor], path: str = "") -> IncompatibleKeys:
    """What is missing or left over, by the checkpoint's names and not by those of the parameters made from them."""
    state = Rehearsal(state_dict)
    try:
        module._prepare_torch_state(state)
    except LoadingError as error:
        raise LoadingError(f"in `{path[:-1]}`, {error}" if path else str(error)) from None
    missing, children = state.missing, members.children(module)
    unexpected: list[str] = []
    for name, its_state in split_among(state, children).items():
        found = rehearse(children[name], its_state, f"{path}{name}.")
        missing += (f"{name}.{key}" for key in found.missing_keys)
        unexpected += (f"{name}.{key}" for key in found.unexpected_keys)
    return IncompatibleKeys(*(list(map(state.checkpoint_name, keys)) for keys in (missing, [*unexpected, *state])))
