import subprocess
import sys
from pathlib import Path

import pytest
import torch
import ttnn

from runtime.samples import (
    CONV,
    HEIGHT,
    SHAPE,
    STACK,
    TENSOR,
    conv_layer,
    conv_state,
    dram_in_use,
    output_of,
    stack_state,
)
from shardwright.testing import Hazard, allocated_bytes, measure, mock_mesh, warm
from support import generated_class


def fill(device, name, leave):
    """A tensor that takes all of a memory but `leave` bytes of each bank."""
    memory = getattr(ttnn, f"{name}_MEMORY_CONFIG")
    view = ttnn.get_memory_view(device, memory.buffer_type)
    pages = (view.largest_contiguous_bytes_free_per_bank - leave) // 4096
    shape = ttnn.Shape([view.num_banks * pages, 1024])
    return ttnn.allocate_tensor_on_device(shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, device, memory)


@pytest.mark.parametrize(
    ("memory", "advice"),
    [("L1", "L1.*`l1_reserve`"), ("DRAM", "DRAM.*`dram_reserve`")],
)
def test_out_of_memory_names_the_layer_the_shape_the_mesh_and_the_field(mesh_device, memory, advice):
    layer = generated_class(STACK, TENSOR).from_state_dict(stack_state(), mesh_device)
    x = layer.shard_input(torch.zeros(SHAPE))
    hog = fill(mesh_device, memory, leave=4096)
    where = r"Layer on mesh `mesh`, with input \[1, 9, 32, 128\], .*Conv, with \[.*\] on each chip,"
    with pytest.raises(RuntimeError, match=f"{where}.* ran out of {advice}") as caught:
        layer(x)
    assert type(caught.value.__cause__) is RuntimeError
    ttnn.deallocate(hog)
    assert layer.gather_output(layer(x)).shape == SHAPE


def test_out_of_l1_small():
    with mock_mesh("t3k", (1, 4), l1_small_size=0) as device:
        layer = conv_layer(device, config_tensors="l1_small")
        with pytest.raises(RuntimeError, match=r"ran out of L1_SMALL.*`l1_small_size`"):
            output_of(layer)


def test_out_of_memory_while_loading_and_uploading(mesh_device):
    layer = generated_class({"kind": "linear", "input": [1, 512, 512], "out_features": 512}, TENSOR)(mesh_device)
    _hog = fill(mesh_device, "DRAM", leave=0)
    with pytest.raises(RuntimeError, match=r"Layer on mesh `mesh`, uploading an input .* ran out of DRAM"):
        layer.shard_input(torch.zeros(1, 512, 512))
    with pytest.raises(RuntimeError, match="Layer on mesh `mesh`, loading its weights, ran out of DRAM"):
        layer.load_torch_state_dict(torch.nn.Linear(512, 512).state_dict())


def test_weights_are_prepared_once_for_each_shape(mesh_device):
    shapes = [SHAPE, (1, 4, 64, 128)]
    layer = conv_layer(mesh_device, input=shapes)
    with measure(mesh_device, graph=False) as measured:
        for shape in 3 * shapes:
            output_of(layer, shape)
    assert measured.calls.count("prepare_conv_weights") == 2


def test_reloading_frees_the_prepared_weights_and_the_new_ones_count(mesh_device):
    layer = conv_layer(mesh_device)
    unprepared = dram_in_use(mesh_device)
    first = output_of(layer)
    assert dram_in_use(mesh_device) > unprepared
    layer.load_torch_state_dict(conv_state(1))
    assert dram_in_use(mesh_device) == unprepared
    assert not torch.equal(output_of(layer), first)


def test_later_changes_to_the_torch_weights_do_not_reach_the_layer(mesh_device):
    layer_class, state = generated_class({**CONV, "weight_dtype": "float32"}, HEIGHT), conv_state()
    layer = layer_class.from_state_dict(state, mesh_device)
    state["weight"].zero_()
    assert torch.equal(output_of(layer), output_of(layer_class.from_state_dict(conv_state(), mesh_device)))


@pytest.mark.parametrize("mesh", [{**TENSOR, "sync": "buffer"}, HEIGHT])
def test_nothing_is_left_after_deallocate_weights(mesh_device, mesh):
    layer, results = generated_class(STACK, mesh)(mesh_device), []
    empty = dram_in_use(mesh_device), allocated_bytes(mesh_device, "l1")
    for _ in range(2):
        layer.load_torch_state_dict(stack_state())
        results.append(output_of(layer))
        layer.deallocate_weights()
        assert (dram_in_use(mesh_device), allocated_bytes(mesh_device, "l1")) == empty
        assert not layer.is_loaded()
    assert torch.equal(*results)


def test_the_input_is_freed_only_if_the_caller_says_so(mesh_device):
    layer = conv_layer(mesh_device, HEIGHT)
    x = layer.shard_input(torch.randn(SHAPE))
    kept = layer.gather_output(layer(x))
    assert torch.equal(layer.gather_output(layer(x, free_input=True)), kept)
    assert not x.is_allocated()


@pytest.mark.parametrize("mesh", [{**TENSOR, "sync": "buffer"}, HEIGHT])
def test_after_warm_up_no_shape_uploads_creates_synchronises_or_compiles(mesh_device, mesh):
    shapes = [SHAPE, (1, 16, 32, 128)]
    layer = generated_class({**STACK, "input": shapes}, mesh).from_state_dict(stack_state(), mesh_device)
    inputs = [layer.shard_input(torch.randn(shape)) for shape in shapes]
    with pytest.raises(Hazard, match="breaks trace capture"), warm():
        layer(inputs[0])
    layer.warm_up()
    programs = mesh_device.num_program_cache_entries()
    with warm():
        for x in 3 * inputs:
            layer(x)
    assert mesh_device.num_program_cache_entries() == programs


OUTLIVING = """
import pytest
from runtime.samples import *

def loaded(device):
    layer = generated_class(STACK, {**TENSOR, "sync": "buffer"}).from_state_dict(stack_state(), device)
    layer.warm_up()
    return layer

with mock_mesh("t3k", (1, 4)) as device:
    dropped, evicted, kept = loaded(device), loaded(device), loaded(device)
    x = kept.shard_input(torch.zeros(SHAPE))
del dropped
evicted.deallocate_weights()
with mock_mesh("t3k", (1, 4)) as device:
    fresh = loaded(device)
    with pytest.raises(ValueError, match="another mesh device"):
        kept(fresh.shard_input(torch.zeros(SHAPE)))
print("done")
"""


def test_layers_may_outlive_their_device():
    tests = Path(__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", OUTLIVING], cwd=tests, capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stdout.strip()) == (0, "done"), run.stderr
    assert "leaked" not in run.stderr
