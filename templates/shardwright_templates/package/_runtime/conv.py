"""Lays out a convolution's weights for one input shape. Each result is keyword arguments for the op."""

from collections.abc import Mapping
from typing import Any

import torch
import ttnn

from .module import Parameter

# How a `Parameter` is held until it is laid out.
ROWS_ON_HOST: Mapping[str, Any] = {"layout": ttnn.ROW_MAJOR_LAYOUT, "on_host": True}
CONV2D_DEFAULTS: Mapping[str, Any] = {"stride": (1, 1), "dilation": (1, 1), "groups": 1}  # the preparing ops have none


def prepare_conv(
    x: ttnn.Tensor,
    weight: Parameter,
    bias: Parameter | None,
    arguments: Mapping[str, Any],
    *,
    dtype: ttnn.DataType | None = None,
    zero_bias: bool = False,
) -> dict[str, ttnn.Tensor | None]:
    """The prepared form depends on the slices and the shape, so this takes the very arguments that conv2d gets."""
    raw_bias = None if bias is None else bias.data
    if zero_bias:
        raw_bias = ttnn.from_torch(torch.zeros(1, 1, 1, arguments["out_channels"]), weight.data.dtype)
    shared = {"device": x.device(), **arguments}
    dtype = x.dtype if dtype is None else dtype  # of the result
    if arguments["conv_config"].weights_dtype == ttnn.bfloat8_b:  # which only conv2d itself can prepare
        raw = {"weight_tensor": weight.data, "bias_tensor": raw_bias}
        y, prepared = ttnn.conv2d(input_tensor=x, dtype=dtype, return_weights_and_bias=True, **raw, **shared)
        ttnn.deallocate(y)
        return dict(zip(raw, prepared, strict=True))
    shared |= {"input_layout": x.layout, "input_dtype": x.dtype, "output_dtype": dtype}
    weight_tensor = ttnn.prepare_conv_weights(
        weight_tensor=weight.data,
        weights_format="OIHW",
        has_bias=raw_bias is not None,
        input_memory_config=x.memory_config(),
        **shared,
    )
    if raw_bias is None:
        return {"weight_tensor": weight_tensor, "bias_tensor": None}
    # Told of an input in DRAM, this would ignore the slices, search for its own, and fail if it found none.
    bias_tensor = ttnn.prepare_conv_bias(bias_tensor=raw_bias, input_memory_config=ttnn.L1_MEMORY_CONFIG, **shared)
    return {"weight_tensor": weight_tensor, "bias_tensor": bias_tensor}


def prepare_conv3d(
    x: ttnn.Tensor, weight: Parameter, bias: Parameter | None, arguments: Mapping[str, Any]
) -> dict[str, ttnn.Tensor | None]:
    """For a convolution of one frame. Their order depends on the block of input channels."""
    outputs, inputs, height, width = weight.data.shape
    matrix = ttnn.experimental.prepare_conv3d_weights(
        weight_tensor=ttnn.reshape(weight.data, (outputs, inputs, 1, height, width)),
        C_in_block=arguments["config"].C_in_block,
        device=x.device(),
    )
    row = None if bias is None else ttnn.to_device(ttnn.reshape(bias.data, (1, outputs)), x.device())
    return {"weight_tensor": _as_tiles(matrix), "bias_tensor": None if row is None else _as_tiles(row)}


def _as_tiles(rows: ttnn.Tensor) -> ttnn.Tensor:
    tiles = ttnn.to_layout(rows, ttnn.TILE_LAYOUT)
    ttnn.deallocate(rows)
    return tiles
