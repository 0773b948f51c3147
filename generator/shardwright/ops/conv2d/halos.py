"""Chooses how a chip's convolution gets its halos: in a copy of its shard, or from a buffer beside it."""

from collections.abc import Sequence
from functools import partial

from shardwright.errors import PlanError
from shardwright.ops.conv2d import halo_buffer
from shardwright.ops.conv2d.forms import tuning_pins
from shardwright.ops.conv2d.local import LocalConv, convolve
from shardwright.ops.conv2d.patches import Sweep
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.steps.trials import is_faster
from shardwright.steps.windows import Window, pad, take_windows


def convolve_shard(b: Builder, x: Value, conv: LocalConv, both: Sequence[Sweep], windows: Sequence[Window]) -> Value:
    """`windows` are those of the split dims. The result is a per-chip temporary."""
    spec = conv.spec
    copying = partial(_of_a_copy, conv=conv, both=both, windows=windows)
    buffered = partial(_beside_a_buffer, conv=conv, both=both, windows=windows)
    if not any(x.spec.axes(window.dim) and (window.left or window.right > 0) for window in windows):
        return copying(b, x)  # nothing is exchanged, so a pin has nothing to say
    is_conv3d_allowed = spec.op in ("auto", "conv3d") or conv.upsamples or (spec.op is None and spec.halo == "buffer")
    objection = halo_buffer.objection(x.spec, windows, spec.padding_mode)
    if not is_conv3d_allowed or tuning_pins(spec) or spec.config_tensors:
        objection = "is for conv3d, which the other pins rule out"
    if spec.halo:
        if spec.halo == "buffer" and objection:
            raise PlanError(f"`halo: buffer` {objection}. Leave it out.", "halo")
        b.decide("halo", spec.halo, "pinned in the manifest", pinned=True)
        return buffered(b, x) if spec.halo == "buffer" else copying(b, x)
    if objection or not is_faster(b, x, buffered, copying):
        return copying(b, x)
    b.decide("halo", "buffer", "conv3d reads the halos from a small buffer, which is faster than copying the shard")
    return buffered(b, x)


def _of_a_copy(b: Builder, x: Value, conv: LocalConv, both: Sequence[Sweep], windows: Sequence[Window]) -> Value:
    mode = conv.spec.padding_mode
    x = take_windows(b, x, windows, mode)
    padding: list[int] = []
    for sweep in both:
        amounts = (0, 0) if sweep.is_split(b.context) else (sweep.before, sweep.after)
        if mode != "zeros" and any(amounts):  # ttnn pads with zeros only
            x, amounts = pad(b, on_chip.to_layout(b, x, "row_major"), sweep.dim, *amounts, mode), (0, 0)
        padding += amounts
    top, bottom, left, right = padding
    return convolve(b, conv, x, (top, bottom, left, right))


def _beside_a_buffer(b: Builder, x: Value, conv: LocalConv, both: Sequence[Sweep], windows: Sequence[Window]) -> Value:
    rows, columns = ((sweep.before, sweep.before if sweep.is_split(b.context) else sweep.after) for sweep in both)
    x = on_chip.to_layout(b, x, "row_major")
    halos = halo_buffer.halo_arguments(b, x, windows, (rows[0], columns[0]))
    return convolve(b, conv, on_chip.relabel(x, x.spec.per_chip()), (*rows, *columns), halos)
