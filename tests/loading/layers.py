"""Small layers, and weights for them, that the tests of loading share."""

import torch

from support import generated_class, module_plan

MESH = {"shape": [1, 2], "parallel": {"tensor": 1}}
ATTENTION = {"kind": "attention", "input": [1, 20, 60], "heads": 3, "kv_heads": 1, "bias": True}
CONV = {"kind": "conv2d", "input": [1, 16, 16, 32], "out_channels": 32, "kernel_size": 3, "padding": 1}
MLP = {"kind": "mlp", "input": [1, 32, 64], "hidden_features": 64, "gated": True}
DECODER = {"kind": "vae_decoder", "input": [1, 8, 8, 4], "block_out_channels": [32], "norm_num_groups": 4}
DIFFUSERS = {"q_proj": "to_q", "k_proj": "to_k", "v_proj": "to_v", "o_proj": "to_out.0"}
BLOCKS = {
    "kind": "sequential",
    "input": [1, 20, 60],
    "repeat": 2,
    "layers": {"0": {"kind": "layer_norm"}, "attn": {"kind": "attention", "heads": 3, "bias": True, "keys": DIFFUSERS}},
}


def built(module, mesh=MESH, **top):
    return generated_class(module, mesh, **top)


def random_state(module):
    return {
        tensor.key: torch.randn(tensor.shape) / torch.Size(tensor.shape[1:]).numel() ** 0.5
        for tensor in module_plan(module).checkpoint
    }


def input_of(layer):
    return torch.randn(layer.CASES[0].input.shape, generator=torch.Generator().manual_seed(1))


def result_of(layer):
    return layer.gather_output(layer(layer.shard_input(input_of(layer))))


def randomised(module):
    """Libraries start biases at 0 and norms at 1, which would hide a lost one."""
    for parameter in module.parameters():
        parameter.normal_(0, parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.7)
    return module.eval()
