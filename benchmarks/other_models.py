"""Architectures that the importer has no code for, at small random configs: `python benchmarks/other_models.py [NAME]`.

Each is compared with its library on one mock chip, without rounding. It exits with 1 if one is refused or differs.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from torch import randn

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from importing import models
from importing.checks import example_of, worst_error
from importing.models import padded, seeded
from shardwright.errors import ShardwrightError

Build = Callable[[], tuple[Any, tuple[Any, ...], dict[str, Any]]]

ENCODER = models.ENCODER | {"num_hidden_layers": 1}
TIMES = torch.tensor([900.0, 20.0])


def _model(family: str, config: dict[str, Any], class_name: str | None = None) -> Any:
    return getattr(transformers, class_name or f"{family}Model")(getattr(transformers, f"{family}Config")(**config))


def _of_text(
    family: str, lengths: tuple[int, int] = (12, 7), arguments: dict[str, Any] | None = None, **config: Any
) -> Build:
    return lambda: (
        _model(family, ENCODER | {"vocab_size": 100} | config),
        (),
        padded(100, lengths) | (arguments or {}),
    )


def _with_decoder(family: str, **config: Any) -> Build:
    return lambda: (
        _model(family, config),
        (),
        padded(100) | {"decoder_input_ids": torch.randint(3, 90, (2, 5)), "use_cache": False},
    )


def _of_images(
    family: str,
    size: tuple[int, int] = (32, 32),
    base: dict[str, Any] = ENCODER,
    class_name: str | None = None,
    **config: Any,
) -> Build:
    return lambda: (_model(family, base | config, class_name), (randn(2, 3, *size),), {})


MODELS: dict[str, Build] = {
    "distilbert": lambda: (
        transformers.DistilBertModel(
            transformers.DistilBertConfig(vocab_size=100, dim=64, n_layers=1, n_heads=2, hidden_dim=96)
        ),
        (),
        padded(100),
    ),
    "albert": _of_text("Albert", embedding_size=32, num_hidden_layers=2),
    "mpnet": _of_text("MPNet"),
    "modernbert": _of_text(
        "ModernBert",
        lengths=(80, 50),
        num_hidden_layers=2,
        local_attention=8,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        cls_token_id=1,
        sep_token_id=2,
    ),
    "gpt2": lambda: (
        transformers.GPT2Model(transformers.GPT2Config(vocab_size=100, n_embd=64, n_layer=1, n_head=2)),
        (),
        padded(100) | {"use_cache": False},
    ),
    "qwen3": _of_text("Qwen3", lengths=(160, 90), arguments={"use_cache": False}, num_key_value_heads=1, head_dim=32),
    "gemma2": _of_text(
        "Gemma2",
        arguments={"use_cache": False},
        num_hidden_layers=2,
        num_key_value_heads=1,
        head_dim=32,
        sliding_window=4,
    ),
    "bart": _with_decoder(
        "Bart",
        vocab_size=100,
        d_model=64,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
    ),
    "t5": _with_decoder("T5", vocab_size=100, d_model=64, d_kv=16, d_ff=64, num_layers=1, num_heads=2),
    "dinov2": _of_images("Dinov2", size=(24, 40), image_size=32, patch_size=8),
    "dinov3": _of_images("DINOv3ViT", size=(96, 96), patch_size=8, num_register_tokens=2),
    "swin": _of_images(
        "Swin",
        base={},
        size=(64, 64),
        image_size=64,
        patch_size=2,
        embed_dim=16,
        depths=[2, 1],
        num_heads=[1, 2],
        window_size=4,
    ),
    "swinv2": _of_images(
        "Swinv2", base={}, image_size=32, patch_size=2, embed_dim=16, depths=[2, 1], num_heads=[1, 2], window_size=4
    ),
    "beit": _of_images("Beit", image_size=32, patch_size=8, use_relative_position_bias=True),
    "convnextv2": _of_images("ConvNextV2", base={}, num_stages=2, hidden_sizes=[16, 32], depths=[1, 1]),
    "segformer": _of_images(
        "Segformer",
        class_name="SegformerForSemanticSegmentation",
        size=(36, 44),
        base={},
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[16, 32],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
    ),
    "mobilevitv2": _of_images("MobileViTV2", base={}, size=(64, 64), width_multiplier=0.25, n_attn_blocks=[1, 1, 1]),
    "levit": _of_images(
        "Levit",
        base={},
        size=(64, 64),
        image_size=64,
        hidden_sizes=[32, 48, 64],
        num_attention_heads=[2, 2, 2],
        depths=[1, 1, 1],
    ),
    "poolformer": _of_images("PoolFormer", base={}, num_encoder_blocks=2, depths=[1, 1], hidden_sizes=[16, 32]),
    "siglip": _of_images("SiglipVision", image_size=32, patch_size=8),
    "sam": _of_images(
        "SamVision",
        image_size=32,
        patch_size=4,
        num_hidden_layers=2,
        window_size=3,
        global_attn_indexes=[1],
        output_channels=16,
        mlp_dim=64,
    ),
    "dpt": _of_images(
        "DPT",
        class_name="DPTForDepthEstimation",
        size=(32, 32),
        image_size=32,
        patch_size=8,
        num_hidden_layers=4,
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=16,
    ),
    "focalnet": _of_images(
        "FocalNet",
        base={},
        image_size=32,
        embed_dim=16,
        depths=[1, 1],
        focal_levels=[2, 2],
        focal_windows=[3, 3],
        hidden_sizes=[16, 32],
    ),
    "clip": lambda: (
        transformers.CLIPModel(
            transformers.CLIPConfig(
                text_config=ENCODER | {"vocab_size": 100, "eos_token_id": 2},
                vision_config=ENCODER | {"image_size": 16, "patch_size": 8},
                projection_dim=32,
            )
        ),
        (),
        padded(100) | {"pixel_values": randn(3, 3, 16, 16)},
    ),
    "pixart": lambda: (
        diffusers.PixArtTransformer2DModel(
            num_attention_heads=2,
            attention_head_dim=16,
            num_layers=1,
            cross_attention_dim=32,
            sample_size=8,
            caption_channels=24,
            use_additional_conditions=False,
        ),
        (randn(2, 4, 8, 8),),
        {
            "encoder_hidden_states": randn(2, 12, 24),
            "timestep": TIMES,
            "encoder_attention_mask": padded(100)["attention_mask"],
        },
    ),
    "dit": lambda: (
        diffusers.DiTTransformer2DModel(num_attention_heads=2, attention_head_dim=16, num_layers=1, sample_size=8),
        (randn(2, 4, 8, 8), TIMES, torch.tensor([1, 5])),
        {},
    ),
    "sana": lambda: (
        diffusers.SanaTransformer2DModel(
            in_channels=4,
            out_channels=4,
            num_attention_heads=2,
            attention_head_dim=16,
            num_layers=1,
            num_cross_attention_heads=2,
            cross_attention_head_dim=16,
            cross_attention_dim=32,
            caption_channels=24,
            sample_size=8,
        ),
        (randn(2, 4, 6, 8), randn(2, 12, 24), TIMES),
        {"encoder_attention_mask": padded(100)["attention_mask"]},
    ),
    "auraflow": lambda: (
        diffusers.AuraFlowTransformer2DModel(
            sample_size=8,
            num_mmdit_layers=1,
            num_single_dit_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=24,
            caption_projection_dim=32,
            pos_embed_max_size=64,
        ),
        (randn(2, 4, 8, 8), randn(2, 12, 24), TIMES / 1000),
        {},
    ),
    "chroma": lambda: (
        diffusers.ChromaTransformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=32,
            num_attention_heads=2,
            joint_attention_dim=24,
            axes_dims_rope=(8, 12, 12),
            approximator_num_channels=16,
            approximator_hidden_dim=32,
            approximator_layers=1,
        ),
        (randn(2, 6, 16), randn(2, 6, 24), TIMES / 1000, randn(6, 3).abs().round(), torch.zeros(6, 3)),
        {"attention_mask": torch.arange(12) != torch.tensor([[4], [5]])},
    ),
    "qwenimage": lambda: (
        diffusers.QwenImageTransformer2DModel(
            in_channels=16,
            out_channels=4,
            num_layers=1,
            attention_head_dim=32,
            num_attention_heads=2,
            joint_attention_dim=24,
            axes_dims_rope=(8, 12, 12),
        ),
        (randn(2, 320, 16), randn(2, 300, 24)),
        {
            "encoder_hidden_states_mask": padded(100, (300, 200))["attention_mask"],
            "timestep": TIMES / 1000,
            "img_shapes": [(1, 16, 20)] * 2,
        },
    ),
    "flux2": lambda: (
        diffusers.Flux2Transformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=32,
            num_attention_heads=2,
            joint_attention_dim=24,
            timestep_guidance_channels=32,
            axes_dims_rope=(8, 8, 8, 8),
        ),
        (
            randn(1, 6, 16),
            randn(1, 5, 24),
            TIMES[:1] / 1000,
            randn(6, 4).abs().round(),
            torch.zeros(5, 4),
            torch.tensor([3.0]),
        ),
        {},
    ),
    "cogview4": lambda: (
        diffusers.CogView4Transformer2DModel(
            in_channels=4,
            out_channels=4,
            num_layers=1,
            attention_head_dim=32,
            num_attention_heads=2,
            text_embed_dim=24,
            time_embed_dim=16,
            condition_dim=8,
        ),
        (randn(2, 4, 8, 8), randn(2, 12, 24), TIMES, *[torch.full((2, 2), 64.0)] * 3),
        {},
    ),
    "unet2d": lambda: (
        diffusers.UNet2DModel(
            block_out_channels=(32, 32),
            layers_per_block=1,
            norm_num_groups=8,
            down_block_types=("DownBlock2D", "AttnDownBlock2D"),
            up_block_types=("AttnUpBlock2D", "UpBlock2D"),
            mid_block_scale_factor=1.414,
            resnet_time_scale_shift="scale_shift",
        ),
        (randn(1, 3, 8, 8), torch.tensor(500)),
        {},
    ),
    "unet_at_odd_sizes": lambda: (
        diffusers.UNet2DConditionModel(
            block_out_channels=(32, 32),
            layers_per_block=1,
            norm_num_groups=8,
            cross_attention_dim=24,
            down_block_types=("DownBlock2D",) * 2,
            up_block_types=("UpBlock2D",) * 2,
        ),
        (randn(1, 4, 7, 9), torch.tensor(500), randn(1, 5, 24)),
        {},
    ),
    "dc_ae_decoder": lambda: (
        diffusers.AutoencoderDC(
            latent_channels=4,
            attention_head_dim=8,
            encoder_block_types=("ResBlock", "EfficientViTBlock"),
            decoder_block_types=("ResBlock", "EfficientViTBlock"),
            encoder_block_out_channels=(16, 32),
            decoder_block_out_channels=(16, 32),
            encoder_layers_per_block=(1, 1),
            decoder_layers_per_block=(1, 1),
            encoder_qkv_multiscales=((), (5,)),
            decoder_qkv_multiscales=((), (5,)),
        ).decode,
        (randn(1, 4, 6, 6),),
        {},
    ),
}

if __name__ == "__main__":
    is_met = True
    for name in sys.argv[1:] or MODELS:
        try:
            error = worst_error(example_of(*seeded(MODELS[name])()))
            print(f"{name}: {error:.1e}", flush=True)
        except ShardwrightError as refusal:
            error = torch.inf
            print(f"{name}: refused. {refusal}", flush=True)
        is_met &= error < 1e-3
    sys.exit(0 if is_met else 1)
