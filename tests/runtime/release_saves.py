"""The layers whose weights commit 807a29f saved into tests/data/release_saves.tar.xz.

To make the archive again, run this file with that commit's `generator`, `templates` and `tests` on `PYTHONPATH`.
"""

import hashlib
import math
import shutil
import tempfile
from pathlib import Path

import torch

from shardwright.testing import mock_mesh
from support import import_plan, plan_of

ARCHIVE = Path(__file__).parents[1] / "data" / "release_saves.tar.xz"

MESHES = {
    "channels": {"shape": [1, 2], "parallel": {"tensor": 1}},
    "rows": {"shape": [1, 2], "parallel": {"height": 1}},
    "tokens": {"shape": [1, 2], "parallel": {"sequence": 1}},
    "both_axes": {"shape": [2, 2], "parallel": {"tensor": [0, 1]}},
}

IMAGE, TOKENS, RAGGED = [1, 8, 32, 64], [1, 40, 64], [1, 40, 45]
CONV = {"kind": "conv2d", "out_channels": 24, "kernel_size": 3, "padding": 1}
GROUP = {"kind": "group_norm", "input": IMAGE, "groups": 4}
RMS, LAYER = {"kind": "rms_norm", "input": TOKENS, "eps": 1e-5}, {"kind": "layer_norm", "input": TOKENS}
MLP = {"kind": "mlp", "hidden_features": 40, "gated": True}
ATTENTION = {"kind": "attention", "heads": 3, "kv_heads": 1, "head_dim": 20, "bias": True, "qk_norm": True}

OF_IMAGES = {
    "conv": {**CONV, "input": [1, 8, 32, 20]},
    "conv_in": {**CONV, "input": [1, 8, 32, 21], "split": "in"},
    "conv_out": {**CONV, "input": [1, 8, 32, 8], "out_channels": 21, "split": "out"},
    "pointwise": {**CONV, "input": IMAGE, "kernel_size": 1, "padding": 0, "weight_dtype": "bfloat8_b"},
    "patches": {**CONV, "input": [1, 32, 32, 3], "kernel_size": 4, "stride": 4, "padding": 0},
    "depthwise": {**CONV, "input": IMAGE, "out_channels": 64, "groups": 64},
    "depthwise_1d": {**CONV, "input": IMAGE, "out_channels": 64, "groups": 64, "kernel_size": [1, 3], "padding": 0},
    "grouped": {**CONV, "input": [1, 8, 32, 24], "groups": 3},
    "group_norm": GROUP,
    "group_norm_ragged": {**GROUP, "input": [1, 7, 9, 30], "groups": 3},
    "group_norm_two_forms": {**GROUP, "input": [IMAGE, [1, 7, 9, 64]]},
    "group_norm_composite": {**GROUP, "form": "composite"},
    "group_norm_fused": {**GROUP, "form": "fused"},
    "halo": {"kind": "halo", "input": IMAGE, "dim": "height", "left": 1},
    "reshard": {"kind": "reshard", "input": IMAGE, "dim": "height", "length": 6},
    "sequential": {
        "kind": "sequential",
        "input": [1, 8, 32, 24],
        "repeat": 2,
        "layers": {
            "0": CONV,
            "norm": {"kind": "group_norm", "groups": 3},
            "act": {"kind": "activation", "function": "silu"},
            "up": {"kind": "upsample", "scale_factor": [2, 1]},
            "mix": {"kind": "linear", "out_features": 24},
        },
    },
    "decoder": {"kind": "vae_decoder", "input": [1, 8, 8, 4], "block_out_channels": [32], "norm_num_groups": 4},
}
OF_TOKENS = {
    "rms_norm": RMS,
    "rms_norm_ragged": {**RMS, "input": RAGGED, "unit_offset": True},
    "rms_norm_decode": {**RMS, "input": [1, 32, 128], "mode": "decode"},
    "layer_norm": LAYER,
    "layer_norm_ragged": {**LAYER, "input": RAGGED},
    "linear_in": {"kind": "linear", "input": RAGGED, "out_features": 40, "split": "in"},
    "linear_out": {"kind": "linear", "input": RAGGED, "out_features": 40, "split": "out", "weight_dtype": "bfloat8_b"},
    "mlp": {**MLP, "input": TOKENS, "keys": {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}},
    "attention": {**ATTENTION, "input": RAGGED, "bias": ["q_proj", "v_proj"]},
    "joint_attention": {"kind": "attention", "input": TOKENS, "heads": 2, "bias": True, "joint": 8},
    "block": {
        "kind": "sequential",
        "input": RAGGED,
        "layers": {"norm": {"kind": "rms_norm", "eps": 1e-5}, "attn": ATTENTION, "mlp": MLP},
    },
}
ROW_FORMS = {
    f"{norm['kind']}_{form}": {**norm, "form": form, **({"input_placement": "replicated"} if form == "local" else {})}
    for norm in (RMS, LAYER)
    for form in ("local", "fused", "gathered", "composite")
}
_ON_BOTH_AXES = ("conv_in", "conv_out", "depthwise", "group_norm", "block")
MODULES = {
    "channels": {**OF_IMAGES, **OF_TOKENS, **ROW_FORMS, "group_norm_local": {**GROUP, "form": "local"}},
    "rows": OF_IMAGES,
    "tokens": OF_TOKENS,
    "both_axes": {name: (OF_IMAGES | OF_TOKENS)[name] for name in _ON_BOTH_AXES},
}


def weights_of(plan):
    """They depend on names and shapes alone, and take few values, which keeps the archive small."""
    state = {}
    for tensor in plan.meshes[0].modules[0].checkpoint:
        noise = hashlib.shake_128(tensor.key.encode()).digest(math.prod(tensor.shape))
        scale = 2.0 ** -round(math.log2(math.prod(tensor.shape[1:])) / 2)
        state[tensor.key] = (torch.tensor(list(noise)) % 4 - 1.5).reshape(tensor.shape) * scale
    return state


def parent_of(device, **conv_fields):
    """A module written by hand, with two generated layers of one package, and their weights."""
    modules = {"Conv": OF_IMAGES["conv_in"] | conv_fields, "Block": OF_TOKENS["block"]}
    package = import_plan(plan_of(None, MESHES["channels"], modules=modules))
    parent, state = package.runtime.Module(), {}
    for name, module in modules.items():
        parent.add_module(name.lower(), getattr(package, name)(device))
        state |= {f"{name.lower()}.{key}": tensor for key, tensor in weights_of(plan_of(module)).items()}
    return parent, state


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for mesh, modules in MODULES.items():
            with mock_mesh("t3k", MESHES[mesh]["shape"]) as device:
                for name, module in modules.items():
                    plan = plan_of(module, MESHES[mesh])
                    import_plan(plan).Layer.from_state_dict(weights_of(plan), device).save(Path(folder, mesh, name))
        with mock_mesh("t3k", (1, 2)) as device:
            parent, state = parent_of(device)
            parent.load_torch_state_dict(state)
            parent.save(Path(folder, "parent"), prefix="model.")
        shutil.make_archive(str(ARCHIVE).removesuffix(".tar.xz"), "xztar", folder)
