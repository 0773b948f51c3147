"""Where a reference gets its weights and its further inputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F

Results = dict[str, torch.Tensor]
Reference = Callable[[Any, torch.Tensor, "Scope"], torch.Tensor | Results]  # of a kind's spec and its input

SPREAD = 0.5  # of biases and gammas: beside activations of about 1, a lost or doubled one cannot hide


def random_tensor(shape: Sequence[int], generator: torch.Generator, std: float = 1, mean: float = 0) -> torch.Tensor:
    """Its values are exact in bfloat16, so that uploading them adds no error."""
    return torch.empty(tuple(shape)).normal_(mean, std, generator=generator).bfloat16().float()


@dataclass(frozen=True)
class Scope:
    """One layer's view of a call. What `state` and `inputs` lack is made up at random, and added to them."""

    state: dict[str, torch.Tensor]  # under the checkpoint's names
    generator: torch.Generator
    inputs: dict[str, torch.Tensor] = field(default_factory=dict)
    chips: Mapping[str, int] = field(default_factory=dict)  # that each role splits over
    checkpoint_name: Callable[[str], str] = str

    def child(self, name: str) -> "Scope":
        return replace(self, checkpoint_name=lambda key: self.checkpoint_name(f"{name}.{key}" if name else key))

    def renamed(self, keys: Mapping[str, str]) -> "Scope":
        """`keys` is a manifest's: the most specific entry that covers a tensor names it."""

        def checkpoint_name(key: str) -> str:
            covering = [ours for ours in keys if f"{key}.".startswith(f"{ours}.")]
            if ours := max(covering, key=len, default=None):
                key = (keys[ours] + key.removeprefix(ours)).lstrip(".")
            return self.checkpoint_name(key)

        return replace(self, checkpoint_name=checkpoint_name)

    def weight(self, key: str, shape: Sequence[int], gain: float = 1) -> torch.Tensor:
        """Scaled so that the output is `gain` times as large as the input."""
        return self._tensor(key, shape, gain / math.sqrt(math.prod(shape[1:])), 0)

    def bias(self, key: str, size: int) -> torch.Tensor:
        return self._tensor(key, (size,), SPREAD, 0)

    def gamma(self, key: str, size: int, centre: float = 1) -> torch.Tensor:
        return self._tensor(key, (size,), SPREAD, centre)

    def linear(self, name: str, x: torch.Tensor, features: int, bias: bool = True, gain: float = 1) -> torch.Tensor:
        scope = self.child(name)
        weight = scope.weight("weight", (features, x.shape[-1]), gain)
        return F.linear(x, weight, scope.bias("bias", features) if bias else None)

    def input(self, name: str, shape: Sequence[int], make: Callable[[], torch.Tensor] | None = None) -> torch.Tensor:
        """The argument of `forward` that is called `name`."""
        if name not in self.inputs:
            self.inputs[name] = make() if make else random_tensor(shape, self.generator)
        return self.inputs[name]

    def _tensor(self, key: str, shape: Sequence[int], std: float, mean: float) -> torch.Tensor:
        name = self.checkpoint_name(key)
        if name not in self.state:
            self.state[name] = random_tensor(shape, self.generator, std, mean)
        return self.state[name].float().reshape(tuple(shape))
