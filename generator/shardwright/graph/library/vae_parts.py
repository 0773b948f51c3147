"""What the decoder's blocks have in common: their spec, and the convs that they are made of."""

from shardwright.manifest.kinds.conv import Conv2dSpec, ConvTuning
from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.manifest.layer import LayerSpec

ALL = "all"

Pins = dict[str, ConvTuning]  # by checkpoint name, from the block that holds them


class BlockSpec(LayerSpec):
    """It holds only the pins that concern it, so that blocks without any are equal and share a class."""

    out_channels: int
    norm: GroupNormSpec
    convs: Pins
    resnets: int = 0
    has_attention: bool = False
    has_upsampler: bool = False

    def part(self, kind: str, name: str) -> "BlockSpec":
        return BlockSpec(kind=kind, out_channels=self.out_channels, norm=self.norm, convs=pins_under(self.convs, name))


def pins_under(pins: Pins, name: str) -> Pins:
    """A longer name wins over a shorter one, field by field."""
    inherited: dict[str, object] = {}
    inner: Pins = {}
    for key in sorted(pins, key=lambda key: 0 if key == ALL else len(key)):
        if key == ALL or f"{name}.".startswith(f"{key}."):
            inherited |= {field: getattr(pins[key], field) for field in pins[key].model_fields_set}
        elif key.startswith(f"{name}."):
            inner[key.removeprefix(f"{name}.")] = pins[key]
    return {ALL: ConvTuning.model_validate(inherited), **inner} if inherited else inner


def conv(pins: Pins, name: str, out_channels: int, kernel_size: int = 3) -> Conv2dSpec:
    tuning = pins_under(pins, name).get(ALL, ConvTuning())
    # A 1x1 conv is a matmul, which has no slices or blocks to inherit.
    fields = tuning.model_fields_set if kernel_size > 1 else tuning.model_fields_set & {"split"}
    settings = {"out_channels": out_channels, "kernel_size": kernel_size, "padding": kernel_size // 2, "op": "auto"}
    return Conv2dSpec.model_validate(
        {"kind": "conv2d", **settings, **{field: getattr(tuning, field) for field in fields}}
    )
