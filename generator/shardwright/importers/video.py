"""The decoders of diffusers' video autoencoders: Wan's, Qwen-Image's and Mochi's. Defaults are their constructors'.

They are written from the config and not traced, since a trace would unroll the loop over frames.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from shardwright.errors import ShardwrightError
from shardwright.importers.config import Config
from shardwright.importers.examples import Sizes
from shardwright.importers.vae import drop_defaulted_fields, latent_resolution
from shardwright.importers.writing import ModuleOptions, flow
from shardwright.manifest.fields import Count, Size
from shardwright.manifest.scalars import show

Fields = dict[str, Any]

# Of the encoder, of training, or for the pipeline to apply.
_OUTSIDE_THE_DECODER = (
    *("_class_name", "_diffusers_version", "_name_or_path", "latents_mean", "latents_std", "scaling_factor"),
    *("in_channels", "dropout", "attn_scales", "scale_factor_temporal", "scale_factor_spatial", "clip_output"),
    *("encoder_block_out_channels", "add_attention_block"),
)
_CAUSAL: Fields = {"kernel_size": 3, "padding": 1, "causal": True}
# `F.normalize` has no eps under its root, and only keeps a zero from being divided by.
_WAN_NORM: Fields = {"kind": "rms_norm", "eps": 1e-12, "keys": {"weight": {"name": "gamma", "squeezed": True}}}
# It is within each frame, and its projections are 1x1 convs.
_WAN_ATTENTION: Fields = {
    "kind": "attention",
    "heads": 1,
    "bias": True,
    "keys": {"qkv_proj": {"name": "to_qkv", "squeezed": True}, "o_proj": {"name": "proj", "squeezed": True}},
}


@dataclass
class _Graph:
    layers: dict[str, Fields] = field(default_factory=dict)
    forward: list[str] = field(default_factory=list)

    def call(self, name: str, fields: Fields, argument: str = "x") -> None:
        self.layers[name] = fields
        self.forward.append(f"x = {name}({argument})")

    def lines(self) -> list[str]:
        layers = (f"  {name}: {flow(fields)}" for name, fields in self.layers.items())
        return ["layers:", *layers, "forward: |", *(f"  {line}" for line in self.forward)]


class _Decoder(NamedTuple):
    blocks: dict[str, _Graph]
    graph: _Graph
    latent_channels: int
    in_time: int  # T latent frames become 1 + (T - 1) * this
    in_space: int


def video_decoder(config: Config, sizes: Sizes, options: ModuleOptions) -> list[str] | None:
    if not (model := _MODELS.get(config.get("_class_name", str, "").lower())):
        return None
    drop_defaulted_fields(config)
    config.ignore(*_OUTSIDE_THE_DECODER)
    decoder = model.read(config)
    videos = [
        (frames, *size) for frames in sizes.lengths or [model.frames] for size in sizes.resolutions or [model.size]
    ]
    shapes = [[sizes.batch, *_latent_size(decoder, video), decoder.latent_channels] for video in videos]
    call = {"method": "decode", "arguments": ["z"], "channels_first": ["z", "y"], "returns": {"sample": "y"}}
    module = ["kind: graph", *options.lines(1), "inputs:", "  z:"]
    for shape, (frames, height, width) in zip(shapes, videos, strict=True):
        module.append(f"    - {flow(shape)}  # the latent (N, T, H, W, C) of {frames} by {height}x{width} pixels")
    if len(shapes) == 1 and shapes[0][1] > 1:
        module.append("chunk_frames: auto  # so that DRAM does not grow with the video's length")
    module += ["output_layout: row_major  # tiles would pad its few channels to 32", f"torch: {flow(call)}"]
    lines = ["blocks:"]
    for name, block in decoder.blocks.items():
        lines += [f"  {name}:", *(f"    {line}" for line in block.lines())]
    return [
        *lines,
        "modules:",
        "  # As the autoencoder's `decode`: the caller first undoes `latents_mean` and `latents_std`.",
        "  Decoder:",
        *(f"    {line}" for line in (*module, *decoder.graph.lines())),
    ]


def latent_channels(config: Config) -> int | None:
    """None, unless it is one of these models."""
    model = _MODELS.get(config.get("_class_name", str, "").lower())
    return model.read(config).latent_channels if model else None


def _latent_size(decoder: _Decoder, video: Sequence[int]) -> list[int]:
    frames, *plane = video
    if extra := (frames - 1) % decoder.in_time:
        message = f"this decoder makes one frame and then {decoder.in_time} at a time, so it cannot make {frames}."
        raise ShardwrightError(f"{message} Give --frames {frames - extra} or {frames - extra + decoder.in_time}.")
    return [1 + (frames - 1) // decoder.in_time, *latent_resolution(plane, decoder.in_space)]


def _conv(channels: int, **fields: Any) -> Fields:
    return {"kind": "conv3d", "out_channels": channels, **fields}


def _wan(config: Config) -> _Decoder:
    base = config.get("base_dim", Size, 96)
    return _like_wan(
        config,
        config.get("decoder_base_dim", Size | None, None) or base,
        config.get("out_channels", Size, 3),
        config.get("patch_size", Size | None, None) or 1,
        is_residual=config.get("is_residual", bool, False),
    )


def _qwen_image(config: Config) -> _Decoder:
    return _like_wan(config, config.get("base_dim", Size, 96), config.get("input_channels", Size, 3), 1)


def _like_wan(config: Config, base: int, out_channels: int, patch: int, *, is_residual: bool = False) -> _Decoder:
    widths = [base * multiple for multiple in reversed(config.get("dim_mult", tuple[Size, ...], (1, 2, 4, 4)))]
    in_time = config.get("temperal_downsample", tuple[bool, ...], (False, True, True))[::-1]
    if not widths or len(in_time) < len(widths) - 1:
        raise config.refusal("`temperal_downsample` needs an entry for each of `dim_mult` but one.")
    latent, resnets = config.get("z_dim", Size, 16), config.get("num_res_blocks", Count, 2) + 1
    blocks: dict[str, _Graph] = {}
    graph, channels = _Graph(), widths[0]

    def add_resnet(name: str, inputs: int, outputs: int) -> None:
        kind = f"resnet_{outputs}" if inputs == outputs else f"shortcut_resnet_{outputs}"
        blocks[kind] = _wan_resnet(outputs, has_shortcut=inputs != outputs)
        graph.call(name, {"kind": kind})

    graph.call("post_quant_conv", _conv(latent, kernel_size=1), "z")
    graph.call("decoder.conv_in", _conv(channels, **_CAUSAL))
    add_resnet("decoder.mid_block.resnets.0", channels, channels)
    attention = "decoder.mid_block.attentions.0"
    graph.layers |= {f"{attention}.norm": _WAN_NORM, attention: _WAN_ATTENTION}
    graph.forward.append(f"x = x + {attention}({attention}.norm(x))")
    add_resnet("decoder.mid_block.resnets.1", channels, channels)
    for index, width in enumerate(widths):
        block, inputs, is_last = f"decoder.up_blocks.{index}", channels, index == len(widths) - 1
        if is_residual and not is_last:
            graph.forward.append(_wan_skip(config, inputs, width, 2 if in_time[index] else 1))
        for number in range(resnets):
            add_resnet(f"{block}.resnets.{number}", width if number else inputs, width)
        if is_last:
            break
        upsampler, channels = (f"{block}.upsampler", width) if is_residual else (f"{block}.upsamplers.0", width // 2)
        if in_time[index]:
            graph.call(f"{upsampler}.time_conv", {"kind": "upsample_time"})
        graph.call(f"{upsampler}.resample.0", {"kind": "upsample"})
        picture_conv = {"kind": "conv2d", "out_channels": channels, "kernel_size": 3, "padding": 1, "op": "auto"}
        graph.call(f"{upsampler}.resample.1", picture_conv)
        if is_residual:
            graph.forward[-1] += " + skip"
    graph.call("decoder.norm_out", _WAN_NORM)
    graph.call("decoder.conv_out", _conv(out_channels, **_CAUSAL), "silu(x)")
    graph.forward.append("y = clamp(x, -1, 1)")
    if patch > 1:
        graph.forward.append(f"y = depth_to_volume(y, 1, {patch}, {patch}, order=[channels, time, width, height])")
    graph.forward.append("return y")
    upsamplers = len(widths) - 1
    return _Decoder(blocks, graph, latent, 2 ** sum(in_time[:upsamplers]), patch * 2**upsamplers)


def _wan_resnet(channels: int, *, has_shortcut: bool) -> _Graph:
    conv = _conv(channels, **_CAUSAL)
    block = _Graph({"norm1": _WAN_NORM, "conv1": conv, "norm2": _WAN_NORM, "conv2": conv})
    if has_shortcut:
        block.layers["conv_shortcut"] = _conv(channels, kernel_size=1)
    skip = "conv_shortcut(x)" if has_shortcut else "x"
    block.forward += ["hidden = conv1(silu(norm1(x)))", f"x = {skip} + conv2(silu(norm2(hidden)))", "return x"]
    return block


def _wan_skip(config: Config, inputs: int, outputs: int, frames: int) -> str:
    repeats, rest = divmod(outputs * frames * 4, inputs)
    if rest:
        raise config.refusal(f"with `is_residual`, {inputs} channels cannot be repeated to fill {outputs} larger ones.")
    enlarged = f"depth_to_volume(x, {frames}, 2, 2, repeats={repeats})"
    return f"skip = slice({enlarged}, time, {frames - 1})" if frames > 1 else f"skip = {enlarged}"


def _mochi(config: Config) -> _Decoder:
    if (activation := config.get("act_fn", str, "silu")).lower() not in ("silu", "swish"):
        raise config.refusal(f"`act_fn` is {show(activation)}, and only SiLU is imported. Import that, and edit it.")
    widths = config.get("decoder_block_out_channels", tuple[Size, ...], (128, 256, 512, 768))
    layers = config.get("layers_per_block", tuple[Count, ...], (3, 3, 4, 6, 3))
    in_time = config.get("temporal_expansions", tuple[Size, ...], (1, 2, 3))
    in_space = config.get("spatial_expansions", tuple[Size, ...], (2, 2, 2))
    if not widths or len(layers) < len(widths) or not len(in_time) == len(in_space) == len(widths) - 1:
        message = "`temporal_expansions` and `spatial_expansions` need an entry between each two"
        raise config.refusal(f"{message} `decoder_block_out_channels`, and `layers_per_block` one for each.")
    blocks, graph = {f"resnet_{width}": _mochi_resnet(width) for width in reversed(widths)}, _Graph()

    def add_resnets(block: str, width: int, count: int) -> None:
        graph.call(f"decoder.{block}.resnets", {"kind": f"resnet_{width}", "repeat": count})

    graph.call("decoder.conv_in", _conv(widths[-1], kernel_size=1), "z")
    add_resnets("block_in", widths[-1], layers[-1])
    for index, (frames, pixels) in enumerate(zip(in_time[::-1], in_space[::-1], strict=True)):
        add_resnets(f"up_blocks.{index}", widths[-index - 1], layers[-index - 2])
        features = widths[-index - 2] * frames * pixels**2
        graph.call(f"decoder.up_blocks.{index}.proj", {"kind": "linear", "out_features": features})
        graph.forward.append(f"x = depth_to_volume(x, {frames}, {pixels}, {pixels})")
    add_resnets("block_out", widths[0], layers[0])
    graph.call("decoder.proj_out", {"kind": "linear", "out_features": config.get("out_channels", Size, 3)}, "silu(x)")
    graph.forward += [f"y = slice(x, time, {prod(in_time) - 1})", "return y"]
    return _Decoder(blocks, graph, config.get("latent_channels", Size, 12), prod(in_time), prod(in_space))


def _mochi_resnet(channels: int) -> _Graph:
    norm, conv = {"kind": "group_norm", "groups": 32}, _conv(channels, **_CAUSAL, padding_mode="replicate")
    return _Graph(
        {"norm1.norm_layer": norm, "conv1.conv": conv, "norm2.norm_layer": norm, "conv2.conv": conv},
        [
            "hidden = conv1.conv(silu(norm1.norm_layer(x)))",
            "x = x + conv2.conv(silu(norm2.norm_layer(hidden)))",
            "return x",
        ],
    )


class _Model(NamedTuple):
    read: Callable[[Config], _Decoder]
    frames: int  # this and the size are what its pipeline makes by default
    size: tuple[int, int]


_MODELS = {
    "autoencoderklwan": _Model(_wan, 81, (480, 832)),
    "autoencoderklqwenimage": _Model(_qwen_image, 1, (1024, 1024)),
    "autoencoderklmochi": _Model(_mochi, 163, (480, 848)),
}
