"""Device tensors that are made on first use, so that a warm `forward` uploads and creates nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import ttnn

from .module import Parameter
from .tensors import Shape, upload


class Resident:
    """Calling it gives what `make` returned. Arguments of the first call go before those given here."""

    def __init__(self, make: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], copies: int) -> None:
        self._make, self._args, self._kwargs, self._copies = make, args, kwargs, copies
        self.parameters = [argument for argument in args if hasattr(argument, "load_torch_tensor")]
        self._made_from: list[ttnn.Tensor] = []
        self._made: list[Any] = []
        self._turn = 0

    def __call__(self, *first: Any) -> Any:
        sources = [parameter.data for parameter in self.parameters]
        if not self._made or any(new is not old for new, old in zip(sources, self._made_from, strict=True)):
            self.release()
            self._made = [self._make(*first, *self._args, **self._kwargs) for _ in range(self._copies)]
            self._made_from = sources
            if self._copies > 1:  # other chips write to these, so every chip must have them first
                ttnn.synchronize_device(_tensors(self._made)[0].device())
        self._turn = (self._turn + 1) % self._copies
        return self._made[self._turn]

    def release(self) -> None:
        for tensor in _tensors(self._made):
            ttnn.deallocate(tensor)
        self._made, self._made_from = [], []


class Residents(list[Resident]):
    def release(self) -> None:
        for resident in self:
            resident.release()

    def release_derived(self) -> None:
        """Those made from weights, which new weights outdate."""
        for resident in self:
            if resident.parameters:
                resident.release()


def _tensors(made: Any) -> list[ttnn.Tensor]:
    if isinstance(made, dict | list | tuple):
        return [tensor for part in (made.values() if isinstance(made, dict) else made) for tensor in _tensors(part)]
    return [made] if isinstance(made, ttnn.Tensor) else []


def prepare_conv(
    x: ttnn.Tensor,
    weight: Parameter,
    bias: Parameter | None,
    arguments: Mapping[str, Any],
    *,
    dtype: ttnn.DataType,
    zero_bias: bool = False,
) -> dict[str, ttnn.Tensor | None]:
    """The prepared layout depends on the slices and the shape, so this takes the very arguments that conv2d gets."""
    raw_bias = None if bias is None else bias.data
    if zero_bias:
        raw_bias = ttnn.from_torch(torch.zeros(1, 1, 1, arguments["out_channels"]), weight.data.dtype)
    shared = {"device": x.device(), **arguments}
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


def real_mask(
    device: ttnn.MeshDevice,
    *,
    dim: int,
    real: int,
    padded: int,
    axes: Sequence[int],
    dtype: ttnn.DataType,
    layout: ttnn.Layout = ttnn.TILE_LAYOUT,
) -> ttnn.Tensor:
    """1 for the first `real` entries of `dim` and 0 for its filler, split over `axes`."""
    mask = (torch.arange(padded) < real).float().reshape([-1 if index == dim else 1 for index in range(4)])
    split = [dim if axis in axes else None for axis in (0, 1)]
    return upload(mask, device, split=split, dtype=dtype, layout=layout)


def allocate(
    device: ttnn.MeshDevice, shape: Shape | list[Shape], dtype: ttnn.DataType, layout: ttnn.Layout
) -> ttnn.Tensor | list[ttnn.Tensor]:
    """An unfilled buffer on every chip, or a list of them."""
    if isinstance(shape, list):
        return [allocate(device, one, dtype, layout) for one in shape]
    return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), dtype, layout, device, ttnn.DRAM_MEMORY_CONFIG)
