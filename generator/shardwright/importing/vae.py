"""diffusers' `AutoencoderKL`, and FLUX.2's, which has the same decoder. Defaults are those of their constructors."""

from collections.abc import Sequence

from shardwright.errors import ShardwrightError
from shardwright.importing.config import Config, flow, input_lines
from shardwright.manifest.fields import Count, Size, SizePair
from shardwright.manifest.scalars import show

_DEFAULTS: dict[str, dict[str, object]] = {
    "autoencoderkl": {"block_out_channels": [64], "layers_per_block": 1, "latent_channels": 4, "sample_size": 32},
    "autoencoderklflux2": {
        "block_out_channels": [128, 256, 512, 512],
        "layers_per_block": 2,
        "latent_channels": 32,
        "sample_size": 1024,
    },
}
VAE_CLASSES = frozenset(_DEFAULTS)


def vae_modules(config: Config, resolutions: Sequence[tuple[int, int]], batch: int) -> list[str]:
    config = Config(config.path, _DEFAULTS[config.get("_class_name", str, "AutoencoderKL").lower()] | config.entries)
    channels = config.get("decoder_block_out_channels", tuple[Size, ...] | None, None)
    channels = channels or config.get("block_out_channels", tuple[Size, ...])
    _require_plain_decoder(config, len(channels))
    factor, latent_channels = 2 ** (len(channels) - 1), config.get("latent_channels", Size)
    if not resolutions and config.entries["sample_size"] is None:
        raise config.refusal("its `sample_size` is null. Give the picture's size with --resolution.")
    resolutions = resolutions or [config.get("sample_size", SizePair)]
    for size in (size for resolution in resolutions for size in resolution if size % factor):
        nearest = " or ".join(str(near) for near in (size - size % factor, size - size % factor + factor) if near)
        message = f"this decoder enlarges {factor} times, so it cannot make {size} pixels."
        raise ShardwrightError(f"{message} Give --resolution a multiple of {factor}, such as {nearest}.")

    shapes = [[batch, height // factor, width // factor, latent_channels] for height, width in resolutions]
    fields = [
        "kind: vae_decoder",
        *input_lines(shapes, [f"the latent (N, H, W, C) of {height}x{width} pixels" for height, width in resolutions]),
        f"block_out_channels: {flow(list(channels))}",
        f"layers_per_block: {config.get('layers_per_block', Count)}",
        f"norm_num_groups: {config.get('norm_num_groups', Size, 32)}",
        f"out_channels: {config.get('out_channels', Size, 3)}",
    ]
    if not config.get("mid_block_add_attention", bool, True):
        fields.append("mid_block_add_attention: false")
    if config.get("use_post_quant_conv", bool, True):
        fields.append("post_quant_conv: true  # so load it from the whole autoencoder, and not from its `decoder`")
    return [
        "# As `AutoencoderKL.decode`: the caller first undoes `scaling_factor` and `shift_factor`.",
        "Decoder:",
        *(f"  {field}" for field in fields),
    ]


def _require_plain_decoder(config: Config, blocks: int) -> None:
    if (activation := config.get("act_fn", str, "silu")).lower() not in ("silu", "swish"):
        raise config.refusal(f"`act_fn` is {show(activation)}, and `vae_decoder` has only SiLU.")
    types = config.get("up_block_types", tuple[str, ...], ("UpDecoderBlock2D",) * blocks)
    for name in (name for name in types if name != "UpDecoderBlock2D"):
        raise config.refusal(f"`up_block_types` has {show(name)}, and `vae_decoder` has only UpDecoderBlock2D.")
    if not blocks or len(types) != blocks:
        message = f"it has {blocks} `block_out_channels` and {len(types)} `up_block_types`."
        raise config.refusal(f"{message} A decoder needs one of each for every block.")
