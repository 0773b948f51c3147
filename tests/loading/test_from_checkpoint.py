import json
import os
import weakref

import pytest
import safetensors
import torch
from diffusers import AutoencoderKL
from safetensors.torch import save_file

from loading.layers import BLOCKS, CONV, DECODER, built, random_state, result_of


def under(prefix, state):
    return {f"{prefix}.{name}": tensor.clone() for name, tensor in state.items()}


def save_shards(state, folder):
    """Each layer's tensors are spread over both."""
    files = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(state)}
    for file in set(files.values()):
        save_file({name: tensor for name, tensor in state.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def test_shards_load_one_layer_at_a_time(device, tmp_path, monkeypatch):
    module = BLOCKS | {"repeat": 4}
    layer_class, state = built(module), {name: tensor.bfloat16() for name, tensor in random_state(module).items()}
    save_shards(under("model.layers", state) | {"lm_head.weight": torch.ones(2)}, tmp_path)
    events, real = [], safetensors.safe_open

    class Watched:
        def __init__(self, *arguments):
            self.file = real(*arguments)
            self.keys, self.get_slice = self.file.keys, self.file.get_slice

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.__exit__(None, None, None)

        def get_tensor(self, name):
            tensor = self.file.get_tensor(name)
            events.append(1)
            weakref.finalize(tensor, events.append, -1)
            return tensor

    monkeypatch.setattr(safetensors, "safe_open", Watched)
    layer = layer_class.from_checkpoint(str(tmp_path), device)
    assert torch.equal(result_of(layer), result_of(layer_class.from_state_dict(state, device)))
    assert events.count(1) == len(state)
    assert torch.tensor(events).cumsum(0).max() <= 3


def test_the_decoder_of_a_whole_autoencoder(device, tmp_path):
    vae, layer_class = (
        AutoencoderKL(block_out_channels=[32], norm_num_groups=4),
        built(DECODER | {"post_quant_conv": True}),
    )
    vae.save_pretrained(tmp_path)
    expected = result_of(layer_class.from_torch(vae, device))
    assert torch.equal(result_of(layer_class.from_checkpoint(tmp_path, device)), expected)


def test_a_place_is_never_guessed(device, tmp_path):
    layer_class, second, path = built(CONV), random_state(CONV), tmp_path / "model.safetensors"
    save_file(under("a", random_state(CONV)) | under("b", second | {"gain": torch.ones(1)}), path)
    with pytest.raises(ValueError, match=r"under `a`, `b`\. Choose one with `prefix`"):
        layer_class.from_checkpoint(path, device)
    with pytest.raises(ValueError, match=r"unexpected b\.gain.*`allow_extra=True`"):
        layer_class.from_checkpoint(path, device, prefix="b")
    with pytest.raises(ValueError, match=r"lacks c\.weight, c\.bias"):
        layer_class.from_checkpoint(path, device, prefix="c")
    layer = layer_class.from_checkpoint(path, device, prefix="b.", allow_extra=True)
    assert torch.equal(result_of(layer), result_of(layer_class.from_state_dict(second, device)))


def test_files_that_cannot_be_used(device, tmp_path):
    layer_class, state, path = built(CONV), random_state(CONV), tmp_path / "model.safetensors"

    def refused(message, at=path):
        with pytest.raises(ValueError, match=message):
            layer_class.from_checkpoint(at, device)

    refused("cannot read the checkpoint")
    refused("has no safetensors file", tmp_path)
    save_file(under("conv", state | {"bias": torch.ones(3)}), path)
    refused(r"`conv\.bias` of shape \[32\], and this one is \[3\]")
    save_file(state | {"weight": state["weight"].to(torch.float8_e4m3fn)}, path)
    refused("`weight` for Layer is F8_E4M3, and quantised")
    os.truncate(path, path.stat().st_size - 1)
    refused("cannot read the checkpoint.*download is whole")
