"""Hazards in the kernels that read a convolution's input, and in the 1-D depthwise kernel."""

import re
from typing import Any

import ttnn

from shardwright.mock.call import Call, Tensor

BURST_BYTES = {"WORMHOLE_B0": 8192, "BLACKHOLE": 16384}  # the longest single read of the NoC


def _has_depthwise_reader(call: Call) -> bool:
    """ttnn has a kernel of its own for a depthwise conv of height 1 without a bias."""
    given = call.arguments.values
    is_1d = given["input_height"] == given["kernel_size"][0] == 1
    is_depthwise = given["groups"] == given["in_channels"] == given["out_channels"]
    sizes = {*given["kernel_size"], *given["stride"], *given["dilation"]}
    is_matmul = sizes == {1} and not any(given["padding"])
    return is_1d and is_depthwise and given["bias_tensor"] is None and not is_matmul


def check_depthwise_reader(call: Call, config: Any) -> None:
    if not _has_depthwise_reader(call):
        return
    given = call.arguments.values
    kernel = "takes the 1-D depthwise kernel, which"
    if config.config_tensors_in_dram:
        raise call.hazard(
            f"{kernel} never loads its index table from DRAM. Silicon would give zeros or read out of bounds: pass a "
            "bias of zeros, or leave config_tensors_in_dram off"
        )
    if given["dilation"][1] > 1 and given["kernel_size"][1] > 1:
        raise call.hazard(f"{kernel} ignores dilation. Silicon would give wrong values: pass a bias of zeros")
    is_sliced = given["slice_config"] is not None and given["slice_config"].num_slices > 1  # and so untilized apart
    if config.output_layout == ttnn.ROW_MAJOR_LAYOUT and not is_sliced:
        raise call.hazard(
            f"{kernel} writes tiles into a row-major output. Silicon would give wrong values: ask for tiled output, "
            "or pass a bias of zeros"
        )


def run_checking_bursts(call: Call, tensor: Tensor) -> Any:
    """Runs the conv. A reader fetches a core's channels, for a whole row of the kernel if it can, in one burst."""
    given = call.arguments.values
    limit = BURST_BYTES[given["device"].arch().name]
    value_bytes = 4 if tensor.dtype == ttnn.float32 else 2
    run = given["kernel_size"][1] if given["dilation"][1] == 1 else 1
    if _has_depthwise_reader(call) or run * (given["in_channels"] + ttnn.TILE_SIZE) * value_bytes <= limit:
        return call.run()
    # ttnn may choose the shards itself, and only its graph tells which.
    ttnn._ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    try:
        result = call.run()
    finally:
        nodes = ttnn._ttnn.graph.end_graph_capture()
    for node in nodes:
        if node["node_type"] == "function_start" and node["params"]["name"] == "Conv2dDeviceOperation":
            shards = nodes[node["input_tensors"][0]]["params"]["memory_config"]
            layout, channels = re.findall(r"(\w+)_SHARDED.*? shape=\[\d+, (\d+)\]", shards)[0]
            pixels = 1 if layout == "WIDTH" else run
            if (burst := pixels * int(channels) * value_bytes) > limit:
                raise call.hazard(
                    f"would read {pixels} pixels of {channels} channels, {burst:,} bytes, in one NoC burst of at most "
                    f"{limit:,}. Its kernel would not compile: use block or width shards, to give a core fewer channels"
                )
    return result
