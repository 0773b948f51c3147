"""`vae_decoder`: the decoder of diffusers' `AutoencoderKL`, with its layers named as they are there."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from shardwright.errors import FieldPath, PlanError
from shardwright.graph.blueprint import Blueprint, built_in_wiring
from shardwright.graph.library.vae_parts import ALL, BlockSpec, conv, pins_under
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.conv import Conv2dSpec, ConvTuning
from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.manifest.kinds.vae import VaeDecoderSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.scalars import did_you_mean
from shardwright_templates.package._checkpoint import Checkpoint

EPS = 1e-6  # diffusers fixes it for every norm of the decoder

# The shortcut comes early, so that the wider input can be freed before the convolutions.
_RESNET = """
hidden = norm1(x)
{shortcut}
hidden = conv1(hidden)
hidden = norm2(hidden)
hidden = conv2(hidden)
y = hidden + x
return y
"""


def decoder(spec: VaeDecoderSpec, x: TensorType) -> Blueprint:
    if len(x.shape) != 4:
        raise PlanError(f"`vae_decoder` takes [N, H, W, C], and its input has {len(x.shape)} dims.", "input")
    for index, channels in enumerate(spec.block_out_channels):
        if channels % spec.norm_num_groups:
            message = f"{spec.norm_num_groups} groups do not divide {channels} channels. Check `norm_num_groups`."
            raise PlanError(message, "block_out_channels", index)
    widths, pins, latent = spec.block_out_channels[::-1], spec.convs, x.shape[-1]
    norm = GroupNormSpec(
        kind="group_norm", groups=spec.norm_num_groups, eps=EPS, activation="silu", form=spec.norm_form
    )

    def block(kind: str, name: str, channels: int, **parts: int) -> BlockSpec:
        fields = {"kind": kind, "out_channels": channels, "norm": norm, "convs": pins_under(pins, name), **parts}
        return BlockSpec.model_validate(fields)

    layers: dict[str, LayerSpec] = {}
    if spec.post_quant_conv:
        layers["post_quant_conv"] = conv(pins, "post_quant_conv", latent, 1)
    layers["conv_in"] = conv(pins, "conv_in", widths[0])
    layers["mid_block"] = block("vae_mid_block", "mid_block", widths[0], has_attention=spec.mid_block_add_attention)
    for index, channels in enumerate(widths):
        name, is_last = f"up_blocks.{index}", index == len(widths) - 1
        layers[name] = block(
            "vae_up_block", name, channels, resnets=spec.layers_per_block + 1, has_upsampler=not is_last
        )
    layers |= {"conv_norm_out": norm, "conv_out": conv(pins, "conv_out", spec.out_channels)}
    _check_pin_names(spec, layers, x)

    scale = 2 ** (len(widths) - 1)
    summary = f"Decodes a latent of {latent} channels to an image of {spec.out_channels}, {scale} times the size."
    return replace(
        _in_a_row("VaeDecoder", summary, "Decodes a latent to an image.", layers),
        keys=spec.keys,
        checkpoint=Checkpoint(part_of_model="decoder", ignored=("encoder", "quant_conv", "bn")),
        takes_input_as=conv({}, "conv_in", widths[0]),
        blame=partial(_pin_to_blame, spec),
    )


def mid_block(spec: BlockSpec, x: TensorType) -> Blueprint:
    kinds = {"resnets.0": "vae_resnet", "attentions.0": "vae_attention", "resnets.1": "vae_resnet"}
    layers = {name: spec.part(kind, name) for name, kind in kinds.items() if spec.has_attention or kind == "vae_resnet"}
    summary = "Two residual blocks" + (", with attention between them." if spec.has_attention else ".")
    return _in_a_row("MidBlock", summary, "Two residual blocks, with any attention between them.", layers)


def up_block(spec: BlockSpec, x: TensorType) -> Blueprint:
    layers = {f"resnets.{index}": spec.part("vae_resnet", f"resnets.{index}") for index in range(spec.resnets)}
    if spec.has_upsampler:
        layers["upsamplers.0"] = spec.part("vae_upsampler", "upsamplers.0")
    summary = f"{spec.resnets} residual blocks" + (", and an upsampler." if spec.has_upsampler else ".")
    return _in_a_row("UpBlock", summary, "Residual blocks, and then any upsampler.", layers)


def resnet(spec: BlockSpec, x: TensorType) -> Blueprint:
    layers: dict[str, LayerSpec] = dict.fromkeys(("norm1", "norm2"), spec.norm)
    layers |= {name: conv(spec.convs, name, spec.out_channels) for name in ("conv1", "conv2")}
    if has_shortcut := x.shape[-1] != spec.out_channels:
        layers["conv_shortcut"] = conv(spec.convs, "conv_shortcut", spec.out_channels, 1)
    return Blueprint(
        "ShortcutResnet" if has_shortcut else "Resnet",
        f"Twice a norm, SiLU and a convolution, from {x.shape[-1]} to {spec.out_channels} channels, and a skip.",
        "Twice a norm, SiLU and a convolution, and a skip.",
        built_in_wiring(_RESNET.format(shortcut="x = conv_shortcut(x)" if has_shortcut else ""), layers),
        layers,
        {},
    )


def upsampler(spec: BlockSpec, x: TensorType) -> Blueprint:
    layers = {"conv": conv(spec.convs, "conv", spec.out_channels)}
    summary = "Doubles the height and the width, and convolves."
    wiring = built_in_wiring("upsampled = upsample(x)\nx = conv(upsampled)\nreturn x", layers)
    return Blueprint("Upsampler", summary, summary, wiring, layers, {})


def _in_a_row(class_name: str, summary: str, purpose: str, layers: Mapping[str, LayerSpec]) -> Blueprint:
    forward = "".join(f"x = {name}(x)\n" for name in layers) + "return x"
    return Blueprint(class_name, summary, purpose, built_in_wiring(forward, layers), layers, {})


def _pin_to_blame(spec: VaeDecoderSpec, error: PlanError) -> FieldPath:
    """The entry of `convs` that gave the failing conv the field at fault."""
    if error.path == ("form",):
        return ("norm_form",)
    if not error.path or error.path[0] not in ConvTuning.model_fields:
        return error.path
    givers = [key for key in spec.convs if key == ALL or f"{error.layer}.".startswith(f"{key}.")]
    givers = [key for key in givers if error.path[0] in spec.convs[key].model_fields_set]
    return ("convs", max(givers, key=lambda key: 0 if key == ALL else len(key)), *error.path) if givers else ()


def _check_pin_names(spec: VaeDecoderSpec, layers: Mapping[str, LayerSpec], x: TensorType) -> None:
    if not spec.convs:
        return
    paths = [path.split(".") for path in _conv_names(layers, x)[0]]
    names = {ALL, *(".".join(path[: end + 1]) for path in paths for end in range(len(path)))}
    for key in spec.convs:
        if key not in names:
            advice = did_you_mean(key, sorted(names)) or " Use a name such as `up_blocks.0.resnets.1.conv2`, or `all`."
            raise PlanError(f"the decoder has no conv at or under `{key}`.{advice}", "convs", key)


def _conv_names(layers: Mapping[str, LayerSpec], x: TensorType) -> tuple[list[str], TensorType]:
    """With the channels that the layers end in, on which the next block's shortcut depends."""
    blocks = {"vae_mid_block": mid_block, "vae_up_block": up_block, "vae_resnet": resnet, "vae_upsampler": upsampler}
    names = []
    for name, layer in layers.items():
        if isinstance(layer, Conv2dSpec):
            names.append(name)
            x = x.resized(-1, layer.out_channels)
        elif isinstance(layer, BlockSpec) and layer.kind in blocks:
            inner, x = _conv_names(blocks[layer.kind](layer, x).layers, x)
            names += (f"{name}.{path}" for path in inner)
    return names, x
