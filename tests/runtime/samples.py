"""Small layers that tests of the runtime, of pipelines and of `verify` share."""

import pytest
import torch

from shardwright.testing import allocated_bytes, mock_mesh
from support import generated_class

TENSOR = {"shape": [1, 4], "parallel": {"tensor": 1}}
HEIGHT = {"shape": [1, 4], "parallel": {"height": 1}}
SHAPE = (1, 9, 32, 128)
KERNEL = {"kind": "conv2d", "out_channels": 128, "kernel_size": 3, "padding": 1}
CONV = {**KERNEL, "input": SHAPE}
# Weights on the host and on the device, a list of children, and a child whose name cannot be an attribute.
STACK = {
    "kind": "sequential",
    "input": SHAPE,
    "repeat": 2,
    "layers": {"save": KERNEL, "norm": {"kind": "group_norm", "groups": 4}},
}


@pytest.fixture
def mesh_device():
    with mock_mesh("t3k", (1, 4)) as device:
        yield device


def conv_state(seed=0):
    torch.manual_seed(seed)
    return torch.nn.Conv2d(128, 128, 3, padding=1).state_dict()


def stack_state(seed=0):
    state = {}
    for index in range(2):
        state |= {f"{index}.save.{key}": tensor for key, tensor in conv_state(2 * seed + index).items()}
        state |= {f"{index}.norm.{key}": torch.randn(128) for key in ("weight", "bias")}
    return state


def conv_layer(device, mesh=TENSOR, **fields):
    return generated_class({**CONV, **fields}, mesh).from_state_dict(conv_state(), device)


def output_of(layer, shape=SHAPE):
    """Always for the same input."""
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    return layer.gather_output(layer(layer.shard_input(x)))


def dram_in_use(device):
    """Without what ttnn's cached programs hold."""
    device.clear_program_cache()
    return allocated_bytes(device)
