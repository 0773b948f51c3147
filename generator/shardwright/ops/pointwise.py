"""`activation` and `upsample`, which each chip applies to whatever shard it holds."""

from collections.abc import Mapping
from dataclasses import replace
from math import gcd

from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.movement import ActivationSpec, UpsampleSpec
from shardwright.ops.bilinear import bilinear
from shardwright.ops.kind import Kind, require_images
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS, HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Expression, call
from shardwright.target.hardware import TILE, TILE_BYTES, Layout, div_up


class Activation(Kind[ActivationSpec]):
    purpose = "An activation."
    compared = ("function",)

    def wanted_layout(self, spec: ActivationSpec, context: Context) -> Layout | None:
        return None

    def lower(self, b: Builder, spec: ActivationSpec, x: Value) -> Value:
        b.describe(spec.function.title().replace("_", ""), f"Applies {spec.function}.")
        return on_chip.activate(b, _in_own_dtype(b, x), spec.function)


class Upsample(Kind[UpsampleSpec]):
    purpose = "Makes an image larger by whole factors."
    compared = ("scale_factor", "mode")

    def infer(self, spec: UpsampleSpec, inputs: Types, context: Context) -> TensorType:
        x, (down, across) = require_images(spec, inputs["x"]), spec.scale_factor
        return x.resized(HEIGHT, x.shape[HEIGHT] * down).resized(WIDTH, x.shape[WIDTH] * across)

    def settings(self, spec: UpsampleSpec, inputs: Types) -> Mapping[str, Expression]:
        corners = {"align_corners": spec.align_corners} if spec.mode == "bilinear" else {}
        return {**super().settings(spec, inputs), **corners}

    def wanted_layout(self, spec: UpsampleSpec, context: Context) -> Layout | None:
        return "row_major"

    def alignment(self, spec: UpsampleSpec, dim: int, after: int) -> int:
        return after // gcd(after, spec.scale_factor[dim - HEIGHT]) if dim in (HEIGHT, WIDTH) else after

    def lower(self, b: Builder, spec: UpsampleSpec, x: Value) -> Value:
        down, across = spec.scale_factor
        if spec.mode == "bilinear":
            corners = ", with its corners aligned" if spec.align_corners else ""
            b.describe("Bilinear", f"Interpolates {down} times as many rows and {across} times the columns{corners}.")
            return bilinear(b, x, spec.scale_factor, spec.align_corners)
        b.describe("Upsample", f"Repeats each pixel {down} times down and {across} times across.")
        return upsample(b, x, spec.scale_factor)


def _in_own_dtype(b: Builder, x: Value) -> Value:
    return route(b, x, replace(x.spec, dtype=b.context.dtype, l1=None).in_layout(x.spec.layout), any_layout=True)


def upsample(b: Builder, x: Value, scale: tuple[int, int]) -> Value:
    """Padding stays at the end when everything is repeated, so shards need no exchange."""
    x = _in_own_dtype(b, x)
    # ttnn takes tiles too if none is padded, and then buffers a row of them on the way in and out.
    l1_bytes = 4 * div_up(x.spec.local[CHANNELS], TILE) * TILE_BYTES[x.spec.dtype]
    is_aligned = x.spec.dtype == "bfloat16" and not any(size % TILE for size in x.spec.local[WIDTH:])
    if x.spec.layout != "tile" or not is_aligned or l1_bytes > b.mesh.l1_budget:
        x = on_chip.to_layout(b, x, "row_major")
        l1_bytes = on_chip.stream_l1_bytes(x.spec)
    factors = (1, *scale, 1)
    shape, padded = (tuple(map(int.__mul__, sizes, factors)) for sizes in (x.spec.shape, x.spec.padded))
    spec = replace(x.spec, shape=shape, padded=padded, layout="row_major")
    return b.emit("upsample", call("ttnn.upsample", x, scale), spec, "upsampled", l1_bytes=l1_bytes)
