"""Tracing needs shapes only. It sees every model as float32, on the CPU and in eval mode, wherever its weights are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from shardwright.importers.weightless import without_weights

MAX_LITERAL_VALUES = 4096  # that a manifest's constant may list
_KERNEL = "filter"  # of resamplers. A conv has to load it, and `from_torch` reads buffers that no checkpoint has


@contextmanager
def stand_ins(model: nn.Module) -> Iterator[None]:
    tables: list[Any] = [table for module in model.modules() for table in (module._parameters, module._buffers)]
    saved, modes = [dict(table) for table in tables], {module: module.training for module in model.modules()}
    try:
        for table in tables:
            table.update({name: _stand_in(tensor) for name, tensor in table.items() if tensor is not None})
        model.eval()
        yield
    finally:
        for table, tensors in zip(tables, saved, strict=True):
            table.update(tensors)
        for module, is_training in modes.items():
            module.training = is_training


def known_values(model: nn.Module) -> dict[str, torch.Tensor]:
    """The buffers that are folded into the manifest: indices, masks, and small tables that no checkpoint has."""
    saved = model.state_dict().keys()
    wanted = {
        name: tensor
        for name, tensor in model.named_buffers(remove_duplicate=False)
        if (not tensor.is_floating_point() and tensor.ndim)
        or (name not in saved and tensor.numel() <= MAX_LITERAL_VALUES and not name.endswith(_KERNEL))
    }
    for path, module in model.named_modules():
        if any(tensor.is_meta for tensor in wanted.values()) and (twin := _built_anew(module)):
            for name, tensor in twin.named_buffers(prefix=path, remove_duplicate=False):
                if (its := wanted.get(name)) is not None and its.is_meta and its.shape == tensor.shape:
                    wanted[name] = tensor
    return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in wanted.items()}


def _built_anew(module: Any) -> nn.Module | None:
    """On the meta device a buffer has no values, but a library's model computes them from its config."""
    if not type(module).__module__.startswith(("transformers.", "diffusers.")) or not hasattr(
        module, "save_pretrained"
    ):
        return None
    with without_weights():
        twin = module.from_config(module.config) if hasattr(module, "from_config") else type(module)(module.config)
    return twin if isinstance(twin, nn.Module) else None


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    empty = torch.zeros((), dtype=dtype, device="cpu").expand(tensor.shape)
    return nn.Parameter(empty, requires_grad=False) if isinstance(tensor, nn.Parameter) else empty
