"""The decoder's blocks, with their children named as in diffusers."""

from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.ops.kind import Kind
from shardwright.ops.pointwise import upsample
from shardwright.ops.registry import kind_named
from shardwright.ops.residual import add_residual
from shardwright.ops.vae.parts import BlockSpec, conv
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.hardware import TILE, Layout


def layout_for(b: Builder, spec: Conv2dSpec) -> Layout | None:
    return kind_named(spec.kind).wanted_layout(spec, b.context)


class Resnet(Kind[BlockSpec]):
    purpose = "Twice a norm, SiLU and a convolution, and a skip."

    def lower(self, b: Builder, spec: BlockSpec, x: Value) -> Value:
        channels = x.spec.shape[CHANNELS]
        has_shortcut = channels != spec.out_channels
        b.class_name = "ShortcutResnet" if has_shortcut else "Resnet"
        b.summary = (
            f"Twice a norm, SiLU and a convolution, from {channels} to {spec.out_channels} channels, and a skip."
        )
        conv1, conv2 = (conv(spec.convs, name, spec.out_channels) for name in ("conv1", "conv2"))
        if has_shortcut and x.spec.local[WIDTH] % TILE == 0:
            x = on_chip.to_layout(b, x, "tile", comment="Both the norm and the shortcut take tiles.")
        hidden = b.child("norm1", spec.norm, x, result="hidden", then=layout_for(b, conv1))
        if has_shortcut:  # now, so that the wider input can be freed before the convolutions
            x = b.child("conv_shortcut", conv(spec.convs, "conv_shortcut", spec.out_channels, 1), x, then="tile")
        hidden = b.child("conv1", conv1, hidden, result="hidden", then="tile")
        hidden = b.child("norm2", spec.norm, hidden, result="hidden", then=layout_for(b, conv2))
        hidden = b.child("conv2", conv2, hidden, result="hidden", then="tile")
        return add_residual(b, hidden, x, "y")


class Upsampler(Kind[BlockSpec]):
    purpose = "Doubles the height and the width, and convolves."

    def lower(self, b: Builder, spec: BlockSpec, x: Value) -> Value:
        b.class_name, b.summary = "Upsampler", self.purpose
        why = "The convolution needs zero filler, and there is a quarter as much to clear now."
        x = upsample(b, on_chip.zero_filler(b, x, (HEIGHT, WIDTH), why), (2, 2))
        return b.child("conv", conv(spec.convs, "conv", spec.out_channels), x, then="tile")


class MidBlock(Kind[BlockSpec]):
    purpose = "Two residual blocks, with any attention between them."

    def lower(self, b: Builder, spec: BlockSpec, x: Value) -> Value:
        b.class_name = "MidBlock"
        b.summary = "Two residual blocks" + (", with attention between them." if spec.has_attention else ".")
        x = b.child("resnets.0", spec.part("vae_resnet", "resnets.0"), x)
        if spec.has_attention:
            x = b.child("attentions.0", spec.part("vae_attention", "attentions.0"), x)
        return b.child("resnets.1", spec.part("vae_resnet", "resnets.1"), x)


class UpBlock(Kind[BlockSpec]):
    purpose = "Residual blocks, and then any upsampler."

    def lower(self, b: Builder, spec: BlockSpec, x: Value) -> Value:
        b.class_name = "UpBlock"
        b.summary = f"{spec.resnets} residual blocks" + (", and an upsampler." if spec.has_upsampler else ".")
        for name in (f"resnets.{index}" for index in range(spec.resnets)):
            x = b.child(name, spec.part("vae_resnet", name), x)
        return b.child("upsamplers.0", spec.part("vae_upsampler", "upsamplers.0"), x) if spec.has_upsampler else x
