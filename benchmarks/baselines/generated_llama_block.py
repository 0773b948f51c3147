"""One generated layer of shapes/llama31_8b.yaml, doing the work of `llama_block.py` on the same 1x8 ring.

It has upstream's precision: bfloat8_b weights and cache, and HiFi2. Weights are allocated and never filled.
"""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import ttnn
import yaml

from baselines.llama_block import POSITION, TOKENS, USERS
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.verify.check import META_WEIGHTS
from shardwright.verify.packages import import_plan

SHAPE = Path(__file__).parents[2] / "shapes/llama31_8b.yaml"
PRECISION = {"precision": "fast", "compute": {"fidelity": "hifi2"}, "cache_dtype": "bfloat8_b"}


def prefill(mesh_device: Any, **fields: Any) -> Callable[[], None]:
    """`fields` replace those of the module."""
    return _warmed_layer(mesh_device, fields, positions=torch.arange(TOKENS), offsets=torch.tensor([0]))


def decode(mesh_device: Any, **fields: Any) -> Callable[[], None]:
    positions = torch.full((USERS,), POSITION)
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
    document = yaml.safe_load(SHAPE.read_text())
    sizes = {"depth": 1, "vocabulary": 256, "context": TOKENS, "buckets": [TOKENS], "cache_tokens": USERS * TOKENS}
    document["modules"]["Model"] |= {**sizes, "per_mesh": {}, **PRECISION, **fields}
    plan = plan_manifest(parse_manifest(json.dumps(document)), meshes=["t3k"])
    zero = torch.zeros((), dtype=torch.bfloat16, device="meta")
    state = {tensor.key: zero.expand(tensor.shape) for tensor in plan.meshes[0].modules[0].checkpoint}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", META_WEIGHTS)
        return import_plan(plan).Model.from_state_dict(state, device)
