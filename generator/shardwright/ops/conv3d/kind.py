"""Routes a 3-D convolution's input, exchanges halos, convolves, and says how the result is placed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.video import Conv3dSpec
from shardwright.ops.conv2d.channels import SPLIT_REASONS
from shardwright.ops.conv2d.patches import Sweep
from shardwright.ops.conv3d.frames import padded_in_time, require_video
from shardwright.ops.conv3d.local import CHANNELS, TIME, VOLUME, Convolution, convolve
from shardwright.ops.kind import Kind, Strategy
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.steps.windows import pad, take_windows
from shardwright.target.expressions import Attribute, Expression, call
from shardwright.target.hardware import TILE, Layout, round_up
from shardwright.target.placement import Partial, Shape, Shard, TensorSpec, shape_text, with_axes


class Conv3d(Kind[Conv3dSpec]):
    purpose = "A convolution over time, height and width."
    compared = ("kernel_size", "stride", "dilation", "groups", "padding_mode")
    boundary_layout = "row_major"
    max_rank = 8  # so that `infer` refuses a longer tensor, and it is not taken for frames

    def infer(self, spec: Conv3dSpec, inputs: Types, context: Context) -> TensorType:
        x = require_video(spec, inputs["x"])
        if x.shape[CHANNELS] % spec.groups or spec.out_channels % spec.groups:
            counts = f"{x.shape[CHANNELS]} input and {spec.out_channels} output channels"
            raise PlanError(f"{spec.groups} groups do not divide {counts}. Both must be multiples of it.", "groups")
        return TensorType(x.names, (x.shape[BATCH], *(its.outputs for its in sweeps(spec, x.shape)), spec.out_channels))

    def settings(self, spec: Conv3dSpec, inputs: Types) -> Mapping[str, Expression]:
        sides = tuple(side for sweep in sweeps(spec, inputs["x"].shape) for side in (sweep.before, sweep.after))
        modes = {"time_padding_mode": spec.time_padding_mode or spec.padding_mode}
        return {**super().settings(spec, inputs), "padding": sides, **modes}

    def strategies(self, spec: Conv3dSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy(None, split) for split in _splits(spec, context)]

    def wanted_input(self, spec: Conv3dSpec, shape: Shape, context: Context) -> TensorSpec:
        return _arranged(context.whole(shape), sweeps(spec, shape), _splits(spec, context)[0], context)

    def wanted_layout(self, spec: Conv3dSpec, context: Context) -> Layout | None:
        return "row_major"

    def alignment(self, spec: Conv3dSpec, dim: int, after: int) -> int:
        return after * spec.stride[dim - 1] if dim in VOLUME else after if dim == BATCH else 1

    def lower(self, b: Builder, spec: Conv3dSpec, x: Value) -> Value:
        context, channels = b.context, x.spec.shape[CHANNELS]
        _describe(b, spec, channels)
        split = (context.chosen_split if spec.split == "auto" else None) or _splits(spec, context)[0]
        b.decide("split", split, SPLIT_REASONS[split], pinned=split == spec.split)

        time, *plane = every = sweeps(spec, x.spec.shape)
        x = route(b, x, given := _arranged(x.spec, every, split, context))
        windows = [sweep.window(given, context) for sweep in plane if sweep.is_split(context)]
        x = on_chip.to_layout(b, take_windows(b, x, windows, spec.padding_mode), "row_major")
        # ttnn adds padding as it reads, if that is the same on both sides, and of one mode.
        padding, time_mode = [0, 0, 0], spec.time_padding_mode or spec.padding_mode
        for sweep in (sweep for sweep in plane if not sweep.is_split(context)):
            padding[sweep.dim - 1] = even = min(sweep.before, sweep.after)
            x = pad(b, x, sweep.dim, sweep.before - even, sweep.after - even, spec.padding_mode)
        weight: Expression = b.checkpoint_tensor(
            "weight", (spec.out_channels, channels // spec.groups, *spec.kernel_size)
        )
        kernel, (tap, between_taps) = spec.kernel_size, divmod(time.before, spec.dilation[0])
        is_picture = time.length == time.outputs == 1 and time_mode == "zeros" and not context.chunk
        if is_picture and not between_taps and kernel[0] > 1 and tap < kernel[0]:
            b.decide("taps in time", 1, "the input is one frame, so the others would only meet zeros")
            weight, kernel = call(Attribute(weight, "narrow"), 2, tap, 1), (1, *kernel[1:])
        elif time.before == time.after and time_mode == spec.padding_mode and not (given.axes(TIME) or context.chunk):
            padding[0] = time.before
        else:
            x = padded_in_time(b, x, time, given, time_mode)

        bias = b.checkpoint_tensor("bias", (spec.out_channels,)) if spec.bias else None
        geometry = (kernel, spec.stride, spec.dilation, spec.groups)
        conv = Convolution(weight, bias, spec.out_channels, *geometry, split, spec.conv3d_blocks)
        y = convolve(b, x, conv, tuple(padding), spec.padding_mode)
        shape = (given.shape[BATCH], *(sweep.outputs for sweep in every), spec.out_channels)
        return _as_shard(b, y, shape, given, split)


def sweeps(spec: Conv3dSpec, shape: Shape) -> list[Sweep]:
    if spec.padding == "same" and spec.stride != (1, 1, 1):
        raise PlanError("`same` needs a stride of 1, as in torch. Give the amounts instead.", "padding")
    found = []
    for index, unit in enumerate(("frames", "rows", "columns")):
        span = (spec.kernel_size[index] - 1) * spec.dilation[index] + 1
        if spec.causal and index == 0:
            before, after = span - 1, 0
        elif isinstance(spec.padding, str):
            before, after = ((span - 1) // 2, span // 2) if spec.padding == "same" else (0, 0)
        else:
            before, after = spec.padding[2 * index : 2 * index + 2]
        if (padded := before + shape[index + 1] + after) < span:
            message = f"the kernel spans {span} {unit}, and the padded input has {padded}."
            raise PlanError(f"{message} Use a smaller kernel or dilation, or more padding.", "kernel_size")
        found.append(Sweep(index + 1, shape[index + 1], span, spec.stride[index], before, after))
    return found


def _splits(spec: Conv3dSpec, context: Context) -> list[Split]:
    """The first is for a layer on its own. A chip computes whole tiles of channels, so one tile is not split."""
    if context.chips(CHANNELS) == 1:
        if spec.split in ("in", "out") and context.roles_are_auto and context.mesh.chips > 1:
            raise PlanError(f"`split: {spec.split}` needs an axis with the `tensor` role.", "split")
        return ["none"]
    if spec.split != "auto":
        return [spec.split]
    return ["out", "in", "none"] if spec.out_channels > TILE else ["none", "in"]


def _describe(b: Builder, spec: Conv3dSpec, channels: int) -> None:
    named = (("stride", spec.stride), ("dilation", spec.dilation))
    details = [f"{name} {value}" for name, value in named if value != (1, 1, 1)]
    if spec.groups > 1:
        details.append(f"{spec.groups} groups")
    if spec.causal:
        details.append("causal in time")
    what = f"{shape_text(spec.kernel_size)} convolution from {channels} to {spec.out_channels} channels"
    b.describe("CausalConv3d" if spec.causal else "Conv3d", f"{', '.join([what, *details])}.")


def _arranged(given: TensorSpec, every: Sequence[Sweep], split: Split, context: Context) -> TensorSpec:
    """Padding channels need not be zero, since their weights are."""
    spec = context.split(given, (BATCH,), layout="row_major")
    placement, padded = spec.placement, list(spec.padded)
    for window in (sweep.window(given, context) for sweep in every if sweep.is_split(context)):
        placement = with_axes(placement, window.axes, Shard(window.dim))
        padded[window.dim] = window.share * context.chips(window.dim)
    if split == "in":
        axes, chips = context.axes(CHANNELS), context.chips(CHANNELS)
        placement = with_axes(placement, axes, Shard(CHANNELS))
        is_split = given.axes(CHANNELS) == axes
        padded[CHANNELS] = given.padded[CHANNELS] if is_split else round_up(given.shape[CHANNELS], chips * TILE)
    return replace(spec, placement=placement, padded=tuple(padded)).soiled()


def _as_shard(b: Builder, y: Value, shape: Shape, given: TensorSpec, split: Split) -> Value:
    context, axes = b.context, () if split == "none" else b.context.axes(CHANNELS)
    if split == "none":
        y = on_chip.cut(b, y, CHANNELS, 0, shape[CHANNELS], "y", comment="The other channels only filled up a tile.")
    chips = [given.chips(dim) for dim in range(CHANNELS)] + [context.chips(CHANNELS) if split == "out" else 1]
    padded = tuple(size * count for size, count in zip(y.spec.local, chips, strict=True))
    result = replace(y.spec, shape=shape, padded=padded, placement=with_axes(given.placement, axes, Shard(CHANNELS)))
    result = replace(result, dirty=result.filled_dims - {CHANNELS})
    tiles = replace(result, layout="tile", dtype=context.dtype)
    if split == "in":
        return route(
            b, on_chip.relabel(y, replace(result, placement=with_axes(result.placement, axes, Partial()))), tiles
        )
    y = on_chip.relabel(y, result)
    return route(b, y, tiles) if context.dtype == "bfloat8_b" else y
