"""Weights that would give wrong numbers, and the names that errors use."""

import importlib
import sys
import warnings
from pathlib import Path

import pytest
import torch

from loading.layers import ATTENTION, CONV, DIFFUSERS, MLP, built, random_state, result_of
from shardwright.testing import mock_mesh


class Wrapped(torch.Tensor):
    """As torchao's tensors, which claim the dtype of the values that they stand for."""

    def __tensor_flatten__(self):
        return [], None


@pytest.mark.parametrize(
    "change",
    [
        *({"weight": torch.ones(32, 32, 3, 3).to(dtype)} for dtype in (torch.int8, torch.int32, torch.float8_e4m3fn)),
        {"weight": torch.ones(32, 32, 3, 3).as_subclass(Wrapped)},
        {"weight_scale": torch.ones(32)},
    ],
)
def test_quantised_weights(device, change):
    state = random_state(CONV)
    layer = built(CONV).from_state_dict(state, device)
    before = result_of(layer)
    for load in (layer.update_weights, lambda state: layer.load_torch_state_dict(state, strict=False)):
        with pytest.raises(ValueError, match=r"`weight` for Layer is .* quantised weights cannot be loaded\. Dequant"):
            load(random_state(CONV) | change)
    assert torch.equal(result_of(layer), before)


def test_packed_weights_under_other_names(device):
    with pytest.raises(ValueError, match="These weights are quantised"):
        built(CONV).from_state_dict({"qweight": torch.ones(4, dtype=torch.int32), "bias": torch.ones(32)}, device)


def test_weights_on_meta_warn_outside_fit_checks():
    layer_class, conv = built(CONV), torch.nn.Conv2d(32, 32, 3, padding=1, device="meta")
    with mock_mesh("t3k", (1, 2)) as device, pytest.warns(UserWarning, match="`meta` device have no values.*weight"):
        layer_class.from_torch(conv, device)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with mock_mesh("t3k", (1, 2), values=False) as device:
            layer_class.from_torch(conv, device)


@pytest.fixture(params=["tt_dit", "standalone"])
def parent(request, device, monkeypatch):
    """Written by hand, with a generated attention as `attn`."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "pipeline")
    host = {"host": "tt_dit", "host_import": "tiny_dit"} if request.param == "tt_dit" else {}
    layer_class = built(ATTENTION | {"keys": DIFFUSERS}, **host)
    base = importlib.import_module("tiny_dit") if host else sys.modules[layer_class.__module__].runtime
    module = type("Parent", (base.Module,), {"forward": None})()
    module.attn = layer_class(device)
    return module


@pytest.mark.parametrize("absent", ["to_k.weight", "to_out.0.weight"])
def test_a_parent_reports_the_checkpoints_names(parent, absent):
    state = {f"attn.{name}": tensor for name, tensor in random_state(ATTENTION | {"keys": DIFFUSERS}).items()}
    with pytest.raises(ValueError, match=rf"lacks (attn\.)?{absent}") as caught:
        parent.load_torch_state_dict({name: tensor for name, tensor in state.items() if name != f"attn.{absent}"})
    assert "_weight" not in str(caught.value)


def test_a_lenient_parent_reports_what_it_drops(parent):
    _, unexpected = parent.load_torch_state_dict({"attn.to_q.weight": torch.ones(60, 60)}, strict=False)
    assert unexpected == ["attn.to_q.weight"]


def test_a_save_under_other_keys(device, tmp_path):
    before, after = (
        {"kind": "sequential", "layers": {"mlp": MLP | {"keys": {"gate_proj": gate, "up_proj": up}}}}
        for gate, up in (("w3", "w1"), ("w1", "w3"))
    )
    built(before).from_state_dict(random_state(before), device).save(tmp_path)
    layer = built(after)(device)
    with pytest.raises(ValueError, match="saved under other `keys`"):
        layer.load(tmp_path)
    assert not layer.is_loaded()
    built(before)(device).load(tmp_path)


def test_a_save_of_another_checkpoint(device, tmp_path):
    layer = built(MLP).from_state_dict(random_state(MLP), device)
    layer.save(tmp_path / "tagged", tag="base")
    layer.save(tmp_path / "plain")
    for folder, found in (("tagged", "the tag 'base'"), ("plain", "no tag")):
        with pytest.raises(ValueError, match=f"they have {found}, and not 'tuned'"):
            layer.load(tmp_path / folder, tag="tuned")
    layer.load(tmp_path / "tagged", tag="base")
    layer.load(tmp_path / "tagged")
