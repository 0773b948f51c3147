"""One generated layer of shapes/llama31_8b.yaml, doing the work of `llama_block.py` on the same 1x8 ring.

By default it has upstream's precision: bfloat8_b weights and cache, HiFi2, and bfloat8_b only for activations that
have it there. Its attention in prefill has HiFi2 too, where upstream's has HiFi4. Weights are never filled.
"""

from collections.abc import Callable
from typing import Any

import torch
import ttnn
import yaml

from baselines import generated
from baselines.llama_block import POSITION, TOKENS, USERS
from shardwright.verify.packages import import_plan

_SHAPE = yaml.safe_load((generated.REPOSITORY / "shapes/llama31_8b.yaml").read_text())
_SIZES = {"depth": 1, "vocabulary": 256, "context": TOKENS, "buckets": [TOKENS], "cache_tokens": USERS * TOKENS}
_PRECISION = {
    "weight_dtype": "bfloat8_b",
    "cache_dtype": "bfloat8_b",
    "compute": {"fidelity": "hifi2", "fp32_accumulation": True, "approximate": False},
}
_COARSE_UPDATES = {name: {"precision": "fast"} for name in ("*.self_attn", "*.mlp")}
_FOUR_BITS = {
    name: {"weight_dtype": "bfloat4_b", "compute": {"fidelity": "lofi"}} for name in ("*.gate_proj", "*.up_proj")
}


def prefill(mesh_device: Any, performance: bool = False, **fields: Any) -> Callable[[], None]:
    """`fields` replace those of the module."""
    fields = {"pins": _COARSE_UPDATES | (_FOUR_BITS if performance else {}), **fields}
    return _warmed_layer(mesh_device, fields, positions=torch.arange(TOKENS), offsets=torch.tensor([0]))


def decode(mesh_device: Any, performance: bool = False, **fields: Any) -> Callable[[], None]:
    fields, positions = {"pins": _FOUR_BITS if performance else {}, **fields}, torch.full((USERS,), POSITION)
    return _warmed_layer(mesh_device, fields, positions=positions, offsets=positions)


def _warmed_layer(
    device: Any, fields: dict[str, Any], positions: torch.Tensor, offsets: torch.Tensor
) -> Callable[[], None]:
    model = _model(device, fields)
    case = next(case for case in model.CASES if case.inputs["offsets"].shape[1] == len(offsets))

    def given(name: str, values: torch.Tensor) -> ttnn.Tensor:
        return case.inputs[name].upload(values.reshape(case.inputs[name].shape), device)

    pages = given("pages", torch.arange(torch.Size(case.inputs["pages"].shape).numel()))
    x = model.embed_tokens(given("tokens", torch.zeros(len(positions), dtype=torch.int32)))
    if case.mode == "decode":
        x = ttnn.to_memory_config(ttnn.all_gather(x, dim=3, cluster_axis=1), model.l1_config)
    operands = (x, *model.rotary(given("positions", positions)), given("offsets", offsets), pages, pages)

    def forward() -> None:
        ttnn.deallocate(model.layers[0](*operands))

    forward()
    return forward


def _model(device: Any, fields: dict[str, Any]) -> Any:
    module = _SHAPE["modules"]["Model"] | {"per_mesh": {}, **_SIZES, **_PRECISION, **fields}
    planned = generated.plan(generated.manifest(module, _SHAPE["meshes"]["t3k"]))
    model, tensors = import_plan(planned).Layer(device), planned.meshes[0].modules[0].checkpoint
    model.load_torch_state_dict({part.key: torch.empty(part.shape, device="meta") for part in tensors})
    return model
