import ast

import pytest
import torch
from diffusers import AutoencoderKL

import decoder_sweep
from shardwright.emit import render_package
from shardwright.errors import ShardwrightError
from shardwright.testing import mock_mesh
from shardwright.verify.check import check_module
from support import import_plan, module_plan, plan_of, relative_error

SMALL = {"block_out_channels": [32, 64, 64], "layers_per_block": 1, "norm_num_groups": 8}
SD35 = {"kind": "vae_decoder", "block_out_channels": [128, 256, 512, 512], "layers_per_block": 2}
MIB = 2**20


def autoencoder(config, latent_channels=4):
    torch.manual_seed(0)
    blocks = len(config["block_out_channels"])
    types = {"down_block_types": ["DownEncoderBlock2D"] * blocks, "up_block_types": ["UpDecoderBlock2D"] * blocks}
    model = AutoencoderKL(latent_channels=latent_channels, **types, **config).eval()
    for name, parameter in model.decoder.named_parameters():
        if "norm" in name or name.endswith("bias"):  # as initialised, these could be dropped or swapped unnoticed
            parameter.data += 0.2 * torch.randn_like(parameter)
        elif "to_q" in name or "to_k" in name:  # and the attention would be uniform
            parameter.data *= 3
    return model


def decode(module, mesh, state, latents, **options):
    """`latents` are in torch's order, [N, C, H, W], as are the results."""
    shapes = [list(latent.permute(0, 2, 3, 1).shape) for latent in latents]
    decoder_class = import_plan(plan_of({"kind": "vae_decoder", "input": shapes, **module}, mesh)).Layer
    with mock_mesh("t3k", mesh["shape"], **options) as device:
        decoder = decoder_class(device)
        decoder.load_torch_state_dict(state)
        images = (decoder(decoder.shard_input(latent.permute(0, 2, 3, 1))) for latent in latents)
        return [decoder.gather_output(image).permute(0, 3, 1, 2).float() for image in images]


@pytest.mark.parametrize(
    "mesh",
    [
        {"shape": [1, 4], "parallel": {"tensor": 1}},
        {"shape": [1, 4], "parallel": {"height": 1}},
        {"shape": [2, 4], "parallel": {"height": 0, "width": 1}},
        {"shape": [2, 4], "parallel": {"tensor": 0, "height": 1}, "sync": "buffer"},
    ],
    ids=["channels", "height", "height-by-width", "mixed"],
)
@torch.no_grad()
def test_it_matches_diffusers_for_even_and_uneven_latents_at_once(mesh):
    decoder = autoencoder(SMALL).decoder
    latents = [torch.randn(1, 4, 8, 32), torch.randn(2, 4, 9, 13)]
    for latent, image in zip(latents, decode(SMALL, mesh, decoder.state_dict(), latents), strict=True):
        assert relative_error(image, decoder(latent)) < 0.05


@torch.no_grad()
def test_it_matches_diffusers_where_large_convs_are_streamed():
    mesh, latent = {"shape": [1, 2], "parallel": {"height": 1}, "l1_reserve": 1_200_000}, torch.randn(1, 4, 64, 64)
    config = {**SMALL, "mid_block_add_attention": False}
    plan = plan_of({"kind": "vae_decoder", "input": [1, 64, 64, 4], **config}, mesh)
    assert "conv3d(" in render_package(plan, formatted=False)["mesh.py"]
    decoder = autoencoder(config).decoder
    (image,) = decode(config, mesh, decoder.state_dict(), [latent], l1_reserve=mesh["l1_reserve"])
    assert relative_error(image, decoder(latent)) < 0.05


@torch.no_grad()
def test_without_rounding_it_is_exact_and_takes_a_whole_autoencoder_with_old_attention_names():
    config = {"block_out_channels": [12, 24], "layers_per_block": 1, "norm_num_groups": 3}
    model, latent = autoencoder(config), torch.randn(1, 4, 7, 10)
    state = model.state_dict()
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        state = {key.replace(new, old): tensor for key, tensor in state.items()}
    mesh = {"shape": [2, 2], "parallel": {"width": 0, "tensor": 1}}
    (image,) = decode({**config, "post_quant_conv": True}, mesh, state, [latent], rounding=False)
    assert relative_error(image, model.decode(latent).sample) < 1e-4


@torch.no_grad()
def test_a_trained_decoder_matches_diffusers():
    try:
        model = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").eval()
    except OSError as error:
        pytest.skip(f"stabilityai/sd-vae-ft-mse cannot be downloaded: {str(error)[:80]}")
    ramp = torch.linspace(-1, 1, 96)
    picture = torch.stack(torch.broadcast_tensors(ramp, ramp[:, None], (8 * ramp * ramp[:, None]).sin()))[None]
    latent = model.encode(picture).latent_dist.mode()
    (image,) = decode({**SD35, "post_quant_conv": True}, {"shape": [1, 4]}, model.state_dict(), [latent])
    assert relative_error(image, model.decode(latent).sample) < 0.05


def test_the_full_size_decoder_runs_as_planned():
    plan = plan_of({**SD35, "input": [1, 128, 128, 16]}, {"shape": [1, 4]})
    (module,) = plan.meshes[0].modules
    with mock_mesh("t3k", (1, 4), values=False, l1_reserve=16384) as device:
        (result,) = check_module(import_plan(plan).Layer, plan.meshes[0], device)
    assert result.passed, result
    # The hand-written layout takes 1,485 programs and 3,828 MiB.
    assert result.programs == module.cases[0].programs < 1485 / 2
    assert result.received_bytes == module.cases[0].received_bytes < 3828 / 100 * MIB
    assert 1 <= module.peak_dram_bytes(module.cases[0]) / result.peak_dram_bytes < 1.1


@pytest.mark.parametrize("index", range(3))
def test_random_decoders_run_within_their_predicted_dram(index):
    assert decoder_sweep.faults("t3k", *decoder_sweep.random_trial("t3k", 0, index, most_side=40)) == []


def test_repeated_blocks_share_a_class_and_keep_the_checkpoints_names():
    code = render_package(plan_of({**SD35, "input": [1, 128, 128, 16]}, {"shape": [1, 4]}), formatted=False)["mesh.py"]
    classes = [node.name for node in ast.parse(code).body if isinstance(node, ast.ClassDef)]
    assert sum("Resnet" in name for name in classes) == 5  # of 14 blocks
    assert all(f"self.{name} = " in code for name in ("conv_in", "mid_block", "up_blocks", "upsamplers", "conv_out"))


def test_a_longer_name_in_convs_wins_field_by_field():
    pins = {
        "all": {"act_block_h": 32, "op": "conv2d"},
        "up_blocks.2": {"slices": {"count": 2}},
        "up_blocks.2.resnets.1.conv2": {"slices": {"count": 4}},
    }
    (case,) = module_plan({"kind": "vae_decoder", "input": [1, 32, 32, 4], **SMALL, "convs": pins}).cases
    plans = {
        path: layer.facts[0].plan for path, layer in case.walk() if layer.kind == "conv2d" and "shortcut" not in path
    }
    assert {plan.act_block_h for plan in plans.values()} == {32}
    assert [plan.slice_count for path, plan in plans.items() if path.startswith("up_blocks.2")] == [2, 2, 2, 4]
    assert plans["conv_out"].slice_count == 1


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"norm_num_groups": 5}, "5 groups do not divide 32 channels"),
        ({"convs": {"up_block.0": {"split": "out"}}}, "Did you mean `up_blocks.0`"),
        ({"convs": {"conv_in": {"slices": {"count": 99, "direction": "width"}}}}, r"`Layer\.conv_in`"),
    ],
)
def test_mistakes_are_refused_with_their_cause(fields, complaint):
    with pytest.raises(ShardwrightError, match=complaint):
        plan_of({"kind": "vae_decoder", "input": [1, 32, 32, 4], **SMALL, **fields})
