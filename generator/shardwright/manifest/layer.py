"""The fields that every layer kind takes."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from shardwright.manifest.fields import MAX_RANK, Count, Flag, Identifier, KeyPrefix, Record, Shape, Size
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.mesh import CollectivePins, Parallel, Sync, role_conflicts
from shardwright.manifest.torch_call import TorchCall
from shardwright.target.hardware import Fidelity, FloatDType, Layout, WeightDType

MAX_SHAPES = 256

Activation = Literal["silu", "relu", "gelu", "gelu_tanh", "sigmoid", "tanh", "leaky_relu", "quick_gelu"]
Precision = Literal["accurate", "balanced", "fast"]
Spread = Literal["sharded", "replicated"]
OwnDType = Literal["ids", "mask", "float32"]  # that a tensor keeps, whatever its graph's `dtype` is


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple | dict) or (isinstance(value, str) and "x" in value.lower())


def _as_shapes(value: Any) -> Any:
    is_one_shape = isinstance(value, list | tuple) and not all(map(_is_shape, value or [0]))
    return (value,) if is_one_shape else value


def _as_named_shapes(value: Any) -> Any:
    is_one_shape = isinstance(value, dict) or (isinstance(value, str) and _is_shape(value))
    return (value,) if is_one_shape else _as_shapes(value)


Shapes = Annotated[tuple[Shape, ...], Field(max_length=MAX_SHAPES), BeforeValidator(_as_shapes)]
NamedShape = Shape | Annotated[dict[Identifier, Size], Field(min_length=1, max_length=MAX_RANK)]
NamedShapes = Annotated[
    tuple[NamedShape, ...], Field(min_length=1, max_length=MAX_SHAPES), BeforeValidator(_as_named_shapes)
]


class Signature(NamedTuple):
    """The names of a layer's tensors."""

    inputs: tuple[str, ...] = ("x",)
    implied: tuple[str, ...] = ()  # inputs that a caller may leave out, and then takes from its own caller
    results: tuple[str, ...] = ("x",)


class Compute(Record):
    """What is left out comes from the enclosing layer, or else from the kind's defaults."""

    fidelity: Fidelity | None = None
    fp32_accumulation: Flag | None = None
    packer_accumulation: Flag | None = None
    approximate: Flag | None = None


class LayerSpec(Record):
    kind: str
    input: Shapes | None = Field(
        None, description="The whole, unsplit shape, or a list of shapes that share the weights."
    )
    copies: Count = Field(1, description="Of a module: how many the pipeline loads, each with its own weights.")
    stage: Identifier | None = Field(None, description="Of a module: different stages may take turns in DRAM.")
    torch: TorchCall | None = Field(None, description="Of a module: how the torch model is called.")
    dtype: FloatDType | None = Field(None, description="Of activations. Default: the enclosing layer's, or bfloat16.")
    weight_dtype: WeightDType | None = Field(None, description="Default: the enclosing layer's, or bfloat16.")
    precision: Precision | None = Field(None, description="Default: the enclosing layer's, or the manifest's.")
    compute: Compute = Compute()
    keys: dict[KeyPrefix, KeyPrefix | KeyForm] = Field(
        {}, description="The checkpoint's name for each of ours, and how it is stored there."
    )
    input_placement: Spread | None = None
    output_placement: Spread | None = None
    input_layout: Layout | None = None
    output_layout: Layout | None = None
    sync: Sync | None = None
    collectives: CollectivePins = CollectivePins()
    parallel: Parallel | None = Field(None, description="The roles of the axes here. Default: the enclosing layer's.")
    fuse: Flag | None = Field(None, description="false keeps its ops apart. Default: the enclosing layer's, or true.")
    pins: dict[str, dict[str, Any]] = Field({}, description="Fields for the inner layers whose names match a pattern.")
    per_mesh: dict[Identifier, dict[str, Any]] = Field({}, description="Fields that differ on the named meshes.")

    @property
    def signature(self) -> Signature:
        return Signature()

    @property
    def layer_count(self) -> int:
        """With every `repeat` unrolled."""
        return 1

    @model_validator(mode="after")
    def _check_roles(self) -> "LayerSpec":
        if isinstance(self.parallel, dict) and (conflict := next(role_conflicts(self.parallel), None)):
            raise ValueError(conflict[1])
        return self
