"""Where a reference gets its weights and its further inputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F

from shardwright.manifest.keys import KeyForm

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
    form: Callable[[str], KeyForm] = lambda key: KeyForm()
    passed: Mapping[str, torch.Tensor] = field(default_factory=dict)  # by an enclosing graph, in place of `inputs`
    kept: dict[str, torch.Tensor] = field(default_factory=dict)  # the state of graphs, from the last call
    path: str = ""  # tells apart the calls of layers, for their state
    has_four_bits: bool = False  # then matrices are drawn with values that bfloat4_b holds exactly

    def child(self, name: str) -> "Scope":
        start = f"{name}." if name else ""
        return replace(
            self,
            checkpoint_name=lambda key: self.checkpoint_name(start + key),
            form=lambda key: self.form(start + key),
            path=self.path + start,
        )

    def renamed(self, keys: Mapping[str, str | KeyForm]) -> "Scope":
        """`keys` is a manifest's: the most specific entry that covers a tensor names it."""
        forms = {ours: KeyForm(name=theirs) if isinstance(theirs, str) else theirs for ours, theirs in keys.items()}

        def entry(key: str) -> str:
            return max((ours for ours in keys if f"{key}.".startswith(f"{ours}.")), key=len, default="")

        def checkpoint_name(key: str) -> str:
            if ours := entry(key):
                key = (forms[ours].name or ours) + key.removeprefix(ours)
            return self.checkpoint_name(key)

        return replace(self, checkpoint_name=checkpoint_name, form=lambda key: forms.get(entry(key), KeyForm()))

    def has(self, key: str) -> bool:
        return self.checkpoint_name(key) in self.state

    def weight(self, key: str, shape: Sequence[int], gain: float = 1) -> torch.Tensor:
        """Scaled so that the output is `gain` times as large as the input."""
        return self._tensor(key, shape, gain / math.sqrt(math.prod(shape[1:])), 0)

    def tensor(self, key: str, shape: Sequence[int]) -> torch.Tensor:
        """One that stands among the activations, and is as large as they are."""
        return self._tensor(key, shape, 1, 0)

    def bias(self, key: str, size: int) -> torch.Tensor:
        return self._tensor(key, (size,), SPREAD, 0)

    def gamma(self, key: str, size: int, centre: float = 1) -> torch.Tensor:
        return self._tensor(key, (size,), SPREAD, centre)

    def positive(self, key: str, shape: Sequence[int]) -> torch.Tensor:
        """Such as a variance. Zero is seven deviations away."""
        return self._tensor(key, shape, 0.2, 1.4)

    def linear(self, name: str, x: torch.Tensor, features: int, bias: bool = True, gain: float = 1) -> torch.Tensor:
        scope = self.child(name)
        weight = scope.weight("weight", (features, x.shape[-1]), gain)
        return F.linear(x, weight, scope.bias("bias", features) if bias else None)

    def input(self, name: str, shape: Sequence[int], make: Callable[[], torch.Tensor] | None = None) -> torch.Tensor:
        """The argument of `forward` that is called `name`."""
        if name in self.passed:
            return self.passed[name].reshape(shape)
        if name not in self.inputs:
            self.inputs[name] = make() if make else random_tensor(shape, self.generator)
        return self.inputs[name]

    def _tensor(self, key: str, shape: Sequence[int], std: float, mean: float) -> torch.Tensor:
        name, form = self.checkpoint_name(key), self.form(key)
        dim, span = (1, form.columns) if form.columns and len(shape) > 1 else (0, form.rows)
        start, stop = span or (0, shape[dim])

        def sizes(length: int) -> list[int]:
            return [length if index == dim else size for index, size in enumerate(shape)]

        whole, is_turned = torch.empty(sizes(0)), form.transposed and len(shape) > 1
        if name in self.state:
            stored, wanted = self.state[name].float(), sizes(-1 if span else stop)
            whole = (
                stored.reshape(wanted[1], wanted[0], *wanted[2:]).swapaxes(0, 1)
                if is_turned
                else stored.reshape(wanted)
            )
        if whole.shape[dim] < stop:  # it is not there, or was made up for an earlier slice
            more = random_tensor(sizes(stop - whole.shape[dim]), self.generator, std, mean)
            if self.has_four_bits and len(shape) > 1:
                step = 2 ** round(math.log2(std / 2.5))
                more = (more / step).round().clamp(-7, 7) * step
            whole = torch.cat([whole, more], dim) if whole.numel() else more
            stored = whole.swapaxes(0, 1) if is_turned else whole
            self.state[name] = stored.squeeze() if form.squeezed else stored
        return whole.narrow(dim, start, stop - start)
