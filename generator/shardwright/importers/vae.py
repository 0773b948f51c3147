"""diffusers' `AutoencoderKL`, and FLUX.2's, which has the same decoder. Defaults are those of their constructors."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.errors import ShardwrightError
from shardwright.importers.config import Config
from shardwright.importers.known_fields import OUTSIDE_FLUX2_DECODER, OUTSIDE_VAE_DECODER
from shardwright.importers.writing import AS_IN_THE_MODEL, ModuleOptions, flow, input_lines
from shardwright.manifest.fields import Count, Size, SizePair
from shardwright.manifest.scalars import show


@dataclass(frozen=True)
class _Defaults:
    block_out_channels: tuple[int, ...]
    layers_per_block: int
    latent_channels: int
    sample_size: tuple[int, int]


_PLAIN = _Defaults((64,), 1, 4, (32, 32))
_FLUX2 = _Defaults((128, 256, 512, 512), 2, 32, (1024, 1024))
_DEFAULTS = {"autoencoderkl": _PLAIN, "flaxautoencoderkl": _PLAIN, "autoencoderklflux2": _FLUX2}
VAE_CLASSES = frozenset(_DEFAULTS)


def vae_modules(
    config: Config, resolutions: Sequence[tuple[int, int]], batch: int, options: ModuleOptions = AS_IN_THE_MODEL
) -> list[str]:
    drop_defaulted_fields(config)
    config.ignore(*OUTSIDE_VAE_DECODER)
    defaults = _DEFAULTS.get(config.get("_class_name", str, "").lower(), _PLAIN)
    channels = config.get("block_out_channels", tuple[Size, ...], defaults.block_out_channels)
    if defaults is _FLUX2:
        config.ignore(*OUTSIDE_FLUX2_DECODER)
        channels = config.get("decoder_block_out_channels", tuple[Size, ...] | None, None) or channels
    _require_plain_decoder(config, channels, len(defaults.block_out_channels))
    factor, latent_channels = 2 ** (len(channels) - 1), config.get("latent_channels", Size, defaults.latent_channels)
    if not resolutions and config.entries.get("sample_size", defaults.sample_size) is None:
        raise config.refusal("its `sample_size` is null. Give the picture's size with --resolution.")
    resolutions = resolutions or [config.get("sample_size", SizePair, defaults.sample_size)]

    shapes = [[batch, *latent_resolution(resolution, factor), latent_channels] for resolution in resolutions]
    fields = [
        "kind: vae_decoder",
        *options.lines(),
        *input_lines(shapes, [f"the latent (N, H, W, C) of {height}x{width} pixels" for height, width in resolutions]),
        f"block_out_channels: {flow(list(channels))}",
        f"layers_per_block: {config.get('layers_per_block', Count, defaults.layers_per_block)}",
        f"norm_num_groups: {config.get('norm_num_groups', Size, 32)}",
        f"out_channels: {config.get('out_channels', Size, 3)}",
    ]
    if not config.get("mid_block_add_attention", bool, True):
        fields.append("mid_block_add_attention: false")
    if config.get("use_post_quant_conv", bool, True):
        fields.append("post_quant_conv: true  # so load it from the whole autoencoder, and not from its `decoder`")
    return [
        "# As `AutoencoderKL.decode`: the caller first undoes `scaling_factor`, `shift_factor` and the like.",
        "Decoder:",
        *(f"  {field}" for field in fields),
    ]


def latent_resolution(pixels: Sequence[int], factor: int) -> list[int]:
    for size in pixels:
        if extra := size % factor:
            nearest = " or ".join(str(near) for near in (size - extra, size - extra + factor) if near)
            message = f"this decoder enlarges {factor} times, so it cannot make {size} pixels."
            raise ShardwrightError(f"{message} Give --resolution a multiple of {factor}, such as {nearest}.")
    return [size // factor for size in pixels]


def drop_defaulted_fields(config: Config) -> None:
    """diffusers ignores the fields that `_use_default_values` lists."""
    for key in config.get("_use_default_values", tuple[str, ...], ()):
        config.entries.pop(key, None)


def _require_plain_decoder(config: Config, channels: Sequence[int], default_blocks: int) -> None:
    blocks = len(channels)
    if (activation := config.get("act_fn", str, "silu")).lower() not in ("silu", "swish"):
        raise config.refusal(f"`act_fn` is {show(activation)}, and `vae_decoder` has only SiLU.")
    if blocks and blocks != default_blocks and "up_block_types" not in config.entries:
        message = f"it has {blocks} blocks and no `up_block_types`, of which diffusers assumes {default_blocks}."
        if blocks > default_blocks and channels[-default_blocks] == channels[0]:  # then diffusers' shorter decoder runs
            raise config.refusal(f"{message} List an UpDecoderBlock2D for every block.")
        config.warn(f"{message} The manifest has an UpDecoderBlock2D for every block.")
    types = config.get("up_block_types", tuple[str, ...], ("UpDecoderBlock2D",) * blocks)
    for name in types:
        if name != "UpDecoderBlock2D":
            raise config.refusal(f"`up_block_types` has {show(name)}, and `vae_decoder` has only UpDecoderBlock2D.")
    if not blocks or len(types) != blocks:
        message = f"it has {blocks} `block_out_channels` and {len(types)} `up_block_types`."
        raise config.refusal(f"{message} A decoder needs one of each for every block.")
