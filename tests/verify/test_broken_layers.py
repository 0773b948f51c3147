"""Each check fails on a layer with the fault that it is there to find."""

import pytest
import torch
import ttnn

from runtime.samples import CONV, HEIGHT, TENSOR
from shardwright.testing import mock_mesh
from shardwright.verify.check import check_module
from support import import_plan, plan_of

NORM = {"kind": "rms_norm", "input": [1, 32, 128], "eps": 1e-5}


@pytest.fixture(scope="module")
def device():
    with mock_mesh("t3k", (1, 4)) as device:
        yield device


def failure_of(device, module, mesh, *, edit=None, forward=None, prepare=None):
    """`forward` stands in for the layer's, and is given it. `prepare` edits the converted weights."""
    plan = plan_of(module, mesh)
    sound = import_plan(plan, edit).Layer

    class Layer(sound):
        def forward(self, x):
            return forward(super().forward, x) if forward else super().forward(x)

        def _prepare_torch_state(self, state):
            super()._prepare_torch_state(state)
            if prepare and state:
                prepare(state)

    (result,) = check_module(Layer, plan.meshes[0], device)
    assert result.checked == (() if result.failure else ("fit", "hazards", "values"))
    return result.failure


def replacing(old, new):
    def edit(text):
        assert old in text
        return text.replace(old, new)

    return edit


@pytest.mark.parametrize(
    ("module", "mesh"),
    [({**CONV, "split": "in"}, TENSOR), ({**CONV, "split": "out"}, TENSOR), (CONV, HEIGHT), (NORM, TENSOR)],
)
def test_the_layers_are_sound_until_they_are_broken(device, module, mesh):
    assert failure_of(device, module, mesh) is None


def test_the_bias_on_every_chip(device):
    """Four partial sums that each had the bias add it four times."""
    failure = failure_of(device, {**CONV, "split": "in"}, TENSOR, prepare=lambda state: state["bias"].mul_(4))
    assert "in the cold call, the result differs from torch: its relative error is" in failure


def test_swapped_shards(device):
    def swap(state):
        state["weight"] = state["weight"].unflatten(0, (4, -1))[[0, 1, 3, 2]].flatten(0, 1)

    assert "relative error" in failure_of(device, {**CONV, "split": "out"}, TENSOR, prepare=swap)


def test_a_wrong_scale(device):
    assert "relative error is 2.6" in failure_of(device, NORM, TENSOR, forward=lambda f, x: ttnn.multiply(f(x), 1.026))


def test_a_wrong_eps(device):
    failure = failure_of(device, NORM, TENSOR, edit=replacing("epsilon=1e-05", "epsilon=1e-06"))
    assert failure.startswith("in another warm call, the result differs")


def test_a_norm_that_uses_each_chips_own_statistics(device):
    def local(_, x):
        return ttnn.rms_norm(x, epsilon=1e-5)

    plan = plan_of({**NORM, "input": [1, 32, 32768], "input_placement": "sharded"}, TENSOR)
    layer_class = type("Layer", (import_plan(plan).Layer,), {"forward": local})
    (result,) = check_module(layer_class, plan.meshes[0], device, state_dict={"weight": torch.ones(32768)})
    assert result.error > 5 * result.tolerance


def test_filler_that_leaks(device):
    def unmask(text):
        return replacing("real=9, padded=12", "real=12, padded=12")(text)

    assert failure_of(device, CONV, HEIGHT, edit=unmask).startswith(
        "in a warm call with garbage in the input's padding"
    )


def test_one_wrong_replica(device):
    def spoil_last_chip(forward, x):
        return ttnn.multiply(forward(x), factors)

    mapper = ttnn.ShardTensorToMesh(device, 0)
    factors = torch.tensor([1.0, 1, 1, 2]).reshape(4, 1, 1, 1)
    factors = ttnn.from_torch(factors, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, mesh_mapper=mapper)
    failure = failure_of(device, {**CONV, "output_placement": "replicated"}, TENSOR, forward=spoil_last_chip)
    assert "the copy of the result on chip [0, 3] differs" in failure


def overwrite_input(forward, x):
    y = forward(x)
    ttnn.multiply(x, 2.0, output_tensor=x)
    return y


def upload_each_time(forward, x):
    ttnn.zeros((32, 32), device=x.device())
    return forward(x)


def synchronise(forward, x):
    ttnn.synchronize_device(x.device())
    return forward(x)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda forward, x: forward(x, free_input=True), "freed its caller's input"),
        (overwrite_input, "changed its caller's input"),
        (lambda forward, x: ttnn.to_layout(forward(x), ttnn.ROW_MAJOR_LAYOUT), "row_major layout, and promised"),
        (upload_each_time, "in a warm forward uploads"),
        (synchronise, "in a warm forward waits"),
    ],
)
def test_a_broken_promise(device, forward, message):
    assert message in failure_of(device, CONV, HEIGHT, forward=forward)


def test_the_input_as_the_result(device):
    relu = {
        "kind": "upsample",
        "input": CONV["input"],
        "scale_factor": 1,
        "output_layout": "tile",
        "input_layout": "tile",
    }
    assert "shares the memory of its caller's input" in failure_of(device, relu, HEIGHT, forward=lambda _, x: x)


def test_leaks(device):
    kept = []

    def keep_each(forward, x):
        kept.append(ttnn.clone(x))
        return forward(x)

    assert "the layer leaked 24.0 KiB of DRAM" in failure_of(device, CONV, HEIGHT, forward=keep_each)
    kept.clear()
    failure = failure_of(device, CONV, HEIGHT, forward=lambda forward, x: forward(x) if kept else keep_each(forward, x))
    assert failure == "in deallocate_weights, 24.0 KiB of DRAM stayed allocated"


def test_a_hazard_that_only_a_second_call_meets(device):
    def one_bank(text):
        text = replacing("self.semaphores.halo(1)", "self.halo")(text)
        return text.replace(
            "        self.weight =", "        self.halo = self.semaphores.halo(1)\n        self.weight ="
        )

    assert "Hazard: ttnn.experimental.neighbor_pad_async reuses a semaphore" in failure_of(
        device, CONV, HEIGHT, edit=one_bank
    )


def test_sync_host_may_synchronise(device):
    assert failure_of(device, CONV, {**HEIGHT, "sync": "host"}) is None
