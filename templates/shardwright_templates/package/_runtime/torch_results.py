"""Puts a layer's results into the structure in which the torch model returns them."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import torch

from .errors import Unplanned


class Output(OrderedDict[str, Any]):
    """Is read as the output classes of diffusers and transformers are: by attribute, by key or by position."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this result has {', '.join(self)}, and no `{name}`.")
        return self[name]

    def __getitem__(self, key: str | int | slice) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


class SomeItems:
    """A tuple of which only some items were computed, as `hidden_states[-2]` of a text encoder."""

    def __init__(self, items: Mapping[int, Any]) -> None:
        self.computed = items

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int) or index not in self.computed:
            self._refuse(f"[{index}]")
        return self.computed[index]

    def __iter__(self) -> Iterator[Any]:
        self._refuse("all of it")

    def _refuse(self, wanted: str) -> NoReturn:
        computed = ", ".join(f"[{index}]" for index in self.computed)
        raise Unplanned(
            f"only {computed} of this tuple was planned, and not {wanted}. In the manifest, return that tensor from "
            "`forward` and name it in `torch.returns`. Then generate again."
        )


class Gaussian:
    """An autoencoder's `latent_dist`, from the means and the logarithms of the variances, joined along dim 1."""

    def __init__(self, parameters: torch.Tensor) -> None:
        self.parameters = parameters
        self.mean, logvar = parameters.chunk(2, dim=1)
        self.logvar = logvar.clamp(-30, 20)  # diffusers' bounds
        self.var, self.std = self.logvar.exp(), (self.logvar / 2).exp()

    def sample(self, generator: torch.Generator | list[torch.Generator] | None = None) -> torch.Tensor:
        """A list has a generator for each image."""
        generators = generator if isinstance(generator, list) else [generator]
        shape = (len(self.mean) // len(generators), *self.mean.shape[1:])
        noise = [torch.randn(shape, generator=its, dtype=self.mean.dtype) for its in generators]
        return self.mean + self.std * torch.cat(noise)

    def mode(self) -> torch.Tensor:
        return self.mean


def assembled(returns: Any, results: Mapping[str, Any], gaussian: Callable[[torch.Tensor], Any] = Gaussian) -> Any:
    """`returns` is as in the manifest."""
    if isinstance(returns, tuple):
        return tuple(assembled(item, results, gaussian) for item in returns)
    if not isinstance(returns, Mapping):
        return None if returns is None else results[returns]
    items = {key: assembled(item, results, gaussian) for key, item in returns.items() if item is not None}
    if all(isinstance(key, int) for key in items):
        return SomeItems(items)
    if isinstance(items.get("latent_dist"), torch.Tensor):
        items["latent_dist"] = gaussian(items["latent_dist"])
    return Output(items)
