"""A subclass can add children and parameters of its own, which the host loads as under any parent."""

import importlib
from pathlib import Path

import pytest
import torch

from loading.layers import MESH, MLP, random_state, result_of
from support import import_plan, plan_of

OWN = {"adapter.gain": torch.ones(1, 64), "gain": torch.ones(1, 64)}


@pytest.fixture(params=["standalone", "tt_dit"])
def classes(request, device, monkeypatch):
    """The host, the generated class and a subclass."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "pipeline")
    top = {"host": "tt_dit", "host_import": "tiny_dit"} if request.param == "tt_dit" else {}
    generated = import_plan(plan_of(MLP, MESH, **top))
    host = importlib.import_module("tiny_dit") if top else generated.runtime

    class Adapter(host.Module):
        forward = None

        def __init__(self):
            super().__init__()
            self.gain = host.Parameter(total_shape=[1, 64], device=device)

    class Adapted(generated.Layer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.adapter = Adapter()
            self.gain = host.Parameter(total_shape=[1, 64], device=device)

    return host, generated.Layer, Adapted


def test_they_load_with_the_generated_weights(device, classes):
    host, plain, adapted = classes
    state, parent = random_state(MLP), type("Parent", (host.Module,), {"forward": None})()
    parent.mlp = adapted(device)
    parent.load_torch_state_dict({f"mlp.{name}": tensor for name, tensor in (state | OWN).items()})
    for layer in (parent.mlp, adapted.from_state_dict(state | OWN, device)):
        assert layer.is_loaded() and result_of(layer).equal(result_of(plain.from_state_dict(state, device)))


def test_what_they_lack_is_reported(device, classes):
    state, layer = random_state(MLP) | {"adapter.other": torch.ones(1)}, classes[2](device)
    with pytest.raises((ValueError, RuntimeError), match=r"adapter\.gain"):
        layer.load_torch_state_dict(state)
    del state["down_proj.weight"], state["down_proj.bias"]
    missing, unexpected = layer.load_torch_state_dict(state, strict=False)
    assert (set(missing), unexpected) == ({"down_proj.weight", "down_proj.bias", *OWN}, ["adapter.other"])
