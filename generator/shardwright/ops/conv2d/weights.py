"""From a checkpoint's tensors to the weight and bias of the plain 2-D convolution that each chip runs."""

from shardwright.errors import PlanError
from shardwright.manifest.kinds.conv import Conv1dFields
from shardwright.ops.conv2d.channels import ChannelSplit
from shardwright.ops.conv2d.variants import FOLDED, AnyConv, norm_of, spreadings
from shardwright.ops.per_channel import batch_norm_terms
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS
from shardwright.steps.records import Parameter
from shardwright.target.expressions import Attribute, Expression, call
from shardwright.target.hardware import DType
from shardwright.target.placement import Shape

_PARAMETRIZED = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}


def parameters(b: Builder, spec: AnyConv, split: ChannelSplit, in_channels: int) -> tuple[Parameter, Parameter | None]:
    """They stay on the host, because ttnn lays them out anew for each input shape."""
    axes = () if split.form == "none" else b.context.axes(CHANNELS)
    chips, outputs = b.context.chips(CHANNELS) if axes else 1, spec.out_channels
    dtype: DType = "bfloat16" if b.context.weight_dtype == "bfloat16" else "float32"
    both = spreadings(spec)
    phases = both[0].stride * both[1].stride if both else 1

    def parameter(name: str, value: Expression, shape: Shape, dim: int, comment: str | None = None) -> Parameter:
        return b.parameter(
            name, value, shape, split={dim: axes}, dtype=dtype, layout="row_major", on_host=True, comment=comment
        )

    size = (1, spec.kernel_size) if isinstance(spec.kernel_size, int) else spec.kernel_size
    given = (outputs, in_channels // spec.groups, *size)
    shape: Shape = (split.out_channels, split.in_channels // split.groups, *size)
    weight, bias = _as_one_conv(b, spec, in_channels)
    comment = None
    if split.kept:
        weight = _in_whole_tiles(weight, given, shape, chips, split.kept)
        comment = f"Each chip's {split.kept} output channels are padded to whole tiles, for the reduce-scatter."
    elif shape != given:
        weight = call("runtime.pad_to", weight, shape)
    is_summed = split.form == "in"
    if both:
        sweeps = (
            (its.stride, its.dilation, its.crop_before, its.offsets[0], its.offsets.step, len(its.offsets))
            for its in both
        )
        weight = call("convs.by_phases", weight, *sweeps, shards=1 if is_summed else chips)
        shape = (phases * shape[0], shape[1], *(len(its.offsets) for its in both))
    weight = parameter("weight", weight, shape, int(is_summed), comment)
    if bias is None:
        return weight, None

    shape = (1, 1, 1, split.out_channels * (chips if is_summed else 1))
    bias = _in_whole_tiles(bias, (outputs,), (split.out_channels,), chips, split.kept) if split.kept else bias
    bias = call("runtime.pad_to", bias, shape)
    if phases > 1:
        bias, shape = call("convs.for_each_phase", bias, phases=phases, shards=chips), (1, 1, 1, phases * shape[3])
    comment = (
        "Only the first chip's shard is not zero, so the sum over chips adds the bias once." if is_summed else None
    )
    return weight, parameter("bias", bias, shape, 3, comment)


def _as_one_conv(b: Builder, spec: AnyConv, in_channels: int) -> tuple[Expression, Expression]:
    """The weight as [outputs, inputs of a group, height, width], and the bias if there is one, with any batch norm."""
    first, second = (in_channels, spec.out_channels) if spreadings(spec) else (spec.out_channels, in_channels)
    if isinstance(spec, Conv1dFields):
        weight = _of_one_row(b, spec, (first, second // spec.groups, spec.kernel_size), in_channels)
    else:
        weight = b.checkpoint_tensor("weight", (first, second // spec.groups, *spec.kernel_size))
    if spreadings(spec):
        weight = call("convs.outputs_first", weight, groups=spec.groups)
    bias: Expression = b.checkpoint_tensor("bias", (spec.out_channels,)) if spec.bias else None
    if norm := norm_of(spec):
        scale, bias = batch_norm_terms(b, norm, spec.out_channels, f"{FOLDED}.", bias)
        weight = call("convs.scale_outputs", weight, scale)
    return weight, bias


def _of_one_row(b: Builder, spec: Conv1dFields, shape: Shape, in_channels: int) -> Expression:
    if spec.shared_kernel and not in_channels == spec.out_channels == spec.groups:
        message = f"`shared_kernel` is for a depthwise conv. Set `groups` and `out_channels` to {in_channels}."
        raise PlanError(message, "shared_kernel")
    stored = (1, 1, shape[2]) if spec.shared_kernel else shape
    weight: Expression
    if spec.weight_norm:
        norms, directions = b.checkpoint_tensor("weight_g", (stored[0], 1, 1)), b.checkpoint_tensor("weight_v", stored)
        b.declare(old_names=_PARAMETRIZED)
        weight = call("convs.with_norms", directions, norms)
    else:
        weight = b.checkpoint_tensor("weight", stored)
    if stored != shape:
        weight = call(Attribute(weight, "repeat"), in_channels, 1, 1)
    return call(Attribute(weight, "unsqueeze"), 2)


def _in_whole_tiles(value: Expression, given: Shape, shape: Shape, chips: int, share: int) -> Expression:
    """Pads to `shape`, with the padding of the leading dim after each chip's `share`, and not all at the end."""
    even = (chips * share, *given[1:])
    value = value if even == given else call("runtime.pad_to", value, even)
    shares = call(Attribute(value, "unflatten"), 0, (chips, share))
    padded = call("runtime.pad_to", shares, (chips, shape[0] // chips, *shape[1:]))
    return call(Attribute(padded, "flatten"), 0, 1)
