"""The decoder that Tenstorrent wrote first, with its channels split, stated as pins of a manifest.

It has a gather before each conv, its table of slices, its conv settings, config tensors in L1_SMALL, and
`ttnn.group_norm` with a separate SiLU. It gets Shardwright's prepared weights and prebuilt configs too.
"""

from collections.abc import Callable
from typing import Any

from baselines import generated
from conv_cases import hand_table

L1_SMALL_SIZE = 32768
HAND_SETTINGS = {"act_block_h": 32, "act_double_buffer": False, "weights_double_buffer": False}


def decoder(module: dict[str, Any], mesh: dict[str, Any], mesh_device: Any) -> Callable[[], None]:
    """Planned with L1_SMALL to spare, so that it is ttnn that says whether the usual size will do."""
    mesh = {**mesh, "parallel": {"tensor": 1}}
    slices = _hand_slices(generated.manifest({**module, "fuse": False}, mesh))
    convs = {"all": {"op": "conv2d", "split": "out", "config_tensors": "l1_small"}, "conv_out": {"split": "none"}}
    convs = {name: {**convs.get(name, {}), **slices.get(name, {})} for name in convs | slices}
    mesh |= {"l1_reserve": 0, "l1_small_size": 2 * L1_SMALL_SIZE}
    return generated.current(generated.manifest({**module, "convs": convs, "norm_form": "local"}, mesh), mesh_device)


def _hand_slices(document: generated.Document) -> dict[str, Any]:
    table = {(*conv["input"][1:], int(row["out_channels"])): int(row["hand_slices"]) for row, conv in hand_table()}
    pins = {}
    for path, layer in generated.plan(document).meshes[0].modules[0].cases[0].walk():
        if layer.kind == "conv2d" and not path.endswith("shortcut"):
            count = table[(*layer.inputs[0].spec.shape[1:], layer.outputs[0].spec.shape[3])]
            pins[path] = {"slices": {"count": count, "direction": "width"}, **HAND_SETTINGS}
    return pins
