"""`verify --against` passes the source's own manifest, and names the layer at which any other parts from it."""

import json
import re
from pathlib import Path

import pytest
import torch
import ttnn

from shardwright.errors import ShardwrightError
from shardwright.importers.source import Example
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import mock_mesh
from shardwright.verify.against.check import SourceCheck
from shardwright.verify.against.recording import Recording, least_error, sample_of
from shardwright.verify.against.request import compared_with
from shardwright.verify.packages import import_plan
from shardwright.verify.subject import subject_of
from torch_models.source_model import MANIFEST, Block

FILE = Path(__file__).with_name("source_model.py")
SOURCE = f"{FILE}:build"
ONE_SHAPE = MANIFEST.replace("[[1, 8, 8, 8], [1, 4, 8, 8]]", "[1, 8, 8, 8]")


def checked(manifest, source=SOURCE, edit=lambda layer_class: layer_class):
    plan = plan_manifest(parse_manifest(manifest))
    (mesh,) = plan.meshes
    (module,) = mesh.modules
    subject = compared_with(source, subject_of(mesh, module, "auto"), module, is_alone=True)
    layer_class = edit(getattr(import_plan(plan), module.name))
    with mock_mesh("t3k", mesh.mesh.shape) as device:
        return SourceCheck(subject, device, layer_class, lambda event: None).run(layer_class)


def test_the_command_passes_and_fails(cli, tmp_path):
    (tmp_path / "right.yaml").write_text(MANIFEST)
    (tmp_path / "wrong.yaml").write_text(ONE_SHAPE.replace("name: net", "name: wrong").replace("2 * x", "3 * x"))
    result = cli("verify", "right.yaml", "wrong.yaml", "--against", SOURCE, "--json")
    report = json.loads(result.stdout)
    first, second, wrong = report["cases"]
    assert result.exit_code == 1 and first["passed"] and second["passed"] and 0 < first["error"] < 0.01
    assert "The first layer that differs is `head`" in wrong["failure"]
    assert any(f"compared with {SOURCE}" in note for note in report["notes"])
    assert any("no call with [1, 4, 8, 8]" in note for note in report["notes"])


def test_a_source_that_cannot_be_loaded_is_bad_input(cli, tmp_path):
    (tmp_path / "net.yaml").write_text(ONE_SHAPE)
    result = cli("verify", "net.yaml", "--against", f"{FILE}:absent")
    assert result.exit_code == 2 and "it has no function `absent`" in result.stderr
    assert "leave it or --against out" in cli("verify", "net.yaml", "--against", SOURCE, "--fit-only").stderr
    with pytest.raises(ShardwrightError, match="`meta` device"):
        checked(ONE_SHAPE, f"{FILE}:build_on_meta")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("relu(up(norm(x)))", "up(norm(x))", r"differs is `blocks.0.down`.*Its input already differs"),
        ("x + down", "x - down", r"differs is `blocks.0`, by .* from the source's Block. Check its fields and its `fo"),
        ("x) + 1", "x) + 2", r"agree with the source's, up to the last, `head`: check the module's own `forward`"),
        ("{kind: layer_norm}", "{kind: layer_norm, eps: 0.1}", r"`blocks.0.norm`.*eps"),
        ("{gain: 2}", "{gain: 3}", r"planned with `gain=3`, and got 2"),
        (
            "[1, 8, 8, 8]",
            "[1, 16, 8, 8]",
            r"`image` is \[1, 8, 8, 8\] in the source's call, and was planned as \[1, 8, 16",
        ),
        ("{tokens: y}", "{logits: y}", "returns none of the module's results"),
    ],
)
def test_a_wrong_manifest_is_traced_to_its_place(old, new, message):
    (result,) = checked(ONE_SHAPE.replace(old, new))
    assert re.search(message, result.failure), result.failure


def test_a_fault_in_the_generated_code_is_traced_to_its_layer():
    def broken(layer_class):
        class Model(layer_class):
            def __init__(self, *args):
                super().__init__(*args)
                forward = self.blocks[1].up.forward
                self.blocks[1].up.__class__ = type(
                    "Doubled",
                    (type(self.blocks[1].up),),
                    {"forward": lambda _, *x, **k: ttnn.multiply(forward(*x, **k), 2)},
                )

        return Model

    (result,) = checked(ONE_SHAPE, edit=broken)
    assert "The first layer that differs is `blocks.1.up`, by 100" in result.failure, result.failure


def test_a_config_gives_random_weights_and_inputs_of_the_planned_shapes(tmp_path):
    diffusers = pytest.importorskip("diffusers")
    diffusers.AutoencoderKL(block_out_channels=(32,), norm_num_groups=8).save_config(tmp_path)
    manifest = """
        version: 1
        name: vae
        meshes: {one: {system: t3k, shape: [1, 1]}}
        modules:
          Small:
            {kind: vae_decoder, input: [1, 4, 8, 4], block_out_channels: [32], norm_num_groups: 8,
             post_quant_conv: true}
    """
    (result,) = checked(manifest, str(tmp_path / "config.json"))
    assert result.passed and 0 < result.error < 0.05, result.failure


def test_a_layer_may_be_only_a_part_of_its_namesake():
    block, x = Block(), torch.randn(1, 8, 64)
    recording = Recording(Example(block, (x,), {}))
    record, normed = recording.modules[""], block.norm(x).detach()
    branch = block.down(block.up(normed).relu()).detach()
    assert least_error(sample_of(normed), record.inputs) == recording.error_of(sample_of(branch), record) == 0
    assert recording.error_of(sample_of(2 * branch), record) > 0.5
    assert sample_of(torch.ones(1, 8).to(torch.uint32)).values.eq(1).all()  # as ids come from the chips
