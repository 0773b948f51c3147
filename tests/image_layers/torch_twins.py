"""Runs a generated layer beside the torch module that it was loaded from."""

import torch
from torch import nn

from support import generated_class, relative_error

ROWS = {"shape": [1, 2], "parallel": {"height": 1}}
STEPS = {"shape": [1, 2], "parallel": {"sequence": 1}}
CHANNELS = {"shape": [1, 2], "parallel": {"tensor": 1}}


def trained(module):
    """With statistics and affine weights that are not the identity."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and (tensor.ndim == 1 or name.endswith(("alpha", "weight_g", "original0"))):
            tensor.uniform_(0.5, 1.5)
    return module.eval()


def loaded(fields, mesh, module, device):
    return generated_class(fields, mesh).from_torch(module, device)


def error_of(layer, module):
    x = torch.randn(layer.CASES[0].input.shape)
    return relative_error(layer.gather_output(layer(layer.shard_input(x))), module(x.movedim(-1, 1)).movedim(1, -1))


class Block(nn.Module):
    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)
