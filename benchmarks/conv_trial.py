"""Generates one convolution, runs it on an open mock mesh, and holds its plan against what ttnn did."""

import json
from dataclasses import dataclass, field
from typing import Any

from conv_cases import Module
from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.ops.conv2d import ConvFacts
from shardwright.passes.plan import Plan
from shardwright.passes.planner import plan_manifest
from shardwright.target.conv import ConvPlan
from shardwright.testing import Measurement, allocated_bytes, measure
from shardwright.verify.packages import import_plan

# isort: split
# Importing `measure` has by now turned ttnn's logs away from the working directory.
import torch
import ttnn


@dataclass
class Outcome:
    slices: int = 0  # 0: it runs without `ttnn.conv2d`
    refusal: str | None = None  # by the planner
    faults: list[str] = field(default_factory=list)
    dram_ratio: float = 1  # the predicted peak over the measured one


def run(module: Module, mesh: dict[str, Any], device: ttnn.MeshDevice) -> Outcome:
    document = {"version": 1, "name": "sweep", "meshes": {"chip": mesh}, "modules": {"Conv": module}}
    try:
        plan = plan_manifest(parse_manifest(json.dumps(document)))
    except ShardwrightError as error:
        return Outcome(refusal=str(error))
    (facts,) = (fact for fact in plan.meshes[0].modules[0].cases[0].facts if isinstance(fact, ConvFacts))
    outcome = Outcome(facts.plan.slice_count if facts.plan else 0)
    try:
        _run_generated(module, plan, facts, device, outcome)
    except RuntimeError as error:
        outcome.faults.append("ttnn refused: " + " ".join(str(error).split("backtrace")[0].split())[:400])
    return outcome


def _run_generated(source: Module, plan: Plan, facts: ConvFacts, device: ttnn.MeshDevice, outcome: Outcome) -> None:
    module = plan.meshes[0].modules[0]
    layer_class = import_plan(plan).Conv
    device.clear_program_cache()
    dram_before = allocated_bytes(device)
    layer = layer_class.from_state_dict({held.key: torch.zeros(held.shape) for held in module.checkpoint}, device)
    try:
        (x,) = layer.CASES[0].allocate_inputs(device)
        measured = _measure_call(layer, x)
        (case,), peak_dram = module.cases, measured.peak_dram - dram_before
        if facts.problem.weight_dtype == "bfloat8_b" or not isinstance(facts.plan, ConvPlan):
            measured = _measure_call(layer, x)  # the first call also ran programs to prepare the weights
        figures = {
            "L1": (case.peaks.l1_bytes, measured.peak_l1),
            "L1_SMALL": (module.layer.l1_small_bytes, allocated_bytes(device, "l1_small")),
            "DRAM": (module.peak_dram_bytes(case), peak_dram),
        }
        outcome.dram_ratio = module.peak_dram_bytes(case) / peak_dram
        outcome.faults += [f"{name}: planned {a:,}, used {b:,}" for name, (a, b) in figures.items() if a < b]
        if case.programs != measured.programs:
            outcome.faults.append(f"programs: planned {case.programs}, ran {measured.programs}")
        ttnn.deallocate(x)
        is_doubtful = facts.problem.in_channels % 32 != 0 or facts.problem.is_1d
        if isinstance(facts.plan, ConvPlan) and is_doubtful and facts.problem.in_channels < 4096:  # which takes long
            outcome.faults += _misprepared(layer, source, facts.plan, device)
    finally:
        layer.deallocate_weights()


def _measure_call(layer: Any, x: ttnn.Tensor) -> Measurement:
    with measure(x.device()) as measured:
        ttnn.deallocate(layer(x))
    return measured


def _misprepared(layer: Any, module: Module, plan: ConvPlan, device: ttnn.MeshDevice) -> list[str]:
    """ttnn takes weights in a wrong layout without a word. conv2d lays raw ones out as it will read them."""
    x = _allocate(module["input"], plan.input_dtype, plan.input_layout, device)
    ours = layer.prepared_weights(x)
    theirs = _prepare_by_running(x, module, ours["bias_tensor"] is not None, layer.conv_arguments)
    return [
        f"{name}: prepared as {list(tensor.padded_shape)}, read as {list(other.padded_shape)}"
        for (name, tensor), other in zip(ours.items(), theirs, strict=True)
        if tensor is not None and tensor.padded_shape != other.padded_shape
    ]


def slices_by_ttnn(module: Module, device: ttnn.MeshDevice) -> int | None:
    """The count that ttnn takes for a random conv when left to itself, or None if it then fails."""
    batch, height, width, in_channels = module["input"]
    arguments = {
        **{name: module[name] for name in ("out_channels", "kernel_size", "stride", "padding", "dilation", "groups")},
        "batch_size": batch,
        "input_height": height,
        "input_width": width,
        "in_channels": in_channels,
        "conv_config": ttnn.Conv2dConfig(
            weights_dtype=getattr(ttnn, module["weight_dtype"]),
            output_layout=_layout(module["output_layout"]),
            act_block_h_override=32,  # the least L1, and so its fewest slices
            config_tensors_in_dram=module["config_tensors"] == "dram",
        ),
        "compute_config": ttnn.init_device_compute_kernel_config(
            device.arch(),
            fp32_dest_acc_en=module["compute"]["fp32_accumulation"],
            packer_l1_acc=module["compute"]["packer_accumulation"],
        ),
    }
    device.clear_program_cache()
    x = _allocate(module["input"], module["dtype"], module["input_layout"], device)
    ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    try:
        _prepare_by_running(x, module, module["bias"], arguments)
    except RuntimeError:
        return None
    finally:
        nodes = ttnn.graph.end_graph_capture()
    started = [node["params"]["name"] for node in nodes if node["node_type"] == "function_start"]
    return max(1, started.count("Conv2dDeviceOperation"))


def _prepare_by_running(x: ttnn.Tensor, module: Module, has_bias: bool, arguments: dict[str, Any]) -> Any:
    outputs, inputs = arguments["out_channels"], arguments["in_channels"] // arguments["groups"]
    _, prepared = ttnn.conv2d(
        input_tensor=x,
        device=x.device(),
        dtype=getattr(ttnn, module.get("dtype", "bfloat16")),
        weight_tensor=ttnn.from_torch(torch.zeros(outputs, inputs, *arguments["kernel_size"])),
        bias_tensor=ttnn.from_torch(torch.zeros(1, 1, 1, outputs)) if has_bias else None,
        return_weights_and_bias=True,
        **arguments,
    )
    return prepared


def _allocate(shape: list[int], dtype: str, layout: str, device: ttnn.MeshDevice) -> ttnn.Tensor:
    formats = getattr(ttnn, dtype), _layout(layout)
    return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), *formats, device, ttnn.DRAM_MEMORY_CONFIG)


def _layout(name: str) -> ttnn.Layout:
    return getattr(ttnn, f"{name.upper()}_LAYOUT")
