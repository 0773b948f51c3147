"""The whole decoder."""

from dataclasses import replace

from shardwright.errors import FieldPath, PlanError
from shardwright.manifest.kinds.conv import ConvTuning
from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.manifest.kinds.vae import VaeDecoderSpec
from shardwright.ops.kind import Kind, near_miss, require_images
from shardwright.ops.registry import kind_named
from shardwright.ops.vae.blocks import layout_for
from shardwright.ops.vae.parts import ALL, BlockSpec, conv, pins_under
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, Context
from shardwright.steps.records import Value
from shardwright.target.placement import Shape, TensorSpec

EPS = 1e-6  # diffusers fixes it for every norm of the decoder


class Decoder(Kind[VaeDecoderSpec]):
    purpose = "Decodes a latent to an image."

    def wanted_input(self, spec: VaeDecoderSpec, shape: Shape, context: Context) -> TensorSpec:
        require_images(spec, context)
        return kind_named("conv2d").wanted_input(conv({}, "conv_in", spec.block_out_channels[-1]), shape, context)

    def lower(self, b: Builder, spec: VaeDecoderSpec, x: Value) -> Value:
        require_images(spec, b.context)
        for index, channels in enumerate(spec.block_out_channels):
            if channels % spec.norm_num_groups:
                message = f"{spec.norm_num_groups} groups do not divide {channels} channels. Check `norm_num_groups`."
                raise PlanError(message, "block_out_channels", index)
        latent, scale = x.spec.shape[CHANNELS], 2 ** (len(spec.block_out_channels) - 1)
        b.class_name = "VaeDecoder"
        b.summary = f"Decodes a latent of {latent} channels to an image of {spec.out_channels}, {scale} times the size."
        try:
            y = _blocks(b, spec, x)
        except PlanError as error:
            error.path = _pin_to_blame(spec, error)
            raise
        _check_pin_names(b, spec)
        b.checkpoint = replace(b.checkpoint, part_of_model="decoder", ignored=("encoder", "quant_conv", "bn"))
        return y


def _blocks(b: Builder, spec: VaeDecoderSpec, x: Value) -> Value:
    widths, pins = spec.block_out_channels[::-1], spec.convs
    norm = GroupNormSpec(
        kind="group_norm", groups=spec.norm_num_groups, eps=EPS, activation="silu", form=spec.norm_form
    )

    def block(kind: str, name: str, channels: int, **parts: int) -> BlockSpec:
        fields = {"kind": kind, "out_channels": channels, "norm": norm, "convs": pins_under(pins, name), **parts}
        return BlockSpec.model_validate(fields)

    conv_in, conv_out = conv(pins, "conv_in", widths[0]), conv(pins, "conv_out", spec.out_channels)
    if spec.post_quant_conv:
        post_quant = conv(pins, "post_quant_conv", x.spec.shape[CHANNELS], 1)
        x = b.child("post_quant_conv", post_quant, x, then=layout_for(b, conv_in))
    x = b.child("conv_in", conv_in, x, then="tile")
    x = b.child(
        "mid_block", block("vae_mid_block", "mid_block", widths[0], has_attention=spec.mid_block_add_attention), x
    )
    for index, channels in enumerate(widths):
        name, is_last = f"up_blocks.{index}", index == len(widths) - 1
        x = b.child(
            name, block("vae_up_block", name, channels, resnets=spec.layers_per_block + 1, has_upsampler=not is_last), x
        )
    x = b.child("conv_norm_out", norm, x, then=layout_for(b, conv_out))
    return b.child("conv_out", conv_out, x, then=b.context.next_layout)


def _pin_to_blame(spec: VaeDecoderSpec, error: PlanError) -> FieldPath:
    """The entry of `convs` that gave the failing conv the field at fault."""
    if error.path == ("form",):
        return ("norm_form",)
    if not error.path or error.path[0] not in ConvTuning.model_fields:
        return error.path
    givers = [key for key in spec.convs if key == ALL or f"{error.layer}.".startswith(f"{key}.")]
    givers = [key for key in givers if error.path[0] in spec.convs[key].model_fields_set]
    return ("convs", max(givers, key=lambda key: 0 if key == ALL else len(key)), *error.path) if givers else ()


def _check_pin_names(b: Builder, spec: VaeDecoderSpec) -> None:
    if not spec.convs:
        return
    paths = [path.split(".")[:-1] for path, entry in b.table().entries.items() if len(entry.shape) == 4]
    names = {ALL, *(".".join(path[: end + 1]) for path in paths for end in range(len(path)))}
    for key in (key for key in spec.convs if key not in names):
        advice = near_miss(key, sorted(names)) or "Use a name such as `up_blocks.0.resnets.1.conv2`, or `all`."
        raise PlanError(f"the decoder has no conv at or under `{key}`. {advice}", "convs", key)
