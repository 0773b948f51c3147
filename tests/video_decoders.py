"""Video autoencoders of diffusers at small random configs, and their imported manifests."""

from pathlib import Path

import torch
import yaml

from shardwright.importers.config import Config
from shardwright.importers.examples import Sizes
from shardwright.importers.video import video_decoder
from shardwright.importers.writing import ModuleOptions
from shardwright.testing import mock_mesh
from shardwright.verify.packages import import_plan
from support import plan_of, relative_error

MODELS = ("wan21", "wan22", "qwen_image", "mochi")


def random_config(model, rng):
    """With how many frames and pixels a latent's each become."""
    if model == "mochi":
        in_time, in_space = rng.choice([[2, 3], [1, 2], [3, 1]]), rng.choice([[2, 2], [1, 2]])
        config = {
            "_class_name": "AutoencoderKLMochi",
            "encoder_block_out_channels": [32] * 3,
            "decoder_block_out_channels": [32, rng.choice([32, 64]), rng.choice([64, 96])],
            "layers_per_block": [rng.choice([1, 1, 2]) for _ in range(4)],
            "add_attention_block": [False] * 4,
            "latent_channels": rng.choice([4, 12]),
            "temporal_expansions": in_time,
            "spatial_expansions": in_space,
        }
        return config, in_time[0] * in_time[1], in_space[0] * in_space[1]
    in_time = rng.choice([[True, True], [False, True], [True, False]])
    config = {
        "_class_name": "AutoencoderKLQwenImage" if model == "qwen_image" else "AutoencoderKLWan",
        "base_dim": rng.choice([8, 12, 16]),
        "z_dim": rng.choice([4, 6, 16]),
        "dim_mult": rng.choice([[1, 2, 4], [1, 2, 2]]),
        "num_res_blocks": 1,
        "temperal_downsample": in_time,
    }
    if model == "wan22":
        config |= {"is_residual": True, "patch_size": 2, "in_channels": 12, "out_channels": 12}
        config["decoder_base_dim"] = rng.choice([16, 24])
        config["dim_mult"] = [1, 2, 2]  # its encoder cannot widen in its last block
    return config, 2 ** sum(in_time), 4 * config.get("patch_size", 1)


def imported(config, sizes=Sizes()):  # noqa: B008
    """The module, and the manifest's blocks."""
    lines = video_decoder(Config(Path("config.json"), dict(config)), sizes, ModuleOptions())
    document = yaml.safe_load("".join(f"{line}\n" for line in lines))
    return document["modules"]["Decoder"], document["blocks"]


def error_against_diffusers(model, rng, mesh, *, rounding, **fields):
    import diffusers

    config, in_time, in_space = random_config(model, rng)
    frames, height, width = (
        1 if model == "qwen_image" else rng.choice([3, 5]),
        rng.choice([3, 5, 7]),
        rng.choice([5, 7]),
    )
    module, blocks = imported(config, Sizes([(height * in_space, width * in_space)], [1 + (frames - 1) * in_time]))
    torch.manual_seed(rng.getrandbits(32))
    vae = getattr(diffusers, config["_class_name"]).from_config(config).eval().requires_grad_(False)
    for name, weight in vae.named_parameters():  # norms begin as ones and zeros, which would hide a lost one
        weight += 0.2 * torch.randn_like(weight) * ("norm" in name)
    z = torch.randn(module["inputs"]["z"][0]).movedim(-1, 1)
    if roles := mesh.get("parallel"):  # the planner would not split so small a video
        fields["pins"] = {"*": {"parallel": roles}}
    plan = plan_of(module | fields, mesh, blocks=blocks)
    assert not roles or _convs_are_split(plan, roles)
    decoder = import_plan(plan).Layer
    with mock_mesh("t3k", mesh["shape"], rounding=rounding) as device:
        return relative_error(decoder.from_torch(vae, device).as_torch().decode(z).sample, vae.decode(z).sample)


def _convs_are_split(plan, roles):
    dims = [("batch", "time", "height", "width").index(role) for role in roles]
    layers = (layer for _, layer in plan.meshes[0].modules[0].cases[0].walk())
    results = [layer.outputs[0].spec for layer in layers if layer.class_name == "CausalConv3d"]
    return results and all(y.axes(dim) or y.shape[dim] == 1 for y in results for dim in dims)
