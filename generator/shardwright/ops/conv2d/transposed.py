"""A transposed convolution as a plain one of stride 1, which multiplies no stuffed zeros.

Output `q * stride + phase` depends only on inputs near `q`. So a plain conv gives each phase as channels of pixel `q`,
and each chip then lays its own pixels' phases side by side.
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from shardwright.errors import PlanError
from shardwright.ops.conv2d import taps
from shardwright.steps import edges, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.target.hardware import div_up

MOST_TAPS = 2**16


@dataclass(frozen=True)
class Spreading:
    """How a transposed conv spreads each input along one dim."""

    kernel: int
    stride: int
    dilation: int
    crop_before: int  # torch's `padding`
    crop_after: int
    extra: int  # torch's `output_padding`

    def outputs(self, length: int) -> int:
        span = (self.kernel - 1) * self.dilation + 1
        return (length - 1) * self.stride + span + self.extra - self.crop_before - self.crop_after

    def check(self, length: int) -> None:
        if self.extra >= (limit := max(self.stride, self.dilation)):
            message = (
                f"`output_padding` must be less than the stride or the dilation, as in torch. Use at most {limit - 1}."
            )
            raise PlanError(message, "output_padding")
        if self.outputs(length) < 1:
            cropped = self.crop_before + self.crop_after
            message = f"this crops {cropped} from a result of {self.outputs(length) + cropped}, which leaves none."
            raise PlanError(f"{message} Use less padding.", "padding")

    @cached_property
    def offsets(self) -> range:
        """From `q`, of the inputs that any phase reads. They begin at or before it, since padding is never negative."""
        if self.kernel > MOST_TAPS:
            raise PlanError(
                f"a transposed conv's kernel may have {MOST_TAPS:,} taps at most along a dim.", "kernel_size"
            )
        read = [-((tap * self.dilation - self.crop_before) // self.stride) for tap in range(self.kernel)]
        first, last = read[-1], read[0]
        step = gcd(*(offset - first for offset in read)) or 1
        return range(first - div_up(max(first, 0), step) * step, last + 1, step)

    @property
    def padding(self) -> tuple[int, int]:
        """Of the plain conv. Where it would be negative, the result is cropped."""
        return -self.offsets[0], max(div_up(self.outputs(1), self.stride) - 1 + self.offsets[-1], 0)


def repeat_for_phases(b: Builder, x: Value, phases: int) -> Value:
    """Gives a grouped conv all its input channels once for each phase, so that its results come phase by phase."""
    *outer, channels = x.spec.local
    pixels = taps.view(b, on_chip.to_layout(b, x, "row_major"), (1, prod(outer), 1, channels))
    return taps.view(b, edges.join(b, [pixels] * phases, 2, "repeated"), (*outer, phases * channels), "repeated")


def interleave_phases(b: Builder, y: Value, down: int, across: int) -> Value:
    """Each chip's channels run over phases down, phases across, and then the result's own."""
    batch, height, width, depth = y.spec.local
    y = on_chip.to_layout(b, y, "row_major")
    if down > 1 and width > 1:
        y = taps.permute(b, taps.view(b, y, (batch * height, width, down, depth // down)), (0, 2, 1, 3), "phases")
    return taps.view(b, y, (batch, height * down, width * across, depth // (down * across)), "y")
