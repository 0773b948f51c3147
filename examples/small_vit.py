"""A source for `shardwright import`: transformers' ViT, small and with random weights."""

import torch
from transformers import ViTConfig, ViTForImageClassification


def build():
    """Gives the model, and the arguments of one call."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_hidden_layers": 2}
    model = ViTForImageClassification(ViTConfig(image_size=64, num_labels=100, **sizes))
    return model, (torch.randn(1, 3, 64, 64),), {}
