"""shapes/flux1_blocks.yaml at a small size, beside diffusers' own blocks.

python tests/graphs/flux_block.py     prints its error on two simulated chips
"""

import sys
from pathlib import Path

import torch
import yaml
from diffusers.models.embeddings import get_1d_rotary_pos_embed
from diffusers.models.transformers.transformer_flux import FluxTransformerBlock

sys.path.append(str(Path(__file__).parents[1]))

from shardwright.testing import simulated_mesh
from support import import_plan, plan_of, relative_error

HEAD_DIM = 32


def small_flux(heads, tokens, text, blocks):
    manifest = yaml.safe_load((Path(__file__).parents[2] / "shapes/flux1_blocks.yaml").read_text())
    features, layers = heads * HEAD_DIM, manifest["blocks"]["double_block"]["layers"]
    layers["norm1.linear"]["out_features"], layers["ff"]["hidden_features"] = 6 * features, 4 * features
    layers["attn"]["heads"] = heads
    module = manifest["modules"]["DoubleBlocks"]
    module["layers"]["transformer_blocks"]["repeat"] = blocks
    module["inputs"] = {
        "x": [1, tokens, features],
        "prompt": {"batch": 1, "text": text, "features": features},
        "temb": [1, features],
    }
    return module, manifest["blocks"]


def errors(mesh, opened, *, heads=6, tokens=100, text=20, blocks=2):
    """Of the image's tokens and of the prompt's. `opened` is a context manager for the mesh."""
    torch.manual_seed(0)
    features = heads * HEAD_DIM
    model = torch.nn.Module()
    model.transformer_blocks = torch.nn.ModuleList(
        FluxTransformerBlock(features, heads, HEAD_DIM) for _ in range(blocks)
    )
    for name, parameter in model.named_parameters():  # by default the gates are so small that a fault could hide
        parameter.data = (
            parameter.data * 3
            if "norm1" in name
            else parameter.data + 0.3 * torch.randn_like(parameter) * (parameter.ndim == 1)
        )
    given = {
        "x": torch.randn(1, tokens, features),
        "prompt": torch.randn(1, text, features),
        "temb": torch.randn(1, features),
    }
    cos, sin = get_1d_rotary_pos_embed(HEAD_DIM, text + tokens, use_real=True, repeat_interleave_real=True)
    given |= {
        "cos": cos[None, text:],
        "sin": sin[None, text:],
        "prompt_cos": cos[None, :text],
        "prompt_sin": sin[None, :text],
    }
    x, prompt = given["x"], given["prompt"]
    with torch.no_grad():
        for block in model.transformer_blocks:
            prompt, x = block(x, prompt, given["temb"], (cos, sin))

    module, definitions = small_flux(heads, tokens, text, blocks)
    generated = import_plan(plan_of(module, mesh, blocks=definitions)).Layer
    with opened as device:
        layer = generated.from_torch(model, device)
        results = layer(*(layer.shard_input(tensor, name) for name, tensor in given.items()))
        ours = [layer.gather_output(result, name) for result, name in zip(results, ("x", "prompt"), strict=True)]
    return relative_error(ours[0], x), relative_error(ours[1], prompt)


if __name__ == "__main__":
    mesh = {"system": "n300", "shape": [1, 2], "parallel": {sys.argv[1]: 1}}
    print("errors:", *errors(mesh, simulated_mesh("n300"), heads=2, tokens=64, text=32, blocks=1))
