"""The fields that every layer kind takes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shardwright.manifest.fields import Count, Flag, Identifier, KeyPrefix, Record, Shape
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.mesh import CollectivePins, Sync
from shardwright.target.hardware import DType, Fidelity, Layout

MAX_SHAPES = 256

Activation = Literal["silu", "relu", "gelu", "gelu_tanh", "sigmoid", "tanh"]
Spread = Literal["sharded", "replicated"]


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, str) and "x" in value.lower())


def _as_shapes(value: Any) -> Any:
    is_one_shape = isinstance(value, list | tuple) and not all(map(_is_shape, value or [0]))
    return (value,) if is_one_shape else value


Shapes = Annotated[tuple[Shape, ...], Field(max_length=MAX_SHAPES), BeforeValidator(_as_shapes)]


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
    dtype: DType | None = Field(None, description="Of activations. Default: the enclosing layer's, or bfloat16.")
    weight_dtype: DType | None = Field(None, description="Default: the enclosing layer's, or bfloat16.")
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
    per_mesh: dict[Identifier, dict[str, Any]] = Field({}, description="Fields that differ on the named meshes.")
