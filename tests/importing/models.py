"""Small random models of the libraries. Each function is a SOURCE for `import`."""

import diffusers
import torch
import transformers


def seeded(build):
    def built(**changes):
        torch.manual_seed(0)
        module, args, kwargs = build(**changes)
        model = getattr(module, "__self__", module).eval()  # it may be a method
        with torch.no_grad():
            for name, tensor in model.state_dict().items():
                if name.endswith("running_var"):
                    tensor.uniform_(0.5, 1.5)
                elif tensor.is_floating_point() and tensor.ndim and tensor.min() == tensor.max():
                    tensor.add_(
                        0.2 * torch.randn_like(tensor) / tensor[0].numel() ** 0.5
                    )  # or a lost one would not show
        return module, args, kwargs

    return built


@seeded
def sd3(size=(8, 12), tokens=7, **changes):
    settings = {
        "sample_size": 16,
        "patch_size": 2,
        "in_channels": 4,
        "out_channels": 4,
        "num_layers": 3,
        "attention_head_dim": 32,
    }
    settings |= {
        "num_attention_heads": 2,
        "joint_attention_dim": 48,
        "caption_projection_dim": 64,
        "qk_norm": "rms_norm",
    }
    model = diffusers.SD3Transformer2DModel(
        **settings | {"pooled_projection_dim": 32, "pos_embed_max_size": 12} | changes
    )
    kwargs = {"encoder_hidden_states": torch.randn(2, tokens, 48), "pooled_projections": torch.randn(2, 32)}
    return model, (torch.randn(2, 4, *size),), kwargs | {"timestep": torch.tensor([981.0, 23.0])}


def sd3_medium():
    return sd3(num_layers=4, dual_attention_layers=(0, 1))


@seeded
def flux(size=(4, 6), tokens=8, **changes):
    settings = {
        "in_channels": 16,
        "num_layers": 2,
        "num_single_layers": 3,
        "attention_head_dim": 32,
        "num_attention_heads": 2,
    }
    settings |= {
        "joint_attention_dim": 48,
        "pooled_projection_dim": 32,
        "guidance_embeds": True,
        "axes_dims_rope": (8, 12, 12),
    }
    places = torch.cartesian_prod(torch.zeros(1), *(torch.arange(float(side)) for side in size))
    kwargs = {"hidden_states": torch.randn(1, len(places), 16), "encoder_hidden_states": torch.randn(1, tokens, 48)}
    kwargs |= {
        "pooled_projections": torch.randn(1, 32),
        "timestep": torch.tensor([0.7]),
        "guidance": torch.tensor([3.5]),
    }
    kwargs |= {"img_ids": places, "txt_ids": torch.zeros(tokens, 3), "return_dict": False}
    return diffusers.FluxTransformer2DModel(**settings | changes), (), kwargs


def _unet(**changes):
    settings = {"block_out_channels": (32, 64), "layers_per_block": 1, "norm_num_groups": 8, "cross_attention_dim": 48}
    return diffusers.UNet2DConditionModel(**settings | changes)


@seeded
def sd15():
    model = _unet(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        attention_head_dim=2,
    )
    return model, (torch.randn(2, 4, 8, 8), torch.tensor(981)), {"encoder_hidden_states": torch.randn(2, 7, 48)}


@seeded
def sdxl():
    model = _unet(
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=(1, 2),
        transformer_layers_per_block=(1, 2),
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=80,
    )
    added = {"text_embeds": torch.randn(2, 32), "time_ids": torch.tensor([[1024.0, 768, 0, 3, 1024, 768]] * 2)}
    return model, (torch.randn(2, 4, 8, 8), torch.tensor(981.0), torch.randn(2, 7, 48)), {"added_cond_kwargs": added}


@seeded
def _autoencoder():
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    model = diffusers.AutoencoderKL(**blocks, block_out_channels=(32, 64), layers_per_block=2, norm_num_groups=8)
    return model, (torch.randn(1, 3, 16, 24),), {}


def vae_encoder():
    model, args, kwargs = _autoencoder()
    return model.encode, args, kwargs


def padded(vocabulary, lengths=(12, 7)):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {"input_ids": torch.randint(3, vocabulary - 1, mask.shape) * mask, "attention_mask": mask.long()}


ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "initializer_range": 0.1,
}


@seeded
def clip(eos_token_id=2, **arguments):
    config = transformers.CLIPTextConfig(
        **ENCODER,
        vocab_size=100,
        max_position_embeddings=16,
        projection_dim=32,
        bos_token_id=1,
        eos_token_id=eos_token_id,
    )
    ids = torch.randint(3, 90, (2, 12))
    ids[0, 5:] = ids[1, 9:] = 99
    return transformers.CLIPTextModelWithProjection(config), (ids,), arguments


@seeded
def t5():
    config = transformers.T5Config(
        vocab_size=100, d_model=64, d_kv=16, d_ff=96, num_layers=3, num_heads=2, feed_forward_proj="gated-gelu"
    )
    return transformers.T5EncoderModel(config), (), padded(100, (20, 9))


@seeded
def bert():
    inputs = padded(100)
    model = transformers.BertModel(transformers.BertConfig(**ENCODER, vocab_size=100, max_position_embeddings=32))
    return model, (), inputs | {"token_type_ids": inputs["input_ids"] % 2}


@seeded
def roberta():
    inputs = padded(100)
    inputs["input_ids"] += 1 - inputs["attention_mask"]  # its padding is 1
    config = transformers.RobertaConfig(**ENCODER, vocab_size=100, max_position_embeddings=32)
    return transformers.RobertaModel(config), (), inputs


@seeded
def vit():
    config = transformers.ViTConfig(**ENCODER, image_size=16, patch_size=4, num_labels=10)
    return transformers.ViTForImageClassification(config), (torch.randn(2, 3, 16, 16),), {}


@seeded
def resnet():
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 3], num_labels=10)
    return transformers.ResNetForImageClassification(config), (torch.randn(2, 3, 32, 32),), {}
