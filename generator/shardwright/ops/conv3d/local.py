"""One chip's `ttnn.experimental.conv3d`: its weights, its blocks and the call."""

from dataclasses import dataclass, replace
from itertools import product

from shardwright.graph.blueprint import Split
from shardwright.manifest.kinds.video import BlockPins, Conv3dPaddingMode
from shardwright.ops.numerics import unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.records import Parameter, Value
from shardwright.steps.windows import pad
from shardwright.target.conv import volumes
from shardwright.target.conv.volumes import Blocks, Filter, Triple
from shardwright.target.expressions import MESH_DEVICE, Attribute, Expression, Unpack, call, dict_of, dtype_name
from shardwright.target.hardware import TILE, div_up, round_up
from shardwright.target.placement import shape_text

TIME, CHANNELS = 1, 4
VOLUME = (1, 2, 3)


@dataclass(frozen=True)
class Convolution:
    """Of the whole layer. `weight` and `bias` are expressions of the checkpoint's tensors, in torch's shapes."""

    weight: Expression
    bias: Expression
    out_channels: int
    kernel: Triple
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    groups: int = 1
    split: Split = "none"
    pins: BlockPins = BlockPins()  # noqa: RUF009 (it is frozen)
    suffix: str = ""  # of its members' names, where a layer has several


def convolve(b: Builder, x: Value, conv: Convolution, padding: Triple, mode: Conv3dPaddingMode) -> Value:
    """`x` is the rows that this chip convolves, and `padding` what is still to be added on both sides of each dim.

    The result is a per-chip temporary in rows, whose channels are whole tiles.
    """
    chips = 1 if conv.split == "none" else b.context.chips(CHANNELS)
    shard, outputs = x.spec.local[CHANNELS], round_up(conv.out_channels, TILE * chips)
    whole = Filter(
        shard,
        outputs // chips if conv.split == "out" else outputs,
        conv.kernel,
        conv.stride,
        conv.dilation,
        unblocked(b.context.dtype),
        conv.bias is not None,
        bool(b.compute(compute_defaults(b.context, "conv")).fp32_accumulation),
    )
    pins = volumes.Pins(conv.pins.pixels, conv.pins.in_channels, conv.pins.out_channels)
    part, block = volumes.weight_layout(whole, b.mesh.chip, b.mesh.l1_budget, pins)
    x = on_chip.pad_zeros(b, x, CHANNELS, 0, -shard % block)
    dims = zip(x.spec.local[1:4], padding, whole.extent((1, 1, 1)), conv.stride, strict=True)
    size = tuple((length + 2 * amount - span) // stride + 1 for length, amount, span, stride in dims)
    if part != conv.kernel:
        b.decide("kernel parts", shape_text(part), "the whole kernel's weights do not fit a core, so parts are summed")
        for dim, amount in zip(VOLUME, padding, strict=True):
            x = pad(b, x, dim, amount, amount, mode)
        padding = (0, 0, 0)

    total = None
    for index, starts in enumerate(product(*map(range, (0, 0, 0), conv.kernel, part))):
        kernel = tuple(min(most, length - start) for most, length, start in zip(part, conv.kernel, starts, strict=True))
        own = replace(whole, in_channels=x.spec.local[CHANNELS], kernel=kernel, bias=whole.bias and not index)
        weight, window, suffix = conv.weight, x, conv.suffix + (f"_{index}" if index else "")
        for dim, start, taps, step, length in zip(VOLUME, starts, kernel, own.dilation, own.extent(size), strict=True):
            if part != conv.kernel:
                window = on_chip.cut(b, window, dim, start * step, start * step + length, "part")
            if taps < conv.kernel[dim - 1]:
                weight = call(Attribute(weight, "narrow"), dim + 1, start, taps)
        blocks = volumes.choose_blocks(own, size, block, b.mesh.chip, b.mesh.l1_budget, pins)
        if not index:
            _record(b, blocks, pins)
        operands = _parameters(b, replace(conv, weight=weight, suffix=suffix), own, outputs, block, shard)
        arguments = b.constant(f"conv_arguments{suffix}", dict_of(_arguments(b, own, blocks, padding, mode)))
        y = _call(b, window, own, size, blocks, operands, arguments)
        total = on_chip.elementwise(b, "add", total, y, name="total") if total else y
    assert total
    return total


def _call(
    b: Builder, x: Value, conv: Filter, size: Triple, blocks: Blocks, weights: list[Parameter], arguments: Expression
) -> Value:
    batch = x.spec.local[0]
    result = x.spec.per_chip((batch, *size, conv.out_channels))
    tensors = {name: its.data for name, its in zip(("weight_tensor", "bias_tensor"), weights, strict=False)}
    return b.emit(
        "conv",
        call("ttnn.experimental.conv3d", Unpack(arguments), input_tensor=x, **tensors),
        result,
        "y",
        l1_bytes=volumes.l1_bytes(conv, blocks),
    )


def _record(b: Builder, blocks: Blocks, pins: volumes.Pins) -> None:
    why = "of the blocks that fit L1, these leave the busiest core the least work"
    b.decide("conv3d_blocks.pixels", shape_text(blocks.pixels), why, pinned=bool(pins.pixels))
    b.decide("conv3d_blocks.out_channels", blocks.out_channels, why, pinned=bool(pins.out_channels))
    why = "the largest with the least padding whose patches are no longer than in Tenstorrent's tuned blocks"
    b.decide("conv3d_blocks.in_channels", blocks.in_channels, why, pinned=bool(pins.in_channels))


def _arguments(
    b: Builder, conv: Filter, blocks: Blocks, padding: Triple, mode: Conv3dPaddingMode
) -> dict[str, Expression]:
    """Those at ttnn's default are left out."""
    config: dict[str, Expression] = {
        **dict(zip(("T_out_block", "H_out_block", "W_out_block"), blocks.pixels, strict=True)),
        "C_in_block": blocks.in_channels,
        "C_out_block": blocks.out_channels,
        "compute_with_storage_grid_size": call(Attribute(MESH_DEVICE, "compute_with_storage_grid_size")),
    }
    arguments: dict[str, Expression] = {"output_channels": conv.out_channels, "kernel_size": conv.kernel}
    if conv.dtype != "bfloat16":
        config["weights_dtype"] = dtype_name(conv.dtype)
    if conv.stride != (1, 1, 1):
        arguments["stride"] = conv.stride
    if conv.dilation != (1, 1, 1):
        arguments["dilation"] = config["dilation"] = conv.dilation
    if any(padding):
        arguments |= {"padding": padding, "padding_mode": mode}
    return arguments | {
        "dtype": dtype_name(conv.dtype),
        "config": call("ttnn.Conv3dConfig", **config),
        "compute_kernel_config": b.compute_config(compute_defaults(b.context, "conv")),
    }


def _parameters(b: Builder, conv: Convolution, own: Filter, outputs: int, block: int, shard: int) -> list[Parameter]:
    """ttnn takes them in the dtype of the activations only."""
    axes = () if conv.split == "none" else b.context.axes(CHANNELS)
    summed = b.context.chips(CHANNELS) if conv.split == "in" else 1
    options: dict[str, Expression] = {"groups": conv.groups} if conv.groups > 1 else {}
    if summed > 1:
        options |= {"chips": summed, "shard": shard}
    matrix = call("video_support.conv3d_matrix", conv.weight, outputs=outputs, block=block, **options)
    rows = summed * div_up(shard, block) * block * own.kernel[0] * own.kernel[1] * own.kernel[2]
    split = {int(conv.split != "in"): axes}
    parameters = [b.parameter(f"weight{conv.suffix}", matrix, (rows, outputs), split=split, dtype=own.dtype)]
    if own.bias:
        shape = (1, summed * outputs)
        why = "Only the first chip's shard is not zero, so the sum over chips adds the bias once."
        row, comment = call("runtime.pad_to", conv.bias, shape), why if summed > 1 else None
        parameters.append(
            b.parameter(f"bias{conv.suffix}", row, shape, split={1: axes}, dtype=own.dtype, comment=comment)
        )
    return parameters
