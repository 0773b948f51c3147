"""One of the double blocks of shapes/flux1_blocks.yaml, as it runs between two others."""

from collections.abc import Callable
from typing import Any

import torch
import yaml

from baselines import generated
from shardwright.verify.packages import import_plan


def block(mesh_device: Any) -> Callable[[], None]:
    """The default precision is upstream's: HiFi2 on bfloat16, and the streaming kernel for attention."""
    document = yaml.safe_load((generated.REPOSITORY / "shapes/flux1_blocks.yaml").read_text())
    module, (mesh,) = document["modules"]["DoubleBlocks"], document["meshes"].values()
    module["layers"]["transformer_blocks"]["repeat"] = 3
    plan = generated.plan(generated.manifest(module, mesh, blocks=document["blocks"]))
    (planned,), layer = plan.meshes[0].modules, import_plan(plan).Layer(mesh_device)
    layer.load_torch_state_dict({part.key: torch.empty(part.shape, device="meta") for part in planned.checkpoint})
    first, middle, _ = layer.transformer_blocks
    x, prompt, *others = layer.CASES[0].allocate_inputs(mesh_device)
    streams = first(x, prompt, *others)

    def forward() -> None:
        middle(*streams, *others)

    forward()
    return forward
