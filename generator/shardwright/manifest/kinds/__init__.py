"""Every layer kind that a manifest can name. `sequential` is here because it nests them all."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from shardwright.manifest.fields import Count, Flag, LayerName
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.manifest.kinds.movement import ActivationSpec, HaloSpec, ReshardSpec, UpsampleSpec
from shardwright.manifest.kinds.norms import GroupNormSpec, LayerNormSpec, RmsNormSpec
from shardwright.manifest.kinds.transformer import AttentionSpec, LinearSpec, MlpSpec
from shardwright.manifest.kinds.vae import VaeDecoderSpec
from shardwright.manifest.layer import LayerSpec


class SequentialSpec(LayerSpec):
    kind: Literal["sequential"]
    # Quoted whole, since Python 3.10 does not resolve a quoted name inside `dict[...]`.
    layers: "dict[LayerName, AnyLayer]" = Field(min_length=1)
    residual: Flag | tuple[tuple[LayerName, LayerName], ...] = Field(
        False, description="Add the input to the result: of all layers, or of each [first, last] run of them."
    )
    repeat: Count = Field(1, description="Copies in a row, each with its own weights.")

    @model_validator(mode="after")
    def _check_copies(self) -> "SequentialSpec":
        for name in (name for name, layer in self.layers.items() if layer.copies > 1):
            raise ValueError(f"`{name}` has `copies`, which only a module can. Move it there, or use `repeat`.")
        return self


AnyLayer = Annotated[
    ActivationSpec
    | AttentionSpec
    | Conv2dSpec
    | GroupNormSpec
    | HaloSpec
    | LayerNormSpec
    | LinearSpec
    | MlpSpec
    | ReshardSpec
    | RmsNormSpec
    | SequentialSpec
    | UpsampleSpec
    | VaeDecoderSpec,
    Field(discriminator="kind"),
]
