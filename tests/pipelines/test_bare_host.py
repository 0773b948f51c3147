"""Releases of tt_dit differ, so generated layers lean on no more of it than `bare_host` has."""

import pytest
import torch

from pipelines import bare_host
from runtime.samples import STACK, TENSOR, dram_in_use, output_of, stack_state
from support import generated_class

HOST = {"host": "tt_dit", "host_import": bare_host.__name__}


def test_a_layers_whole_life(mesh_device, tmp_path):
    expected = output_of(generated_class(STACK, TENSOR).from_state_dict(stack_state(), mesh_device))
    parent, empty = bare_host.Module(), dram_in_use(mesh_device)
    parent.stack = generated_class(STACK, TENSOR, **HOST)(mesh_device)
    parent.stack.load_torch_state_dict(stack_state(seed=1))
    assert not torch.equal(output_of(parent.stack), expected)
    parent.load_torch_state_dict({f"stack.{key}": tensor for key, tensor in stack_state().items()})
    assert torch.equal(output_of(parent.stack), expected)
    parent.save(tmp_path)
    parent.deallocate_weights()
    assert dram_in_use(mesh_device) == empty
    parent.load(tmp_path)
    assert torch.equal(output_of(parent.stack), expected)

    parent.stack = generated_class({**STACK, "weight_dtype": "float32"}, TENSOR, **HOST)(mesh_device)
    with pytest.raises(ValueError, match="another layout"):
        parent.load(tmp_path)
