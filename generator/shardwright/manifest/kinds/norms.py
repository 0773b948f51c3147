"""`rms_norm`, `layer_norm` and `group_norm`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from shardwright.manifest.fields import Count, Flag, PositiveNumber, Size
from shardwright.manifest.layer import Activation, LayerSpec

Mode = Literal["prefill", "decode"]
RowForm = Literal["local", "fused", "gathered", "composite"]
GroupForm = Literal["fused", "local", "matmul", "composite"]

_FORM = "Which ttnn ops compute the norm. Default: the first form that is exact and fits L1."


def _as_modes(value: Any) -> Any:
    if isinstance(value, str) and value.lower() == "both":
        return ("prefill", "decode")
    return value if isinstance(value, list | tuple) else (value,)


class RowNormSpec(LayerSpec):
    """A norm over the last dim."""

    eps: PositiveNumber
    form: RowForm | None = Field(None, description=_FORM)


class RmsNormSpec(RowNormSpec):
    kind: Literal["rms_norm"]
    affine: Flag = Field(True, description="false: it has no weight.")
    unit_offset: Flag = Field(False, description="Scales by 1 + weight, as Gemma does.")
    mode: Annotated[tuple[Mode, ...], Field(min_length=1, max_length=2), BeforeValidator(_as_modes)] = Field(
        ("prefill",), description="`decode` takes its input width-sharded in L1. List both to serve both."
    )
    output_memory: Literal["sharded", "interleaved"] = Field("sharded", description="In decode mode.")
    cores: tuple[Count, Count] | None = Field(None, description="Columns and rows of the cores that decode uses.")
    subblock_w: Count | None = Field(None, description="Tiles that a core takes at once in decode mode.")

    @model_validator(mode="after")
    def _fields_suit_the_mode(self) -> "RmsNormSpec":
        if not self.affine and (self.unit_offset or "decode" in self.mode):
            raise ValueError("`unit_offset` and decode mode need a weight. Leave them out, or `affine: false`")
        for name in ("cores", "subblock_w"):
            if getattr(self, name) and "decode" not in self.mode:
                raise ValueError(f"`{name}` is for decode mode. Leave it out, or add `mode: decode`")
        if self.input_layout == "row_major" and "decode" in self.mode:
            raise ValueError("decode mode takes tiles in L1. Leave `input_layout` out, or use `mode: prefill`")
        return self


class LayerNormSpec(RowNormSpec):
    kind: Literal["layer_norm"]
    eps: PositiveNumber = 1e-5
    affine: Flag = True
    bias: Flag = Field(True, description="False leaves an affine norm with a weight only.")


class GroupNormSpec(LayerSpec):
    kind: Literal["group_norm"]
    groups: Size
    eps: PositiveNumber = 1e-5
    affine: Flag = True
    activation: Activation | None = None
    form: GroupForm | None = Field(None, description=f"{_FORM[:-1]}, or `matmul` where that is faster.")
