import json
import os
import sys

import pytest
import torch

from runtime.samples import (
    CONV,
    HEIGHT,
    STACK,
    TENSOR,
    conv_layer,
    conv_state,
    dram_in_use,
    output_of,
    stack_state,
)
from support import generated_class


def stack(device, seed=0, mesh=TENSOR):
    return generated_class(STACK, mesh).from_state_dict(stack_state(seed), device)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mesh", [TENSOR, HEIGHT])
def test_a_fresh_layer_gives_the_same_values_from_saved_weights(mesh_device, tmp_path, mesh):
    saved = stack(mesh_device, mesh=mesh)
    saved.save(tmp_path / "new" / "cache")
    layer = type(saved)(mesh_device)
    layer.load(str(tmp_path / "new" / "cache"))
    assert layer.is_loaded()
    assert torch.equal(output_of(layer), output_of(saved))


def test_saving_again_replaces_the_save_and_spares_its_neighbours(mesh_device, tmp_path):
    old, new = stack(mesh_device), stack(mesh_device, 1)
    expected = output_of(old)
    (tmp_path / "notes.txt").write_text("mine")
    old.save(tmp_path, prefix="a.")
    old.save(tmp_path)
    old.load(tmp_path)  # its weights on the host now map the files that the next save removes
    count = len(files_in(tmp_path))
    new.save(tmp_path)
    assert len(files_in(tmp_path)) == count
    assert torch.equal(output_of(old), expected)
    old.load(tmp_path)
    assert torch.equal(output_of(old), output_of(new))
    new.load(tmp_path, prefix="a.")
    assert torch.equal(output_of(new), expected)


def test_loading_frees_the_prepared_weights(mesh_device, tmp_path):
    layer = conv_layer(mesh_device)
    layer.save(tmp_path)
    unprepared = dram_in_use(mesh_device)
    layer.warm_up()
    layer.load(tmp_path)
    assert dram_in_use(mesh_device) == unprepared


def test_the_layout_hash_follows_the_weights_and_not_the_input():
    def layout(mesh=TENSOR, **fields):
        return generated_class({**CONV, "split": "out", **fields}, mesh).LAYOUT_HASH

    assert layout() == layout(input=(2, 64, 64, 128))
    others = [layout(split="in"), layout(weight_dtype="float32"), layout({**TENSOR, "shape": [1, 2]})]
    assert len({layout(), *others}) == 4


def test_another_layout_is_refused(mesh_device, tmp_path):
    saved, layer = conv_layer(mesh_device, split="in"), conv_layer(mesh_device, split="out")
    saved.save(tmp_path)
    with pytest.raises(ValueError, match=f"another layout.*{saved.LAYOUT_HASH}.*{layer.LAYOUT_HASH}.*`save` them"):
        layer.load(tmp_path)


def test_a_damaged_save_is_refused_before_anything_is_overwritten(mesh_device, tmp_path):
    layer = stack(mesh_device)
    before = output_of(layer)
    stack(mesh_device, 1).save(tmp_path)
    record, last = tmp_path / "shardwright.json", max(tmp_path.rglob("*.tensorbin"))
    whole, contents = last.read_bytes(), json.loads(record.read_text())
    for path, content, message in [
        (last, None, "cannot be read"),
        (last, whole[:-64], "cut short or damaged"),
        (last, whole[:-1] + bytes([whole[-1] ^ 1]), "cut short or damaged"),
        (record, None, "shardwright.json cannot be read"),
        (record, b'{"format": 1, "lay', "shardwright.json is damaged"),
        (record, b"[]", "shardwright.json is damaged"),
        (record, json.dumps({**contents, "files": 3}).encode(), "shardwright.json is damaged"),
        (record, json.dumps({**contents, "format": 3}).encode(), "in format 3, and this code reads 1 and 2"),
    ]:
        original = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            layer.load(tmp_path)
        path.write_bytes(original)
    with pytest.raises(ValueError, match="cannot be read"):
        layer.load(tmp_path / "absent")
    assert torch.equal(output_of(layer), before)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_an_interrupted_save_leaves_the_old_one_or_none(mesh_device, tmp_path, fault):
    def write_half(path):
        path.write_bytes(b"half")
        raise fault

    stack(mesh_device).save(tmp_path / "old")
    before, layer = files_in(tmp_path), stack(mesh_device, 1)
    layer.layers[1].layer_save.bias.save = write_half
    for name in ("old", "new"):
        with pytest.raises(fault):
            layer.save(tmp_path / name)
    assert (files_in(tmp_path), os.listdir(tmp_path)) == (before, ["old"])


def test_a_killed_save_leaves_the_old_one_and_the_next_clears_up(mesh_device, tmp_path, monkeypatch):
    """A killed process cleans nothing up."""
    old, layer = stack(mesh_device), stack(mesh_device, 1)
    old.save(tmp_path)
    count = len(files_in(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("shutil.rmtree", lambda *_, **__: None)
        patch.setattr(layer.layers[1].layer_save.bias, "save", lambda _: sys.exit())
        layer.save(tmp_path)
    assert len(files_in(tmp_path)) > count
    layer.load(tmp_path)
    assert torch.equal(output_of(layer), output_of(old))
    layer.save(tmp_path)
    assert len(files_in(tmp_path)) == count


def test_one_parent_holds_layers_of_several_packages_and_a_parameter_of_its_own(mesh_device, tmp_path):
    def parent(size=32):
        first, second = generated_class(CONV, TENSOR), generated_class(CONV, HEIGHT)
        runtime = sys.modules[first.__module__].runtime
        module = runtime.Module()
        module.first, module.second = first(mesh_device), second(mesh_device)
        module.own = runtime.Parameter(total_shape=(1, size), device=mesh_device)
        return module

    saved, loaded = parent(), parent()
    state = {f"{name}.{key}": tensor for name in ("first", "second") for key, tensor in conv_state().items()}
    saved.load_torch_state_dict({**state, "own": torch.ones(1, 32)})
    saved.save(tmp_path)
    loaded.load(tmp_path)
    assert torch.equal(output_of(loaded.second), output_of(saved.second))
    with pytest.raises(ValueError, match=r"another layout \(own is \(\(1, 32\)"):
        parent(size=64).load(tmp_path)


def test_two_first_saves_at_once(mesh_device, tmp_path):
    layer, cache = conv_layer(mesh_device), tmp_path / "cache"
    save_bias = layer.bias.save

    def let_another_save_finish_first(path):
        cache.mkdir(exist_ok=True)
        (cache / "other.shardwright.json").touch()
        save_bias(path)

    layer.bias.save = let_another_save_finish_first
    layer.save(cache)
    layer.load(cache)
    assert os.listdir(tmp_path) == ["cache"]
