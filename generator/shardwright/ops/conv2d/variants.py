"""Every convolution runs as a plain 2-D one. This says which, for those in 1-D, transposed, or fused with others."""

from typing import Any, TypeVar, cast

from shardwright.manifest.fields import Record
from shardwright.manifest.kinds.conv import Conv1dSpec, Conv2dSpec, ConvTranspose1dSpec, ConvTranspose2dSpec
from shardwright.manifest.kinds.per_channel import BatchNormSpec
from shardwright.ops.conv2d.transposed import Spreading

AnyConv = Conv2dSpec | Conv1dSpec | ConvTranspose2dSpec | ConvTranspose1dSpec
Conv = TypeVar("Conv", bound=AnyConv)

FOLDED = "folded"  # a conv has the tensors of the batch norm that is folded into it under this name


class Fused(Record):
    """What a conv has taken in. No manifest names these fields."""

    norm: BatchNormSpec | None = None
    own_padding: tuple[Any, str] | None = None  # and its mode, before it took in a `pad`
    upsamples: bool = False  # it first doubles the height and the width, by repeating pixels


class FusedConv2dSpec(Conv2dSpec, Fused): ...


class FusedConv1dSpec(Conv1dSpec, Fused): ...


class FusedConvTranspose2dSpec(ConvTranspose2dSpec, Fused): ...


class FusedConvTranspose1dSpec(ConvTranspose1dSpec, Fused): ...


_FUSED: dict[str, type[Fused]] = {
    "conv2d": FusedConv2dSpec,
    "conv1d": FusedConv1dSpec,
    "conv_transpose2d": FusedConvTranspose2dSpec,
    "conv_transpose1d": FusedConvTranspose1dSpec,
}


def fused_with(spec: Conv, **changes: Any) -> Conv:
    return cast(Conv, _FUSED[spec.kind].model_construct(spec.model_fields_set, **{**vars(spec), **changes}))


def norm_of(spec: AnyConv) -> BatchNormSpec | None:
    return spec.norm if isinstance(spec, Fused) else None


def upsamples(spec: AnyConv) -> bool:
    return isinstance(spec, Fused) and spec.upsamples


def spreadings(spec: AnyConv) -> tuple[Spreading, Spreading] | None:
    """Down and across, if it is transposed."""
    if isinstance(spec, ConvTranspose1dSpec):
        before, after = spec.padding[0] + spec.crop[0], spec.padding[1] + spec.crop[1]
        across = Spreading(spec.kernel_size, spec.stride, spec.dilation, before, after, spec.output_padding)
        return Spreading(1, 1, 1, 0, 0, 0), across
    if isinstance(spec, ConvTranspose2dSpec):
        sides = spec.padding[::2], spec.padding[1::2]
        down, across = map(Spreading, spec.kernel_size, spec.stride, spec.dilation, *sides, spec.output_padding)
        return down, across
    return None


def as_plain(spec: AnyConv) -> Conv2dSpec:
    """Tokens lie as an image of one row. A transposed conv's `out_channels` are those of each of its phases."""
    if type(spec) is Conv2dSpec:
        return spec
    fields = {name: value for name, value in vars(spec).items() if name in Conv2dSpec.model_fields}
    fields["bias"] = spec.bias or norm_of(spec) is not None
    if both := spreadings(spec):
        fields["kernel_size"], fields["dilation"] = zip(
            *((len(its.offsets), its.offsets.step) for its in both), strict=True
        )
        fields |= {"stride": (1, 1), "padding": (*both[0].padding, *both[1].padding)}
    elif isinstance(spec, Conv1dSpec):
        fields |= {name: (1, fields[name]) for name in ("kernel_size", "stride", "dilation")}
        fields["padding"] = spec.padding if isinstance(spec.padding, str) else (0, 0, *spec.padding)
    return Conv2dSpec.model_construct(spec.model_fields_set, **fields)
