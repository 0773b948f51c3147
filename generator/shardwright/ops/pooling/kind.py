"""Routes a pool's input, exchanges halos, and pools down and then across."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.pooling import AdaptivePoolSpec, PoolSpec
from shardwright.ops.conv2d import taps
from shardwright.ops.kind import Kind, require_images
from shardwright.ops.numerics import unblocked
from shardwright.ops.pooling.geometry import PoolSweep, pool_sweeps
from shardwright.ops.pooling.local import Combine, pool_along
from shardwright.steps import on_chip, tables
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.windows import Window, side_by_side, take_windows
from shardwright.target.expressions import Expression
from shardwright.target.hardware import Layout
from shardwright.target.placement import Shape, Shard, TensorSpec, with_axes, with_size

AnyPool = PoolSpec | AdaptivePoolSpec

# A max pool's padding is minus this. bfloat16 holds it exactly, and unlike infinity it can be multiplied by zero.
LIMIT = 2.0**127
_COMPARED = ("kernel_size", "padding", "dilation", "ceil_mode", "count_include_pad", "output_size")


class Pool(Kind[AnyPool]):
    purpose = "Takes the maximum or the mean of each window of pixels."

    def __init__(self, combine: Combine) -> None:
        self._combine = combine

    def infer(self, spec: AnyPool, inputs: Types, context: Context) -> TensorType:
        x = require_images(spec, inputs["x"])
        sizes = (sweep.outputs for sweep in pool_sweeps(spec, x.shape))
        return TensorType(x.names, (x.shape[BATCH], *sizes, x.shape[CHANNELS]))

    def settings(self, spec: AnyPool, inputs: Types) -> Mapping[str, Expression]:
        stride = {"stride": spec.stride or spec.kernel_size} if isinstance(spec, PoolSpec) else {}
        return {"kind": spec.kind, **{name: getattr(spec, name) for name in _COMPARED if hasattr(spec, name)}, **stride}

    def wanted_input(self, spec: AnyPool, shape: Shape, context: Context) -> TensorSpec:
        whole, both = context.whole(shape), pool_sweeps(spec, shape)
        windows = [sweep.window(whole, context) for sweep in both if sweep.is_split(context) and not sweep.is_global]
        dims = (BATCH, CHANNELS, *(sweep.dim for sweep in both if sweep.is_global))
        return _in_windows(context.split(whole, dims), windows)

    def wanted_layout(self, spec: AnyPool, context: Context) -> Layout | None:
        return "tile" if isinstance(spec, AdaptivePoolSpec) and self._combine == "add" else "row_major"

    def alignment(self, spec: AnyPool, dim: int, after: int) -> int:
        if dim not in (HEIGHT, WIDTH):
            return after
        return after * (spec.stride or spec.kernel_size)[dim - HEIGHT] if isinstance(spec, PoolSpec) else 1

    def lower(self, b: Builder, spec: AnyPool, x: Value) -> Value:
        self._describe(b, spec)
        context, both = b.context, pool_sweeps(spec, x.spec.shape)
        is_split = {dim: bool(x.spec.axes(dim) and context.axes(dim)) for dim in context.all_dims}
        windows = {
            sweep.dim: sweep.window(x.spec, context)
            for sweep in both
            if is_split[sweep.dim] and sweep.is_split(context) and not sweep.is_global
        }
        others = tuple(dim for dim in context.all_dims if is_split[dim] and dim not in windows)
        given = _in_windows(context.split(x.spec, others), list(windows.values()))
        given = replace(given, dtype=unblocked(context.dtype), layout=self.wanted_layout(spec, context) or "tile")
        x = route(b, x, given, any_layout=x.spec.dtype == given.dtype)

        y = self._padded(b, x, both, windows)
        result = x.spec
        for sweep in both:
            dim = sweep.dim
            if sweep.is_global and (axes := x.spec.axes(dim)):
                y = side_by_side(b, pool_along(b, y, self._combine, dim, y.spec.local[dim], 1), dim, axes)
                y, result = pool_along(b, y, self._combine, dim, y.spec.local[dim], 1), result.made_whole(dim)
            else:
                y = pool_along(b, y, self._combine, dim, sweep.kernel, sweep.stride, sweep.dilation)
            result = result.resized(dim, sweep.outputs, y.spec.local[dim] * result.chips(dim))
        y = on_chip.relabel(y, replace(result, layout=y.spec.layout))
        if self._combine == "add":
            y = _divided(b, on_chip.to_layout(b, y, "tile"), both)
        else:
            masked = [sweep.dim for sweep in both if sweep.before or sweep.after]
            y = on_chip.zero_filler(b, y, masked, "Windows beyond the image are so low that a later op would overflow.")
        return on_chip.typecast(b, y, context.dtype) if y.spec.layout == "tile" else y

    def _describe(self, b: Builder, spec: AnyPool) -> None:
        name, what = ("AvgPool", "mean") if self._combine == "add" else ("MaxPool", "maximum")
        if isinstance(spec, AdaptivePoolSpec):
            b.describe(name, f"The {what} of each of {spec.output_size[0]}x{spec.output_size[1]} parts of an image.")
        else:
            (height, width), stride = spec.kernel_size, spec.stride or spec.kernel_size
            b.describe(name, f"The {what} of each {height}x{width} window, with stride {stride}.")

    def _padded(self, b: Builder, x: Value, both: Sequence[PoolSweep], windows: Mapping[int, Window]) -> Value:
        """Each chip's pixels, with its halos. All that lies outside the image leaves a window's result as it is."""
        whole, is_max = x.spec, self._combine == "maximum"
        if not is_max:
            x = on_chip.zero_filler(b, x, [sweep.dim for sweep in both if sweep.is_global])
        # A max pool masks all that is not the image afterwards.
        x = take_windows(
            b, x, [replace(its, reads_past_end=False) if is_max else its for its in windows.values()], "zeros"
        )
        for sweep in both if is_max else ():
            dim = sweep.dim
            if (dim in windows and (sweep.before or sweep.after)) or (sweep.is_global and dim in whole.filled_dims):
                x = on_chip.to_layout(b, x, "row_major")
                sizes = {
                    "real": sweep.length,
                    "shard": whole.local[dim],
                    "left": sweep.before,
                    "window": x.spec.local[dim],
                }
                limits = tables.along(b, "real_limits", x.spec, dim, whole.axes(dim), **sizes, limit=LIMIT)
                x = tables.broadcast(
                    b, "minimum", x, limits, name="masked", comment="Padding must never be the maximum."
                )
        top, bottom, left, right = (
            0 if sweep.dim in windows else amount for sweep in both for amount in (sweep.before, sweep.after)
        )
        if top or bottom or left or right:
            x = taps.padded_rows(b, x, (top, bottom, left, right), value=-LIMIT if is_max else 0.0)
        return x


def _in_windows(spec: TensorSpec, windows: Sequence[Window]) -> TensorSpec:
    for window in windows:
        spec = replace(spec, placement=with_axes(spec.placement, window.axes, Shard(window.dim)))
        spec = replace(spec, padded=with_size(spec.padded, window.dim, window.share * spec.chips(window.dim)))
    return spec.soiled()


def _divided(b: Builder, sums: Value, both: Sequence[PoolSweep]) -> Value:
    scale = 1 / prod(sweep.kernel for sweep in both if sweep.counts_alike)
    for sweep in (sweep for sweep in both if not sweep.counts_alike):
        spec, dim = sums.spec, sweep.dim
        sizes = {"outputs": spec.padded[dim], "kernel": sweep.kernel, "stride": sweep.stride}
        factors = tables.along(
            b, "inverse_counts", spec, dim, spec.axes(dim), **sizes, counted=sweep.counted, scale=scale
        )
        sums, scale = tables.broadcast(b, "multiply", sums, factors, name="y"), 1
    return sums if scale == 1 else on_chip.elementwise(b, "multiply", sums, scale, name="y", spec=sums.spec)
