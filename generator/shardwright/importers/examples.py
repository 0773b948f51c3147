"""A call of a torch model, which is what gets traced. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import nn


class Example(NamedTuple):
    module: "nn.Module"
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    method: str = "forward"
    component: str | None = None  # its name in a diffusers pipeline

    def call(self) -> Any:
        return (self.module if self.method == "forward" else getattr(self.module, self.method))(
            *self.args, **self.kwargs
        )


@dataclass(frozen=True)
class Sizes:
    """What the command line says of a config's inputs. What is left out comes from the config."""

    resolutions: Sequence[tuple[int, int]] = ()  # in pixels, also for a model that works on latents
    lengths: Sequence[int] = ()
    batch: int = 1
    has_batch: bool = False  # whether it was given, since a whole language model has another default
