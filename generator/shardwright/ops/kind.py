"""The hooks that every primitive has. See docs/architecture.md."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Generic, NamedTuple, TypeVar

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.graph.nodes import Types
from shardwright.graph.types import DEVICE_RANK, TensorType
from shardwright.manifest.layer import LayerSpec, OwnDType
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression
from shardwright.target.hardware import TILE, Layout
from shardwright.target.placement import Shape, TensorSpec

Spec = TypeVar("Spec", bound=LayerSpec)

ALL_DIMS = (BATCH, HEIGHT, WIDTH, CHANNELS)
OUTER_DIMS = (BATCH, HEIGHT, WIDTH)


class Strategy(NamedTuple):
    """One way to run a layer. Lowering it gives its result's placement and its cost."""

    takes: TensorSpec | None = None  # what the caller converts the first input to. None: it passes it as it is
    split: Split | None = None
    is_for_sharing: bool = False  # the layer would convert as much itself, so this pays only if others need it too
    is_for_weights: bool = False  # it pays only if the module's first shape has stored its weights for it


class Kind(ABC, Generic[Spec]):
    """Shapes and placements are those of the device. A context already holds the layer's own dtype and settings."""

    purpose: ClassVar[str]  # the docstring of a class that serves layers of several sizes
    compared: ClassVar[tuple[str, ...]] = ()  # the fields that `from_torch` compares with a module's
    boundary_layout: ClassVar[Layout] = "tile"  # of a module's input and output, unless the manifest says otherwise
    max_rank: ClassVar[int] = DEVICE_RANK  # it gets a longer tensor with its leading dims as one batch
    applies_activation: ClassVar[bool] = False  # its field `activation` can take in one that follows it
    chooses_layout: ClassVar[bool] = False  # it reads `context.next_layout`
    result_depends_on_roles: ClassVar[bool] = False  # so the search may not give it others than the module's
    input_dtype: ClassVar[OwnDType | None] = None  # that `x` must have. A module of this kind takes it so

    def taken(self, spec: Spec, name: str, given: TensorType) -> TensorType:
        """The type as which it takes its input `name`. Most convert any numbers to their own dtype."""
        wanted = self.input_dtype if name == "x" else None
        if wanted and given.dtype != wanted:
            advice = f"Declare the module's input so, as in `dtypes: {{x: {wanted}}}`."
            raise PlanError(f"`{spec.kind}` takes {wanted}, and its input is not. {advice}", "input")
        if given.dtype == "ids" and wanted != "ids":
            raise PlanError(f"`{spec.kind}` takes no ids as `{name}`. Look them up in an `embedding` first.", "input")
        return given if wanted else given.plain

    def infer(self, spec: Spec, inputs: Types, context: Context) -> TensorType | Types:
        """The type of each result. `context` is only for a kind whose result depends on the roles."""
        return inputs["x"]

    def further_inputs(self, spec: Spec, given: Types) -> Types:
        """The types of its inputs after `x`. `given` has `x`, and those that its caller passes."""
        return {}

    def strategies(self, spec: Spec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        """The first is the one that the layer takes when nothing else is known. By default it accepts any placement."""
        tiles = replace(given, layout="tile", dtype=context.dtype, l1=None).soiled()
        yield Strategy()
        if self.wanted_layout(spec, context) == "tile":
            yield Strategy(tiles, is_for_sharing=True)
        for dims in (context.all_dims, context.all_dims[:-1]):
            yield Strategy(
                context.split(given, dims, {CHANNELS: TILE}, self.wanted_layout(spec, context) or given.layout)
            )

    @abstractmethod
    def lower(self, b: Builder, spec: Spec, x: Value) -> Value | tuple[Value, ...]:
        """Adds the steps. `x` may have any placement, so route it. Never convert the result for the next layer."""

    def settings(self, spec: Spec, inputs: Types) -> Mapping[str, Expression]:
        """What its weights' shapes do not show, for `from_torch` to compare."""
        return {name: value for name in ("kind", *self.compared) if (value := getattr(spec, name)) is not None}

    def wanted_input(self, spec: Spec, shape: Shape, context: Context) -> TensorSpec:
        """How a module that begins with this layer takes its input, unless the manifest says otherwise."""
        return context.split(context.whole(shape), context.all_dims)

    def wanted_layout(self, spec: Spec, context: Context) -> Layout | None:
        """What the layer before should yield, if it can choose. None: either is as good."""
        return "tile"

    def alignment(self, spec: Spec, dim: int, after: int) -> int:
        """The multiple that shards of the input's `dim` should be, for the output's to be multiples of `after`."""
        return after

    def modes(self, spec: Spec, shapes: Sequence[Shape]) -> list[list[Spec]]:
        """What a module plans for each of its input shapes. All share the weights."""
        return [[spec] for _ in shapes]


def require_images(spec: LayerSpec, x: TensorType) -> TensorType:
    if len(x.shape) < 4:
        raise PlanError(f"`{spec.kind}` takes [N, H, W, C], and its input has {_count(x)}.", "input")
    return x


def require_tokens(spec: LayerSpec, x: TensorType) -> TensorType:
    if len(x.shape) != 3:
        raise PlanError(f"`{spec.kind}` takes [B, S, D], and its input has {_count(x)}.", "input")
    return x


def _count(x: TensorType) -> str:
    return ("one dim", "two dims", "three dims", "four dims")[len(x.shape) - 1]
