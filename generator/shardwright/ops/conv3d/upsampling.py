"""`upsample_time`: the first frame stays, and a causal convolution turns each later one into several."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.video import UpsampleTimeSpec
from shardwright.ops.conv3d.frames import carried_frames, require_video
from shardwright.ops.conv3d.local import CHANNELS, TIME, Convolution, convolve
from shardwright.ops.kind import Kind, Strategy
from shardwright.steps import on_chip, state
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Attribute, Expression, call
from shardwright.target.hardware import Layout
from shardwright.target.placement import Shape, TensorSpec

_SPLIT_DIMS = (0, 2, 3)


class UpsampleTime(Kind[UpsampleTimeSpec]):
    purpose = "Keeps the first frame, and turns each later one into several with a causal convolution."
    boundary_layout = "row_major"
    max_rank = 8
    result_depends_on_roles = True  # `infer` reads the context, to tell a video's first chunk from a later one

    def infer(self, spec: UpsampleTimeSpec, inputs: Types, context: Context) -> TensorType:
        x = require_video(spec, inputs["x"])
        kept = int(context.chunk != "later")
        return x.resized(TIME, kept + (x.shape[TIME] - kept) * spec.factor)

    def settings(self, spec: UpsampleTimeSpec, inputs: Types) -> Mapping[str, Expression]:
        """Of the torch module that holds its weights."""
        frames, ones = spec.kernel_size, (1, 1, 1)
        sides: dict[str, Expression] = {"padding": (frames - 1, 0, 0, 0, 0, 0), "padding_mode": "zeros"}
        return {"kind": "conv3d", "kernel_size": (frames, 1, 1), "stride": ones, "dilation": ones, **sides}

    def strategies(self, spec: UpsampleTimeSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy()]

    def wanted_input(self, spec: UpsampleTimeSpec, shape: Shape, context: Context) -> TensorSpec:
        return context.split(context.whole(shape), _SPLIT_DIMS)

    def wanted_layout(self, spec: UpsampleTimeSpec, context: Context) -> Layout | None:
        return "row_major"

    def alignment(self, spec: UpsampleTimeSpec, dim: int, after: int) -> int:
        return after if dim in _SPLIT_DIMS else 1

    def lower(self, b: Builder, spec: UpsampleTimeSpec, x: Value) -> Value:
        frames, channels = x.spec.shape[TIME], x.spec.shape[CHANNELS]
        b.describe(
            "UpsampleTime", f"Keeps the first frame of {channels} channels, and makes {spec.factor} of each other."
        )
        x = route(b, x, given := b.context.split(x.spec, _SPLIT_DIMS, layout="row_major"))
        convs, reach = _convolutions(b, spec, channels), spec.kernel_size - 1
        carried = carried_frames(b, x, reach) if b.context.chunk and reach else None
        if b.context.chunk == "later":
            parts, window = [], on_chip.concat(b, [carried, x] if carried else [x], TIME, "window")
        elif frames > 1:
            parts = [on_chip.cut(b, x, TIME, 0, 1, "first")]
            window = on_chip.pad_zeros(b, on_chip.cut(b, x, TIME, 1, frames, "rest"), TIME, reach, 0)
        else:  # nothing is convolved, and what is carried is the padding
            parts = [x]
            window = on_chip.cut(b, on_chip.pad_zeros(b, x, TIME, reach, 0), TIME, 0, reach, "zeros") if carried else x
        if carried:
            length = window.spec.local[TIME]
            state.write(b, carried, on_chip.cut(b, window, TIME, length - reach, length, "tail"))
        if frames > 1 or not parts:
            parts.append(_interleaved(b, window, convs))
        y = on_chip.concat(b, parts, TIME, "y")
        y = on_chip.relabel(y, given.resized(TIME, y.spec.local[TIME]))
        return route(b, y, replace(y.spec, layout="tile", dtype="bfloat8_b")) if b.context.dtype == "bfloat8_b" else y


def _convolutions(b: Builder, spec: UpsampleTimeSpec, channels: int) -> list[Convolution]:
    """One for each of the frames that a frame becomes, so that no channels have to be taken apart afterwards."""
    kernel = (spec.kernel_size, 1, 1)
    weight = b.checkpoint_tensor("weight", (spec.factor * channels, channels, *kernel))
    bias = b.checkpoint_tensor("bias", (spec.factor * channels,)) if spec.bias else None

    def rows(tensor: Expression, index: int) -> Expression:
        return tensor and call(Attribute(tensor, "narrow"), 0, index * channels, channels)

    return [
        Convolution(rows(weight, index), rows(bias, index), channels, kernel, suffix=f"_frame_{index}")
        for index in range(spec.factor)
    ]


def _interleaved(b: Builder, x: Value, convs: list[Convolution]) -> Value:
    made = []
    for conv in convs:
        y = on_chip.cut(b, convolve(b, x, conv, (0, 0, 0), "zeros"), CHANNELS, 0, conv.out_channels, "y")
        batch, frames, height, width, channels = y.spec.local
        made.append(on_chip.reshape(b, y, y.spec.per_chip((batch * frames, 1, height * width, channels)), "frames"))
    joined = on_chip.concat(b, made, 1, "interleaved")
    return on_chip.reshape(b, joined, joined.spec.per_chip((batch, frames * len(convs), height, width, channels)))
