"""Every layer kind that a manifest can name. `graph` and `sequential` are here because they nest them all."""

from functools import cached_property
from typing import Annotated, Literal, get_args

from pydantic import Field, model_validator

from shardwright.manifest.fields import Amount, Count, DottedName, Flag, Identifier, InputName, LayerName
from shardwright.manifest.kinds.conv import Conv1dSpec, Conv2dSpec, ConvTranspose1dSpec, ConvTranspose2dSpec
from shardwright.manifest.kinds.embeddings import (
    EmbeddingSpec,
    PositionTableSpec,
    RelativeBiasSpec,
    RotaryTablesSpec,
    TimestepsSpec,
)
from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.manifest.kinds.movement import ActivationSpec, HaloSpec, ReshardSpec, UpsampleSpec
from shardwright.manifest.kinds.norms import GroupNormSpec, LayerNormSpec, RmsNormSpec
from shardwright.manifest.kinds.per_channel import BatchNormSpec, SnakeSpec
from shardwright.manifest.kinds.pooling import AdaptiveAvgPoolSpec, AdaptiveMaxPoolSpec, AvgPoolSpec, MaxPoolSpec
from shardwright.manifest.kinds.transformer import AttentionSpec, LinearSpec, MlpSpec
from shardwright.manifest.kinds.vae import VaeDecoderSpec
from shardwright.manifest.kinds.video import Conv3dSpec, UpsampleTimeSpec
from shardwright.manifest.layer import LayerSpec, NamedShape, NamedShapes, OwnDType, Signature
from shardwright.manifest.tensors import ConstantSpec, ParameterOrShape
from shardwright.manifest.wiring import Wiring, wire


class SequentialSpec(LayerSpec):
    kind: Literal["sequential"]
    # Quoted whole, since Python 3.10 does not resolve a quoted name inside `dict[...]`.
    layers: "dict[LayerName, AnyLayer]" = Field(min_length=1)
    residual: Flag | tuple[tuple[LayerName, LayerName], ...] = Field(
        False, description="Add the input to the result: of all layers, or of each [first, last] run of them."
    )
    repeat: Count = Field(1, description="Copies in a row, each with its own weights.")

    @property
    def signature(self) -> Signature:
        signatures = [layer.signature for layer in self.layers.values()]
        return Signature(
            implied=tuple(dict.fromkeys(name for its in signatures for name in (*its.inputs[1:], *its.implied)))
        )

    @property
    def layer_count(self) -> int:
        return self.repeat * sum(layer.layer_count for layer in self.layers.values())

    @model_validator(mode="after")
    def _check_layers(self) -> "SequentialSpec":
        _refuse_module_fields(self.layers)
        return self


class GraphSpec(LayerSpec):
    kind: Literal["graph"]
    inputs: Annotated[tuple[InputName, ...] | dict[InputName, NamedShapes], Field(min_length=1, max_length=64)] = Field(
        ("x",), description="The arguments of `forward`. A module gives the shape, or the list of shapes, of each."
    )
    dtypes: dict[InputName, OwnDType] = Field({}, description="Of a module's inputs that are not in its `dtype`.")
    state: dict[InputName, NamedShape] = Field({}, description="Tensors that keep their values between calls.")
    parameters: dict[DottedName, ParameterOrShape] = Field({}, description="Tensors of the checkpoint, for `forward`.")
    constants: dict[DottedName, ConstantSpec] = Field({}, description="Tensors whose values are listed here.")
    layers: "dict[DottedName, AnyLayer]" = Field({}, description="Their names are the checkpoint's prefixes.")
    forward: str = Field(description="Assignments and a `return`, such as `return x + mlp(norm(x))`.")
    repeat: Count | None = Field(None, description="Copies in a row. Results feed the next inputs of their names.")
    first: Amount = Field(0, description="With `repeat`: the checkpoint's number for the first copy.")
    chunk_frames: Count | Literal["auto"] | None = Field(
        None, description="Of a causal module: it takes its video in chunks of so many frames."
    )
    name: Identifier | None = Field(None, description="For its class, inside a module. Default: its block's.")

    @cached_property
    def wiring(self) -> Wiring:
        """Raises for a faulty `forward`, which the loader reports."""
        signatures = tuple((name, layer.signature) for name, layer in self.layers.items())
        held = {**dict.fromkeys(self.parameters, "parameter"), **dict.fromkeys(self.constants, "constant")}
        return wire(self.forward, tuple(self.inputs), tuple(self.state), signatures, tuple(held.items()))

    @property
    def signature(self) -> Signature:
        return Signature(tuple(self.inputs), self.wiring.implied, tuple(self.wiring.results))

    @property
    def layer_count(self) -> int:
        calls = (self.layers[its.name].layer_count if its.is_layer else 1 for its in self.wiring.operations)
        return (self.repeat or 1) * max(sum(calls), 1)

    @model_validator(mode="after")
    def _check_names(self) -> "GraphSpec":
        _refuse_module_fields(self.layers)
        if self.first and (not self.repeat or any(ours.split(".")[0].isdigit() for ours in self.keys)):
            raise ValueError("`first` numbers the copies of a `repeat`. It needs that, and no `keys` that name a copy.")
        for name in self.dtypes:
            if name not in self.inputs:
                raise ValueError(f"`dtypes` names `{name}`, and the inputs are {', '.join(self.inputs)}.")
        taken = {name.replace(".", "_") for name in (*self.inputs, *self.state, *self.layers)}
        for name in (*self.parameters, *self.constants):
            if name.replace(".", "_") in taken or not name[0].isalpha():
                raise ValueError(f"`{name}` must begin with a letter, and be no other tensor's or layer's name.")
            taken.add(name.replace(".", "_"))
        names = [*self.inputs, *self.state]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"`{name}` is named twice among the inputs and the state. Rename one.")
        return self


def _refuse_module_fields(layers: "dict[str, AnyLayer]") -> None:
    for name, layer in layers.items():
        if layer.copies > 1:
            raise ValueError(f"`{name}` has `copies`, which only a module can. Move it there, or use `repeat`.")
    for name, layer in layers.items():
        if getattr(layer, "chunk_frames", None):
            raise ValueError(f"`{name}` has `chunk_frames`, which only a module can. Move it there.")
    for name, layer in layers.items():
        if isinstance(layer, LanguageModelSpec):
            raise ValueError(f"`{name}` is a `language_model`, which only a module can be. Move it there.")


AnyLayer = Annotated[
    ActivationSpec
    | AdaptiveAvgPoolSpec
    | AdaptiveMaxPoolSpec
    | AttentionSpec
    | AvgPoolSpec
    | BatchNormSpec
    | Conv1dSpec
    | Conv2dSpec
    | Conv3dSpec
    | ConvTranspose1dSpec
    | ConvTranspose2dSpec
    | EmbeddingSpec
    | GraphSpec
    | GroupNormSpec
    | HaloSpec
    | LanguageModelSpec
    | LayerNormSpec
    | LinearSpec
    | MaxPoolSpec
    | MlpSpec
    | PositionTableSpec
    | RelativeBiasSpec
    | ReshardSpec
    | RmsNormSpec
    | RotaryTablesSpec
    | SequentialSpec
    | TimestepsSpec
    | SnakeSpec
    | UpsampleSpec
    | UpsampleTimeSpec
    | VaeDecoderSpec,
    Field(discriminator="kind"),
]
KINDS = tuple(get_args(spec.__annotations__["kind"])[0] for spec in get_args(get_args(AnyLayer)[0]))
