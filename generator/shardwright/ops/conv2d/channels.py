"""Which channels of a convolution the `tensor` role splits."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.steps import collectives
from shardwright.steps.context import CHANNELS, Context
from shardwright.target import estimate
from shardwright.target.hardware import TILE, TILE_BYTES, div_up, round_up
from shardwright.target.placement import TensorSpec

Form = Literal["none", "out", "in", "groups"]

SPLIT_REASONS: dict[Form, str] = {
    "none": "every chip computes all channels",
    "out": "each chip computes its own output channels from all input channels",
    "in": "each chip convolves its own input channels, and a reduce-scatter sums the results",
    "groups": "each chip holds whole groups, so nothing is sent",
}


@dataclass(frozen=True)
class ChannelSplit:
    """Counts are of all chips together, with padding."""

    form: Form
    in_channels: int
    out_channels: int
    groups: int
    reason: str
    kept: int | None = None  # of each chip's scattered channels, where the rest only fills up a tile


def split_channels(spec: Conv2dSpec, given: TensorSpec, context: Context) -> ChannelSplit:
    """The choice does not depend on the size of the image, so that all of a module's shapes share their weights."""
    channels, chips = given.shape[CHANNELS], context.chips(CHANNELS)
    for count, field in ((channels, "groups"), (spec.out_channels, "out_channels")):
        if count % spec.groups:
            message = f"{spec.groups} groups do not divide {channels} input and {spec.out_channels} output channels."
            raise PlanError(f"{message} Both must be multiples of `groups`.", field)
    if chips == 1:
        if spec.split in ("in", "out") and context.roles_are_auto and context.mesh.chips > 1:
            raise PlanError(f"`split: {spec.split}` needs an axis with the `tensor` role.", "split")
        return ChannelSplit("none", channels, spec.out_channels, spec.groups, "no axis has the `tensor` role")
    if spec.split != "auto":
        return _split(_form(spec.split, spec), spec, given, context)
    if context.chosen_split:
        return _split(_form(context.chosen_split, spec), spec, given, context, ", which suits the layers around it")
    fastest = splits_of(spec, given, context)[0]
    return _split(_form(fastest, spec), spec, given, context, ", which is estimated to be fastest")


def splits_of(spec: Conv2dSpec, given: TensorSpec, context: Context) -> list[Split]:
    """Those that it can take. The first is the fastest for this layer alone."""
    if context.chips(CHANNELS) == 1:
        return ["none"]
    if spec.split != "auto":
        return [spec.split]

    def seconds(split: Split) -> float:
        return _seconds_per_pixel(_split(_form(split, spec), spec, given, context), spec, given, context)

    splits: list[Split] = ["none", "out"] if spec.groups > 1 else ["none", "out", "in"]
    return sorted(splits, key=seconds)


def _form(split: Split, spec: Conv2dSpec) -> Form:
    return "groups" if spec.groups > 1 and split != "none" else split


def _split(form: Form, spec: Conv2dSpec, given: TensorSpec, context: Context, why: str = "") -> ChannelSplit:
    inputs, outputs, groups, chips = given.shape[CHANNELS], spec.out_channels, spec.groups, context.chips(CHANNELS)
    kept = None
    if form == "out":
        outputs = round_up(outputs, chips)
    elif form == "in":
        is_split = given.axes(CHANNELS) == context.axes(CHANNELS)
        inputs = given.padded[CHANNELS] if is_split else round_up(inputs, chips)
        outputs = round_up(outputs, TILE * chips)  # a reduce-scatter is one program only for whole tiles
        share = div_up(spec.out_channels, chips)
        if share % TILE and spec.output_placement != "replicated":  # other layers expect even shards
            kept = share
    elif form == "groups":
        groups = round_up(groups, chips)
        inputs, outputs = inputs // spec.groups * groups, outputs // spec.groups * groups
    return ChannelSplit(form, inputs, outputs, groups, SPLIT_REASONS[form] + why, kept)


def _seconds_per_pixel(split: ChannelSplit, spec: Conv2dSpec, given: TensorSpec, context: Context) -> float:
    chips, value_bytes = context.chips(CHANNELS), TILE_BYTES[context.dtype] / TILE**2
    takes_split, yields_split = split.form in ("in", "groups"), split.form in ("out", "groups")
    inputs = round_up(div_up(split.in_channels, chips if takes_split else 1), TILE) * prod(spec.stride)
    outputs = round_up(div_up(split.out_channels, chips if yields_split else 1), TILE)
    gathered = inputs if given.axes(CHANNELS) and not takes_split else 0
    received = (gathered + (outputs if split.form == "in" else 0)) * value_bytes * (chips - 1) / chips
    flops = 2 * inputs * outputs * prod(spec.kernel_size) / prod(spec.stride)
    chip = context.mesh.chip
    work = estimate.work_seconds(chip, programs=0, dram_bytes=(inputs + outputs) * value_bytes, flops=flops)
    return work + estimate.link_seconds(chip, received_bytes=received, hops=0, links=collectives.links(context))
