"""Routes a convolution's input, exchanges halos, and convolves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import gcd

from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.conv import Conv1dFields, Conv2dSpec
from shardwright.ops.conv2d.channels import ChannelSplit, split_channels, splits_of
from shardwright.ops.conv2d.doubled import SCALE
from shardwright.ops.conv2d.halos import convolve_shard
from shardwright.ops.conv2d.local import LocalConv
from shardwright.ops.conv2d.patches import Sweep, sides, sweeps
from shardwright.ops.conv2d.variants import FOLDED, AnyConv, Fused, as_plain, fused_with, norm_of, spreadings, upsamples
from shardwright.ops.conv2d.weights import parameters
from shardwright.ops.kind import Kind, Strategy, require_images, require_tokens
from shardwright.ops.pointwise import upsample
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.trials import is_faster
from shardwright.steps.windows import Window
from shardwright.target.expressions import Expression, dict_of
from shardwright.target.hardware import Layout
from shardwright.target.placement import Partial, Shape, Shard, TensorSpec, shape_text, with_axes, with_size

_UPSAMPLING_REASONS = {
    "folded": "a 2x2 conv of the small image gives each of a square's four pixels",
    "first": "the image is upsampled, and then convolved",
}


class Conv2d(Kind[AnyConv]):
    purpose = "A convolution, and any activation that follows it."
    compared = ("kernel_size", "stride", "dilation", "groups", "padding_mode", "output_padding", "activation")
    applies_activation = chooses_layout = True

    def infer(self, spec: AnyConv, inputs: Types, context: Context) -> TensorType:
        x = (require_tokens if isinstance(spec, Conv1dFields) else require_images)(spec, inputs["x"])
        return TensorType(x.names, x.from_device(_result_shape(spec, x.device_shape)))

    def settings(self, spec: AnyConv, inputs: Types) -> Mapping[str, Expression]:
        """As the manifest has them, whatever has been fused."""
        if isinstance(spec, Fused) and spec.own_padding:
            spec = fused_with(spec, padding=spec.own_padding[0], padding_mode=spec.own_padding[1])
        settings = {
            name: value for name in ("kind", *self.compared) if (value := getattr(spec, name, None)) is not None
        }
        settings["padding"] = spec.padding
        if isinstance(spec.padding, str):
            down, across = (sides(as_plain(spec), dim) for dim in (HEIGHT, WIDTH))
            settings["padding"] = across if isinstance(spec, Conv1dFields) else (*down, *across)
        if norm := norm_of(spec):
            settings[FOLDED] = dict_of({"kind": norm.kind, "eps": norm.eps, "affine": norm.affine})
        return settings

    def strategies(self, spec: AnyConv, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        """It converts its input itself, since it can leave out a last change of layout."""
        plain = as_plain(spec)
        for choice in splits_of(plain, given, context):
            yield Strategy(None, choice)
            target = _target(plain, given, split_channels(plain, given, context.with_split(choice)), context)
            if (target.placement, target.padded) != (given.placement, given.padded):
                yield Strategy(target.in_layout(given.layout), choice, is_for_sharing=True)

    def wanted_input(self, spec: AnyConv, shape: Shape, context: Context) -> TensorSpec:
        whole, plain = context.whole(shape), as_plain(spec)
        arrives = context.split(whole, (CHANNELS,)) if spec.input_placement == "sharded" else whole
        windows = [sweep.window(whole, context) for sweep in sweeps(plain, shape) if sweep.is_split(context)]
        return _arranged(whole, split_channels(plain, arrives, context), windows, context)

    def wanted_layout(self, spec: AnyConv, context: Context) -> Layout | None:
        if upsamples(spec):
            return "row_major"
        has_halo = any(context.axes(dim) and as_plain(spec).kernel_size[dim - HEIGHT] > 1 for dim in (HEIGHT, WIDTH))
        return "row_major" if has_halo else "tile"

    def alignment(self, spec: AnyConv, dim: int, after: int) -> int:
        if dim in (HEIGHT, WIDTH):
            growth = SCALE if upsamples(spec) else _phases(spec)[dim - HEIGHT]
            return after // gcd(after, growth) * as_plain(spec).stride[dim - HEIGHT]
        return after if dim == BATCH else 1

    def lower(self, b: Builder, spec: AnyConv, x: Value) -> Value:
        _describe(b, spec, x.spec.shape[CHANNELS])
        if not upsamples(spec):
            return self._convolved(b, x, spec)
        by_phases = partial(self._convolved, spec=spec)

        def in_two_steps(b: Builder, x: Value) -> Value:
            return self._convolved(b, upsample(b, x, (SCALE, SCALE)), fused_with(spec, upsamples=False))

        is_folded = spec.upsample == "folded" if spec.upsample else is_faster(b, x, by_phases, in_two_steps)
        form = "folded" if is_folded else "first"
        reason = _UPSAMPLING_REASONS[form]
        if not (is_folded or spec.upsample):
            reason += ", since 2x2 convs of the small image cannot run, or are estimated to be slower"
        b.decide("upsample", form, reason, pinned=bool(spec.upsample))
        return by_phases(b, x) if is_folded else in_two_steps(b, x)

    def _convolved(self, b: Builder, x: Value, spec: AnyConv) -> Value:
        context, shape, plain = b.context, x.spec.shape, as_plain(spec)
        split = split_channels(plain, x.spec, context)
        is_pinned = spec.split != "auto" and context.chips(CHANNELS) > 1
        b.decide("split", spec.split if is_pinned else split.form, split.reason, pinned=is_pinned)

        both = sweeps(plain, shape)
        windows = [sweep.window(x.spec, context) for sweep in both if sweep.is_split(context)]
        target = _target(plain, x.spec, split, context)
        x = route(b, x, target.in_layout(self.wanted_layout(spec, context) or "tile"), any_layout=True)
        if context.dtype == "bfloat8_b" and x.spec.layout == "row_major":  # the conv will round these rows to it
            x = on_chip.zero_shared_padding(b, x)
        # Partial sums cannot be activated, and sigmoid would make padding nonzero without marking it.
        late = spec.activation if split.form == "in" or spec.activation == "sigmoid" else None
        weights, early = parameters(b, spec, split, shape[CHANNELS]), None if late else spec.activation
        y = convolve_shard(b, x, LocalConv(plain, split, weights, early, _phases(spec), upsamples(spec)), both, windows)
        result = _result_shape(spec, shape)
        for sweep in (sweep for sweep in both if not sweep.is_split(context)):  # the last phases may be too many
            y = on_chip.cut(b, y, sweep.dim, 0, result[sweep.dim], "cropped")
        y = _as_share(b, y, plain, target, split, both, result)
        return on_chip.activate(b, y, late) if late else y


def _phases(spec: AnyConv) -> tuple[int, int]:
    both = spreadings(spec)
    return (both[0].stride, both[1].stride) if both else (1, 1)


def _result_shape(spec: AnyConv, shape: Shape) -> Shape:
    if upsamples(spec):
        return shape[BATCH], SCALE * shape[HEIGHT], SCALE * shape[WIDTH], spec.out_channels
    if not (both := spreadings(spec)):
        return shape[BATCH], *(sweep.outputs for sweep in sweeps(as_plain(spec), shape)), spec.out_channels
    for spreading, length in zip(both, shape[HEIGHT:], strict=False):
        spreading.check(length)
    return shape[BATCH], both[0].outputs(shape[HEIGHT]), both[1].outputs(shape[WIDTH]), spec.out_channels


def _describe(b: Builder, spec: AnyConv, in_channels: int) -> None:
    settings = (("stride", spec.stride), ("dilation", spec.dilation))
    details = [f"{name} {value}" for name, value in settings if value not in (1, (1, 1))]
    if spec.groups > 1:
        details.append(f"{spec.groups} groups")
    if upsamples(spec):
        details.append("after doubling the height and the width")
    if norm_of(spec):
        details.append("with its batch norm")
    if spec.activation:
        details.append(f"then {spec.activation}")
    size = f"{spec.kernel_size}-tap" if isinstance(spec.kernel_size, int) else shape_text(spec.kernel_size)
    what = "transposed convolution" if spreadings(spec) else "convolution"
    summary = ", ".join([f"{size} {what} from {in_channels} to {spec.out_channels} channels", *details])
    name = "TransposedConv" if spreadings(spec) else "PointwiseConv" if spec.kernel_size in (1, (1, 1)) else "Conv"
    b.describe(name, f"{summary}.")


def _target(spec: Conv2dSpec, given: TensorSpec, split: ChannelSplit, context: Context) -> TensorSpec:
    """A chip that holds a dim whole cuts its own window from it."""
    sharded = (sweep for sweep in sweeps(spec, given.shape) if sweep.is_split(context) and given.axes(sweep.dim))
    return _arranged(given, split, [sweep.window(given, context) for sweep in sharded], context)


def _arranged(given: TensorSpec, split: ChannelSplit, windows: Sequence[Window], context: Context) -> TensorSpec:
    """Padding channels need not be zero, since their weights are."""
    spec = context.split(given, (BATCH,))
    placement, padded = spec.placement, list(spec.padded)
    for window in windows:
        placement = with_axes(placement, window.axes, Shard(window.dim))
        padded[window.dim] = window.share * context.chips(window.dim)
    if split.form in ("in", "groups"):
        placement = with_axes(placement, context.axes(CHANNELS), Shard(CHANNELS))
        padded[CHANNELS] = split.in_channels
    return replace(spec, placement=placement, padded=tuple(padded)).soiled()


def _as_share(
    b: Builder, y: Value, spec: Conv2dSpec, given: TensorSpec, split: ChannelSplit, both: Sequence[Sweep], shape: Shape
) -> Value:
    context, placement = b.context, given.placement
    padded = [given.padded[BATCH], *y.spec.local[1:3], split.out_channels]
    for sweep in both:
        if sweep.is_split(context):
            placement = with_axes(placement, context.axes(sweep.dim), Shard(sweep.dim))
            padded[sweep.dim] *= context.chips(sweep.dim)
    tensor_axes = () if split.form == "none" else context.axes(CHANNELS)
    result = replace(
        y.spec, shape=shape, padded=tuple(padded), placement=with_axes(placement, tensor_axes, Shard(CHANNELS))
    )
    result = replace(result, dirty=result.filled_dims - {CHANNELS})
    if split.form != "in":
        return on_chip.relabel(y, result)
    sums = on_chip.relabel(y, replace(result, placement=with_axes(placement, tensor_axes, Partial())))
    if spec.output_placement == "replicated" and not spec.activation:
        return sums
    result = replace(result, layout="tile", dtype=context.dtype)
    if split.kept is None:
        return route(b, sums, result)
    in_tiles = with_size(shape, CHANNELS, split.out_channels)
    summed = route(b, on_chip.relabel(y, replace(sums.spec, shape=in_tiles)), replace(result, shape=in_tiles))
    share = on_chip.cut(
        b, summed, CHANNELS, 0, split.kept, "shard", comment="The other channels only filled up a tile."
    )
    even = replace(result, padded=with_size(result.padded, CHANNELS, split.kept * context.chips(CHANNELS)))
    return on_chip.relabel(share, even)
