"""The hooks that every layer kind has. See docs/architecture.md."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from difflib import get_close_matches
from typing import ClassVar, Generic, TypeVar

from shardwright.errors import PlanError
from shardwright.manifest.layer import LayerSpec
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.target.hardware import Layout
from shardwright.target.placement import Shape, TensorSpec

Spec = TypeVar("Spec", bound=LayerSpec)

ALL_DIMS = (BATCH, HEIGHT, WIDTH, CHANNELS)
OUTER_DIMS = (BATCH, HEIGHT, WIDTH)


class Kind(ABC, Generic[Spec]):
    """Shapes are those of the device, of rank 4. A context already holds the layer's own dtype and settings."""

    purpose: ClassVar[str]  # the docstring of a class that serves layers of several sizes
    boundary_layout: ClassVar[Layout] = "tile"  # of a module's input and output, unless the manifest says otherwise

    @abstractmethod
    def lower(self, b: Builder, spec: Spec, x: Value) -> Value | tuple[Value, ...]:
        """Adds the steps. `x` may lie in any way, so route it. Leave the result as it comes: the consumer routes it."""

    def wanted_input(self, spec: Spec, shape: Shape, context: Context) -> TensorSpec:
        """How a module of this kind takes its input, unless the manifest says otherwise."""
        return context.split(context.whole(shape), ALL_DIMS)

    def wanted_layout(self, spec: Spec, context: Context) -> Layout | None:
        """What the layer before should yield, if it can choose. None: either is as good."""
        return "tile"

    def alignment(self, spec: Spec, dim: int, after: int) -> int:
        """The multiple that shares of the input's `dim` should be, for the output's to be multiples of `after`."""
        return after

    def cases(self, spec: Spec, shapes: Sequence[Shape]) -> list[tuple[Spec, Shape]]:
        """What to plan for a module with these input shapes. All cases share the weights."""
        return [(spec, shape) for shape in shapes]


def near_miss(name: str, known: Sequence[str]) -> str | None:
    """The suggestion for a name that a field gives and the layer does not have."""
    near = get_close_matches(name, known, n=1)
    return f"Did you mean `{near[0]}`?" if near else None


def require_images(spec: LayerSpec, context: Context) -> None:
    if context.tokens:
        raise PlanError(f"`{spec.kind}` takes [N, H, W, C], and its input has three dims.", "input")


def require_tokens(spec: LayerSpec, context: Context) -> None:
    if not context.tokens:
        raise PlanError(f"`{spec.kind}` takes [B, S, D], and its input has four dims.", "input")
