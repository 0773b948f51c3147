"""Functions that change an image's size: `upsample`, and torch's pixel shuffle and its inverse."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import gcd, prod

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType
from shardwright.ops.bilinear import bilinear
from shardwright.ops.functions.function import Function, Operands, in_dram
from shardwright.ops.pointwise import upsample
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import Layout, round_up
from shardwright.target.placement import Shape, TensorSpec

UPSAMPLING_MODES = ("nearest", "bilinear", "bilinear_aligned")


class _Resampling(Function):
    def wanted_layout(self, call: FunctionCall) -> Layout | None:
        return "row_major"

    def _image(self, call: FunctionCall) -> tuple[TensorType, int]:
        if len(call.operands[0].shape) < 4:
            raise PlanError(f"`{call.name}` takes an image, and this is {call.operands[0]}.")
        return call.operands[0], call.integer("factor")


class Upsample(_Resampling):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, factor = self._image(call)
        if len(x.shape) > 4:
            raise PlanError(f"`upsample` takes an image, and this is {x}. A layer of that kind takes a video.")
        if call["mode"] not in UPSAMPLING_MODES:
            raise PlanError(f"`upsample` has no mode `{call['mode']}`. Use one of {', '.join(UPSAMPLING_MODES)}.")
        return (x.resized(HEIGHT, x.shape[HEIGHT] * factor).resized(WIDTH, x.shape[WIDTH] * factor),)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """A convolution mostly follows, and needs zero padding. There is less to clear before."""
        x = replace(given[0], l1=None).soiled()
        return [(replace(x, dirty=x.dirty - {HEIGHT, WIDTH}),), (x,)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), scale = operands, (call.integer("factor"), call.integer("factor"))
        if call["mode"] == "nearest":
            return [upsample(b, x, scale)]
        return [bilinear(b, x, scale, align_corners=call["mode"] == "bilinear_aligned")]

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        return after // gcd(after, call.integer("factor")) if dim in (HEIGHT, WIDTH) else after


class DepthToSpace(_Resampling):
    """Each run of factor * factor channels becomes a square of pixels. For `unpatchify`, each run is one pixel."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, factor = self._image(call)
        if x.shape[-1] % factor**2:
            raise PlanError(f"{x.shape[-1]} channels do not make squares of {factor} by {factor} pixels.")
        return (TensorType(x.names, _scaled(x.shape, factor, 1)),)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        return [(_in_whole_pixels(given[0], context),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), factor = operands, call.integer("factor")
        spec = replace(x.spec, shape=call.results[0].device_shape, padded=_scaled(x.spec.padded, factor, 1))
        rows, columns, channels = prod(x.spec.local[:-2]), x.spec.local[-2], spec.local[-1]
        if call.name == "depth_to_space":
            x = permuted(b, x, (rows, columns, channels, factor**2), (0, 1, 3, 2))
        x = permuted(b, x, (rows, columns, factor, factor * channels), (0, 2, 1, 3))
        return [on_chip.reshape(b, x, spec, "pixels")]


class SpaceToDepth(_Resampling):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, factor = self._image(call)
        if any(size % factor for size in x.shape[-3:-1]):
            raise PlanError(f"{x} does not divide into squares of {factor} by {factor} pixels.")
        return (TensorType(x.names, _scaled(x.shape, 1, factor)),)

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        """No square may lie on two chips."""
        x = _in_whole_pixels(given[0], context)
        padded = list(x.padded)
        for dim in range(len(padded) - 3, len(padded) - 1):
            padded[dim] = round_up(padded[dim], call.integer("factor") * x.chips(dim))
        return [(replace(x, padded=tuple(padded)).soiled(),)]

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        (x,), factor = operands, call.integer("factor")
        spec = replace(x.spec, shape=call.results[0].device_shape, padded=_scaled(x.spec.padded, 1, factor))
        rows, columns, channels = prod(spec.local[:-2]), spec.local[-2], x.spec.local[-1]
        x = permuted(b, x, (rows, factor, columns, factor * channels), (0, 2, 1, 3))
        x = permuted(b, x, (rows, columns, factor**2, channels), (0, 1, 3, 2))
        return [on_chip.reshape(b, x, spec, "patches")]

    def alignment(self, call: FunctionCall, operand: int, dim: int, after: int) -> int:
        rank = len(call.operands[0].shape)
        return after * call.integer("factor") if dim in (rank - 3, rank - 2) else 1


def _scaled(shape: Shape, up: int, down: int) -> Shape:
    *outer, height, width, channels = shape
    return (*outer, height * up // down, width * up // down, channels * down**2 // up**2)


def _in_whole_pixels(given: TensorSpec, context: Context) -> TensorSpec:
    return in_dram(given, context).made_whole(len(given.shape) - 1).in_layout("row_major")


def permuted(b: Builder, x: Value, shape: Shape, order: tuple[int, ...]) -> Value:
    """`x` as `shape`, with its dims in another order."""
    if (moved := [dim for dim in order if shape[dim] > 1]) == sorted(moved):
        return x
    x = on_chip.reshape(b, x, x.spec.per_chip(shape))
    spec = x.spec.per_chip(tuple(shape[dim] for dim in order))
    expression = ttnn_call("ttnn.permute", x, order)
    return b.emit("permute", expression, spec, "permuted", l1_bytes=on_chip.stream_l1_bytes(x.spec, spec))
