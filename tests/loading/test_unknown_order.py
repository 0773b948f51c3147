"""A manifest that does not show a fused tensor's order generates, and reading that tensor asks for the order."""

from pathlib import Path

import pytest
import yaml
from safetensors.torch import save_file

from loading.layers import ATTENTION, MESH, MLP, built, random_state, result_of
from support import verified

GATED = MLP | {"keys": {"gate_proj": "fc1", "up_proj": "fc1", "down_proj": "fc2"}}
NEOX = ATTENTION | {"keys": {"qkv_proj": "query_key_value"}}
NESTED = {"kind": "sequential", "input": MLP["input"], "repeat": 2, "layers": {"mlp": GATED}, "keys": {"1.mlp": "last"}}
QUESTIONS = [
    (GATED, "`order: [up_proj, gate_proj]`"),
    (NEOX, "`interleave: <kv_heads>`"),
    (NESTED, "give `gate_up_proj` its `name`"),
]


@pytest.mark.parametrize(("module", "advice"), QUESTIONS)
def test_commands_warn_until_they_read_the_tensor(cli, module, advice):
    manifest = {"version": 1, "name": "demo", "meshes": {"one": {"system": "n150"}}, "modules": {"Block": module}}
    Path("demo.yaml").write_text(yaml.safe_dump(manifest))
    save_file(random_state(module), "model.safetensors")
    for arguments, status in [
        (["generate", "demo.yaml"], 0),
        (["check-weights", "demo.yaml", "model.safetensors"], 1),
        (["verify", "demo.yaml", "--checkpoint", "model.safetensors"], 2),
    ]:
        run = cli(*arguments)
        assert run.exit_code == status and advice in run.output, run.output


@pytest.mark.parametrize(("module", "advice"), QUESTIONS)
def test_loading_asks_for_the_order(device, tmp_path, module, advice):
    state, layer = random_state(module), built(module)(device)
    save_file(state, tmp_path / "model.safetensors")
    for load in (
        lambda: layer.load_torch_state_dict(state, strict=False),
        lambda: layer.update_weights(state),
        lambda: layer.from_checkpoint(tmp_path, device),
    ):
        with pytest.raises(ValueError, match="nothing shows in which order") as refusal:
            load()
        assert advice in str(refusal.value) and not layer.is_loaded()


def test_the_parts_load_under_our_own_names(device):
    state = random_state(MLP)
    assert result_of(built(GATED).from_state_dict(state, device)).equal(
        result_of(built(MLP).from_state_dict(state, device))
    )


@pytest.mark.parametrize("module", [GATED, NEOX, NESTED])
def test_verify_needs_no_order_for_weights_that_it_makes_up(module):
    verified(module, MESH)
