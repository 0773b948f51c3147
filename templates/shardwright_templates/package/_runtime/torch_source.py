"""What pipelines read from a torch model: its config and the sizes of its layers. No weight is kept."""

import dataclasses
import inspect
import json
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import nn

from .._checkpoint import Table, join
from .errors import LoadingError, Unplanned

_LARGEST_BUFFER = 4096  # values. Pipelines read small ones, such as the statistics of an autoencoder's latents
_GIVE_THE_SOURCE = "Pass the torch model, which may be on the `meta` device, as `as_torch(like=...)`."


class ModelConfig(dict[str, Any]):
    """A config.json, whose fields are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the model's config has no `{name}`. {_GIVE_THE_SOURCE}")
        return self[name]


class Outline:
    """A torch module's settings and children. Its weights have their shapes, and no values."""

    def __init__(self, path: str, dtype: torch.dtype) -> None:
        self._path, self._dtype = path, dtype

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise AttributeError(f"`{join(self._path, name)}` of the torch model is not known here.")

    def __getitem__(self, key: int | str) -> Any:
        return list(self)[key] if isinstance(key, int) else getattr(self, key)

    def __iter__(self) -> Iterator[Any]:
        return (vars(self)[name] for name in sorted(filter(str.isdigit, vars(self)), key=int))

    def __len__(self) -> int:
        return sum(map(str.isdigit, vars(self)))

    def __bool__(self) -> bool:
        return True

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unplanned(f"`{self._path}` is inside a generated model, and cannot be called alone. Call the whole.")

    def parameters(self) -> Iterator[torch.Tensor]:
        """Pipelines ask for one to learn the dtype and the device of their inputs."""
        yield torch.empty(0, dtype=self._dtype)


@dataclass(frozen=True)
class Source:
    outline: Outline
    dtype: torch.dtype = torch.float32
    model_class: type | None = None
    config: Any = None
    missing: str = _GIVE_THE_SOURCE  # the way out where an attribute is not known

    def output_class(self, method: str, fields: Mapping[str, Any]) -> type | None:
        """The one with these fields that the model's method says it returns."""
        function = inspect.unwrap(getattr(self.model_class, method, object))
        names = re.findall(r"\w+", str(getattr(function, "__annotations__", {}).get("return")))
        for found in (getattr(function, "__globals__", {}).get(name) for name in names):
            if isinstance(found, type) and issubclass(found, dict) and dataclasses.is_dataclass(found):
                parameters = inspect.signature(found).parameters
                needed = {name for name, its in parameters.items() if its.default is its.empty}
                if needed <= fields.keys() <= parameters.keys():
                    return found
        return None

    @property
    def gaussian_class(self) -> type | None:
        home = sys.modules.get(getattr(self.model_class, "__module__", ""))
        return getattr(home, "DiagonalGaussianDistribution", None)


def source_of(like: Any, table: Table) -> Source:
    """`like` is a torch module, a config, or the path of a config.json or of its folder."""
    if isinstance(like, Source):
        return like
    if isinstance(like, nn.Module):
        floats = (tensor.dtype for tensor in like.parameters() if tensor.is_floating_point())
        dtype = next(floats, torch.float32)
        missing = "Only its config, its settings and the sizes of its layers are kept."
        return Source(_outline(like, "", dtype), dtype, type(like), getattr(like, "config", None), missing)
    if isinstance(like, str | Path):
        like = _read_config(Path(like))
    if not isinstance(like, Mapping | None) and not hasattr(like, "to_dict"):
        raise TypeError(f"`like` takes a torch module, a config or its path, and not {type(like).__name__}.")
    return Source(_outline_of_table(table), config=ModelConfig(like) if isinstance(like, Mapping) else like)


def config_beside(checkpoint: Path) -> Path | None:
    path = (checkpoint if checkpoint.is_dir() else checkpoint.parent) / "config.json"
    return path.absolute() if path.is_file() else None


def _read_config(path: Path) -> Any:
    file = path / "config.json" if path.is_dir() else path
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise LoadingError(f"cannot read the model's config {file}: {error}. {_GIVE_THE_SOURCE}") from None


def _outline(module: nn.Module, path: str, dtype: torch.dtype) -> Outline:
    outline = Outline(path, dtype)
    kept = vars(outline)
    kept |= {name: value for name, value in vars(module).items() if not name.startswith("_") and _is_plain(value)}
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and name in module._buffers and tensor.numel() <= _LARGEST_BUFFER:
            kept[name] = tensor.detach().clone()
        else:
            kept[name] = None if tensor is None else torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    for name, child in module._modules.items():
        kept[name] = None if child is None else _outline(child, join(path, name), dtype)
    return outline


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _outline_of_table(table: Table) -> Outline:
    """Without the model, the checkpoint's names and shapes still give the sizes of its layers."""
    root = Outline("", torch.float32)
    for entry in table.entries.values():
        (*parts, leaf), outline = entry.listed.name.split("."), root
        for part in parts:
            outline = vars(outline).setdefault(part, Outline(join(outline._path, part), torch.float32))
        vars(outline)[leaf] = torch.empty(entry.listed.shape, device="meta")
        if leaf == "weight" and len(entry.listed.whole) == 2:
            vars(outline).update(zip(("out_features", "in_features"), entry.listed.whole, strict=True))
    return root
