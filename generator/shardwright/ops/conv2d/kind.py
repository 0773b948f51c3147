"""Routes a convolution's input, exchanges halos, convolves, and says how the result lies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.ops.conv2d.channels import ChannelSplit, split_channels, splits_of
from shardwright.ops.conv2d.local import convolve
from shardwright.ops.conv2d.patches import Sweep, sweeps
from shardwright.ops.kind import Kind, Strategy, require_images
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.windows import Window, pad, take_windows
from shardwright.target.expressions import Expression
from shardwright.target.hardware import Layout
from shardwright.target.placement import Partial, Shape, Shard, TensorSpec, with_axes, with_size


class Conv2d(Kind[Conv2dSpec]):
    purpose = "A convolution, and any activation that follows it."
    compared = ("kernel_size", "stride", "dilation", "groups", "padding_mode", "activation")
    applies_activation = chooses_layout = True

    def infer(self, spec: Conv2dSpec, inputs: Types, context: Context) -> TensorType:
        x = require_images(spec, inputs["x"])
        return TensorType(
            x.names, (x.shape[BATCH], *(sweep.outputs for sweep in sweeps(spec, x.shape)), spec.out_channels)
        )

    def settings(self, spec: Conv2dSpec, inputs: Types) -> Mapping[str, Expression]:
        sides = tuple(side for sweep in sweeps(spec, inputs["x"].shape) for side in (sweep.before, sweep.after))
        return {**super().settings(spec, inputs), "padding": sides}

    def strategies(self, spec: Conv2dSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        """It converts its input itself, since it can leave out a last change of layout."""
        for choice in splits_of(spec, given, context):
            yield Strategy(None, choice)
            target = _target(spec, given, split_channels(spec, given, context.with_split(choice)), context)
            if (target.placement, target.padded) != (given.placement, given.padded):
                yield Strategy(target.in_layout(given.layout), choice, is_for_sharing=True)

    def wanted_input(self, spec: Conv2dSpec, shape: Shape, context: Context) -> TensorSpec:
        whole = context.whole(shape)
        arrives = context.split(whole, (CHANNELS,)) if spec.input_placement == "sharded" else whole
        windows = [sweep.window(whole, context) for sweep in sweeps(spec, shape) if sweep.is_split(context)]
        return _arranged(whole, split_channels(spec, arrives, context), windows, context)

    def wanted_layout(self, spec: Conv2dSpec, context: Context) -> Layout | None:
        has_halo = any(context.axes(dim) and spec.kernel_size[dim - HEIGHT] > 1 for dim in (HEIGHT, WIDTH))
        return "row_major" if has_halo else "tile"

    def alignment(self, spec: Conv2dSpec, dim: int, after: int) -> int:
        if dim in (HEIGHT, WIDTH):
            return after * spec.stride[dim - HEIGHT]
        return after if dim == BATCH else 1

    def lower(self, b: Builder, spec: Conv2dSpec, x: Value) -> Value:
        context, shape = b.context, x.spec.shape
        _describe(b, spec, shape[CHANNELS])
        split = split_channels(spec, x.spec, context)
        is_pinned = spec.split != "auto" and context.chips(CHANNELS) > 1
        b.decide("split", spec.split if is_pinned else split.form, split.reason, pinned=is_pinned)

        both = sweeps(spec, shape)
        windows = [sweep.window(x.spec, context) for sweep in both if sweep.is_split(context)]
        target = _target(spec, x.spec, split, context)
        x = route(b, x, target.in_layout(self.wanted_layout(spec, context) or "tile"), any_layout=True)
        if context.dtype == "bfloat8_b" and x.spec.layout == "row_major":  # the conv will round these rows to it
            x = on_chip.zero_shared_filler(b, x)
        x = take_windows(b, x, windows, spec.padding_mode)

        padding: list[int] = []
        for sweep in both:
            amounts = (0, 0) if sweep.is_split(context) else (sweep.before, sweep.after)
            if spec.padding_mode == "replicate" and any(amounts):  # ttnn pads with zeros only
                x, amounts = pad(b, on_chip.to_layout(b, x, "row_major"), sweep.dim, *amounts, "replicate"), (0, 0)
            padding += amounts
        top, bottom, left, right = padding
        # Partial sums cannot be activated, and sigmoid would leave filler channels other than zero unnoticed.
        late = spec.activation if split.form == "in" or spec.activation == "sigmoid" else None
        y = convolve(b, spec, x, split, shape[CHANNELS], (top, bottom, left, right), None if late else spec.activation)
        y = _as_share(b, y, spec, target, split, both)
        return on_chip.activate(b, y, late) if late else y


def _describe(b: Builder, spec: Conv2dSpec, in_channels: int) -> None:
    height, width = spec.kernel_size
    details = [
        f"{name} {value}" for name, value in (("stride", spec.stride), ("dilation", spec.dilation)) if value != (1, 1)
    ]
    if spec.groups > 1:
        details.append(f"{spec.groups} groups")
    if spec.activation:
        details.append(f"then {spec.activation}")
    summary = ", ".join([f"{height}x{width} convolution from {in_channels} to {spec.out_channels} channels", *details])
    b.describe("PointwiseConv" if spec.kernel_size == (1, 1) else "Conv", f"{summary}.")


def _target(spec: Conv2dSpec, given: TensorSpec, split: ChannelSplit, context: Context) -> TensorSpec:
    """A chip that holds a dim whole cuts its own window from it."""
    sharded = (sweep for sweep in sweeps(spec, given.shape) if sweep.is_split(context) and given.axes(sweep.dim))
    return _arranged(given, split, [sweep.window(given, context) for sweep in sharded], context)


def _arranged(given: TensorSpec, split: ChannelSplit, windows: Sequence[Window], context: Context) -> TensorSpec:
    """Filler channels need not be zero, since their weights are."""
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
    b: Builder, y: Value, spec: Conv2dSpec, given: TensorSpec, split: ChannelSplit, both: Sequence[Sweep]
) -> Value:
    context, placement = b.context, given.placement
    padded = [given.padded[BATCH], *y.spec.local[1:3], split.out_channels]
    for sweep in both:
        if sweep.is_split(context):
            placement = with_axes(placement, context.axes(sweep.dim), Shard(sweep.dim))
            padded[sweep.dim] *= context.chips(sweep.dim)
    tensor_axes = () if split.form == "none" else context.axes(CHANNELS)
    shape = (given.shape[BATCH], *(sweep.outputs for sweep in both), spec.out_channels)
    result = replace(
        y.spec, shape=shape, padded=tuple(padded), placement=with_axes(placement, tensor_axes, Shard(CHANNELS))
    )
    result = replace(result, dirty=result.filled_dims - {CHANNELS})
    if split.form != "in":
        return on_chip.relabel(y, result)
    partial = on_chip.relabel(y, replace(result, placement=with_axes(placement, tensor_axes, Partial())))
    if spec.output_placement == "replicated" and not spec.activation:
        return partial
    result = replace(result, layout="tile", dtype=context.dtype)
    if split.kept is None:
        return route(b, partial, result)
    in_tiles = with_size(shape, CHANNELS, split.out_channels)
    summed = route(b, on_chip.relabel(y, replace(partial.spec, shape=in_tiles)), replace(result, shape=in_tiles))
    share = on_chip.cut(
        b, summed, CHANNELS, 0, split.kept, "share", comment="The other channels only filled up a tile."
    )
    even = replace(result, padded=with_size(result.padded, CHANNELS, split.kept * context.chips(CHANNELS)))
    return on_chip.relabel(share, even)
