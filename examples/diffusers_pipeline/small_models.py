"""diffusers' own pipelines, around small random models and tokenizers that know only letters. Nothing is downloaded."""

import string

import diffusers
import torch
import transformers

PIXELS = 32  # of each side of the picture
T5_TOKENS = 32
STEPS = 3


def clip(projects):
    """Gives the model and its tokenizer."""
    pieces = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    vocab = {piece: index for index, piece in enumerate([*pieces, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocab, merges=[], model_max_length=32)
    config = transformers.CLIPTextConfig(
        vocab_size=len(vocab),
        hidden_size=64,
        intermediate_size=128,
        projection_dim=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=32,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return (transformers.CLIPTextModelWithProjection if projects else transformers.CLIPTextModel)(config), tokenizer


def t5():
    pieces = ["<pad>", "</s>", "<unk>", "\u2581", *string.ascii_lowercase]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0, model_max_length=512)
    config = transformers.T5Config(
        vocab_size=len(pieces),
        d_model=128,
        d_kv=32,
        d_ff=128,
        num_layers=2,
        num_heads=2,
        feed_forward_proj="gated-gelu",
    )
    return transformers.T5EncoderModel(config), tokenizer


def text_encoders(*encoders):
    parts = {}
    for suffix, (model, tokenizer) in zip(("", "_2", "_3"), encoders, strict=False):
        parts |= {f"text_encoder{suffix}": model.eval(), f"tokenizer{suffix}": tokenizer}
    return parts


def vae(**settings):
    return diffusers.AutoencoderKL(
        block_out_channels=(32, 64),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=8,
        sample_size=PIXELS,
        **settings,
    ).eval()


def sd3():
    """Gives the pipeline, and the arguments that it is called with."""
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=PIXELS // 2,
        in_channels=4,
        out_channels=4,
        num_layers=2,
        num_attention_heads=2,
        attention_head_dim=32,
        joint_attention_dim=128,
        caption_projection_dim=64,
        pooled_projection_dim=128,
        pos_embed_max_size=16,
        qk_norm="rms_norm",
    )
    pipeline = diffusers.StableDiffusion3Pipeline(
        transformer=transformer.eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=vae(scaling_factor=1.5, shift_factor=0.06, use_quant_conv=False, use_post_quant_conv=False),
        **text_encoders(clip(projects=True), clip(projects=True), t5()),
    )
    return pipeline, {"max_sequence_length": T5_TOKENS}


def flux():
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16,
        num_layers=1,
        num_single_layers=2,
        num_attention_heads=2,
        attention_head_dim=32,
        joint_attention_dim=128,
        pooled_projection_dim=64,
        guidance_embeds=True,
        axes_dims_rope=(8, 12, 12),
    )
    transformer.context_embedder.weight.data *= 4  # or the prompt would hardly show in the picture
    transformer.time_text_embed.text_embedder.linear_2.weight.data *= 8
    pipeline = diffusers.FluxPipeline(
        transformer=transformer.eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=vae(scaling_factor=0.36, shift_factor=0.12, use_quant_conv=False, use_post_quant_conv=False),
        **text_encoders(clip(projects=False), t5()),
    )
    return pipeline, {"max_sequence_length": T5_TOKENS}


def sdxl():
    unet = diffusers.UNet2DConditionModel(
        sample_size=PIXELS // 2,
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=(1, 2),
        cross_attention_dim=128,
        norm_num_groups=8,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=32,
        projection_class_embeddings_input_dim=64 + 6 * 32,
    )
    pipeline = diffusers.StableDiffusionXLPipeline(
        unet=unet.eval(),
        scheduler=diffusers.EulerDiscreteScheduler(beta_schedule="scaled_linear", beta_start=0.00085, beta_end=0.012),
        vae=vae(scaling_factor=0.13),
        **text_encoders(clip(projects=False), clip(projects=True)),
    )
    return pipeline, {}


FAMILIES = {"sd3": sd3, "flux": flux, "sdxl": sdxl}


def build(family):
    torch.manual_seed(0)
    pipeline, arguments = FAMILIES[family]()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline, {"height": PIXELS, "width": PIXELS, "num_inference_steps": STEPS, **arguments}
