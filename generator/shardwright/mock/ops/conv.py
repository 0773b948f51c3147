"""Convolution, pooling and upsampling, over tensors whose channels come last."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import ttnn

from shardwright.mock.call import Call, Tensor
from shardwright.mock.cautions import warn
from shardwright.mock.ops.activations import fused
from shardwright.mock.ops.conv_readers import check_depthwise_reader, run_checking_bursts
from shardwright.mock.rounding import as_stored
from shardwright.mock.rules import rule
from shardwright.mock.shards import Shards, embed, per_chip
from shardwright.mock.store import Prepared, Traits
from shardwright.target.hardware import TILE, round_up

SIZES = ("batch_size", "input_height", "input_width", "in_channels", "out_channels", "groups")
PAIRS = ("kernel_size", "stride", "dilation")
CONV_ARGUMENTS = " ".join((*SIZES, *PAIRS, "padding", "conv_config", "slice_config"))

# The fields of Conv2dConfig that decide how the work is cut among cores, and so how weights are laid out.
LAYOUT_FIELDS = (
    "shard_layout",
    "act_block_h_override",
    "act_block_w_div",
    "core_grid",
    "enable_activation_reuse",
    "enable_kernel_stride_folding",
    "full_inner_dim",
    "transpose_shards",
)


def _config(call: Call) -> Any:
    return call.arguments.values["conv_config"] or ttnn.Conv2dConfig()


def _sides(padding: Sequence[int]) -> tuple[int, ...]:
    """Top, bottom, left and right."""
    return tuple(padding) if len(padding) == 4 else (padding[0], padding[0], padding[1], padding[1])


def _layout_arguments(call: Call, input_memory_config: Any) -> dict[str, Any]:
    given, config = call.arguments.values, _config(call)
    slices = given["slice_config"]
    return {
        **{name: given[name] for name in SIZES},
        **{name: tuple(given[name]) for name in PAIRS},
        "padding": _sides(given["padding"]),
        "slice_config": slices and f"{slices.num_slices} x {slices.slice_type.name}",
        "input shard layout": input_memory_config.memory_layout.name,
        **{name: str(getattr(config, name)) for name in LAYOUT_FIELDS},
    }


def _raw(call: Call, tensor: Tensor, dtype: Any) -> Shards | None:
    """The values of weights or a bias once they are on the device, where output channels lie along the rows."""
    if prepared := call.traits(tensor).prepared:
        return prepared.raw

    def convert(raw: torch.Tensor) -> torch.Tensor:
        return as_stored(raw.movedim(0, -1), dtype, call.session.rounding).movedim(-1, 0)

    is_bias = tensor is call.arguments.values.get("bias_tensor")
    return call.evaluate(lambda raw: convert(raw.flatten() if is_bias else raw), tensor)


@rule(
    "_ttnn.operations.conv.prepare_conv_weights",
    "_ttnn.operations.conv.prepare_conv_bias",
    ignore=f"{CONV_ARGUMENTS} has_bias input_dtype input_layout",
    transfer=True,
)
def prepare(call: Call, tensor: Tensor, /, input_memory_config: Any, weights_format: str = "OIHW") -> Tensor:
    if weights_format != "OIHW":
        raise call.unwrapped(f"weights in the format {weights_format}")
    call.host_work("creation")
    result = call.run()
    prepared = Prepared(_raw(call, tensor, result.dtype), _layout_arguments(call, input_memory_config))
    return call.store(result, None, Traits(prepared=prepared))


def _check_parameter(call: Call, name: str, tensor: Tensor, arguments: dict[str, Any]) -> None:
    prepared = call.traits(tensor).prepared
    if prepared is None:
        if not ttnn.is_tensor_storage_on_device(tensor) or tensor.layout != ttnn.TILE_LAYOUT:
            call.host_work("upload")  # conv2d prepares it on the host, on every call
        elif name == "weights" and call.values(tensor) is not None:
            raise call.unwrapped("tiled weights on the device that prepare_conv_weights did not make")
        return
    # A bias is one row in the order of the channels, so slices change only how far its end is padded.
    compared = [key for key in arguments if name == "weights" or key != "slice_config"]
    if differences := [key for key in compared if arguments[key] != prepared.arguments[key]]:
        listing = "; ".join(f"{key} {prepared.arguments[key]}, not {arguments[key]}" for key in differences)
        raise call.hazard(
            f"got {name} prepared for another conv ({listing}). Silicon would read another layout and give wrong "
            "values: prepare with the very arguments that conv2d gets"
        )


def _check_slices(call: Call, tensor: Tensor, width: int, slices: Any) -> None:
    by_height = slices is not None and slices.slice_type == ttnn.Conv2dDRAMSliceHeight and slices.num_slices != 1
    if by_height and tensor.layout == ttnn.TILE_LAYOUT and width % TILE:
        raise call.hazard(
            f"slices tiled input by height, and its width of {width} is no multiple of {TILE}. Silicon would give "
            "wrong values: slice by width, or pass row-major input"
        )


def _check_channel_padding(call: Call, tensor: Tensor, weight: Tensor) -> None:
    """Slices of tiled input reach the conv row-major, with channels padded to 8. Prepared weights expect 32."""
    given = call.arguments.values
    channels, (height, width), slices = given["in_channels"], given["kernel_size"], given["slice_config"]
    sliced = slices is not None and slices.num_slices > 1 and tensor.layout == ttnn.TILE_LAYOUT
    if not sliced or given["groups"] > 1 or _config(call).shard_layout != ttnn.TensorMemoryLayout.HEIGHT_SHARDED:
        return
    rows = height * round_up(round_up(channels, 8) * width, TILE)
    is_for_tiles = weight.padded_shape[-2] == height * width * round_up(channels, TILE)
    if call.traits(weight).prepared and is_for_tiles and rows != weight.padded_shape[-2]:
        raise call.hazard(
            f"reads {rows} rows of weights for slices of {channels} channels, and prepare_conv_weights lays out "
            f"{weight.padded_shape[-2]} for tiled input. Silicon would give wrong values: pass row-major input"
        )


def _check_partial_sums(call: Call, config: Any, output: Tensor) -> None:
    splits_channels = config.shard_layout not in (None, ttnn.TensorMemoryLayout.HEIGHT_SHARDED)
    keeps_sums = getattr(call.arguments.values.get("compute_config"), "packer_l1_acc", False)
    if output.dtype == ttnn.bfloat8_b and splits_channels and not keeps_sums:
        warn(
            f"{call.op} rounds its partial sums to bfloat8_b after each core's channels, which can put the result "
            "off by 5%: set packer_l1_acc"
        )


@rule("conv2d", ignore=f"{CONV_ARGUMENTS} return_output_dim")
def conv2d(call: Call, tensor: Tensor, weight: Tensor, /, bias_tensor: Tensor, return_weights_and_bias: bool) -> Any:
    given, config = call.arguments.values, _config(call)
    arguments = _layout_arguments(call, tensor.memory_config())
    parameters = {"weights": weight} if bias_tensor is None else {"weights": weight, "a bias": bias_tensor}
    for name, parameter in parameters.items():
        _check_parameter(call, name, parameter, arguments)
    _check_slices(call, tensor, given["input_width"], given["slice_config"])
    _check_channel_padding(call, tensor, weight)
    check_depthwise_reader(call, config)
    if not ttnn.is_tensor_storage_on_device(tensor):
        call.host_work("upload")
    activate = fused(call, config.activation)
    result = run_checking_bursts(call, tensor)
    output = result[0] if isinstance(result, tuple) else result
    _check_partial_sums(call, config, output)

    def convolve(x: torch.Tensor, kernel: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        top, bottom, left, right = arguments["padding"]
        x = x.reshape(given["batch_size"], given["input_height"], given["input_width"], -1)
        x = x[..., : given["in_channels"]].permute(0, 3, 1, 2)
        x = F.pad(x, (left, right, top, bottom), "constant" if config.padding_mode.name == "Zeros" else "replicate")
        kernel = kernel.reshape(given["out_channels"], -1, *arguments["kernel_size"])
        bias = None if bias is None else bias[: given["out_channels"]]
        y = F.conv2d(x, kernel, bias, arguments["stride"], 0, arguments["dilation"], given["groups"])
        y = activate(y).permute(0, 2, 3, 1)
        return embed(y, (*y.shape[:-1], output.shape[-1]), 0.0)

    raw = [_raw(call, parameter, config.weights_dtype or weight.dtype) for parameter in parameters.values()]
    operands = [call.values(tensor), *raw]
    call.store(output, per_chip(convolve, *operands) if all(operands) else None)
    if return_weights_and_bias:
        for prepared, values in zip(result[-1], raw, strict=False):
            call.store(prepared, None, Traits(prepared=Prepared(values, arguments)))
    return result


@rule(
    "max_pool2d",
    "avg_pool2d",
    ignore="applied_shard_scheme config_tensor_in_dram deallocate_input dram_slice_config reallocate_halo_output",
)
def pool2d(
    call: Call,
    tensor: Tensor,
    batch: int,
    height: int,
    width: int,
    channels: int,
    /,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    dilation: Sequence[int] = (1, 1),
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    top, bottom, left, right = _sides(padding)
    if (top, left) != (bottom, right):
        raise call.unwrapped("padding that differs between opposite sides")
    window = tuple(kernel_size), tuple(stride), (top, left)

    def pool(x: torch.Tensor) -> Any:
        x = x.reshape(batch, height, width, -1)[..., :channels].permute(0, 3, 1, 2)
        if call.op == "ttnn.max_pool2d":
            return F.max_pool2d(x, *window, tuple(dilation), ceil_mode).permute(0, 2, 3, 1)
        return F.avg_pool2d(x, *window, ceil_mode, count_include_pad, divisor_override).permute(0, 2, 3, 1)

    return call.compute(pool, tensor)


@rule("upsample")
def upsample(call: Call, tensor: Tensor, scale: Any, /, mode: str) -> Tensor:
    factors = [float(factor) for factor in (scale if isinstance(scale, list | tuple) else (scale, scale))]

    def resize(x: torch.Tensor) -> torch.Tensor:
        return F.interpolate(x.permute(0, 3, 1, 2), scale_factor=factors, mode=mode).permute(0, 2, 3, 1)

    return call.compute(resize, tensor)
