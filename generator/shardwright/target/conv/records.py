"""What one chip's convolution is, what a manifest may pin about it, and how it is to run."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from shardwright.target.decisions import Decision
from shardwright.target.hardware import TILE, DType, Layout, round_up

Direction = Literal["width", "height"]
ShardLayout = Literal["height", "block", "width"]


@dataclass(frozen=True)
class ConvProblem:
    """One chip's `ttnn.conv2d`, on an interleaved DRAM input of shape [batch, height, width, in_channels]."""

    batch: int
    height: int
    width: int
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    bias: bool = True
    dtype: DType = "bfloat16"  # of the input and the output
    weight_dtype: DType = "bfloat16"
    input_layout: Layout = "tile"  # as the input arrives
    output_layout: Layout = "tile"  # as the caller would like it
    fp32_accumulation: bool = True
    packer_accumulation: bool = False
    config_tensors_in_dram: bool = True

    @property
    def window(self) -> tuple[int, int]:
        """The height and width that the dilated kernel spans."""
        (height, width), (down, across) = self.kernel_size, self.dilation
        return (height - 1) * down + 1, (width - 1) * across + 1

    @property
    def is_matmul(self) -> bool:
        """Whether ttnn runs it as one matmul, which takes no slices and no pins."""
        return self.kernel_size == self.stride == self.dilation == (1, 1) and not any(self.padding)

    @property
    def is_1d(self) -> bool:
        return self.height == self.kernel_size[0] == 1

    @property
    def is_1d_depthwise(self) -> bool:
        """Whether ttnn would take its 1-D depthwise kernel, which is never planned."""
        return self.is_1d and self.groups == self.in_channels == self.out_channels and not self.bias

    @property
    def output_size(self) -> tuple[int, int]:
        top, bottom, left, right = self.padding
        window_height, window_width = self.window
        return (
            (self.height + top + bottom - window_height) // self.stride[0] + 1,
            (self.width + left + right - window_width) // self.stride[1] + 1,
        )

    @property
    def flops(self) -> int:
        """ttnn computes whole tiles of channels, and a grouped conv as a dense one with zeros between the groups."""
        channel_pairs = round_up(self.in_channels, TILE) * round_up(self.out_channels, TILE)
        return 2 * self.batch * prod(self.output_size) * prod(self.kernel_size) * channel_pairs


@dataclass(frozen=True)
class ConvPins:
    """`None` leaves a value to the planner."""

    slice_count: int | None = None
    slice_direction: Direction | None = None
    ttnn_slices: bool = False  # `slices: ttnn`: leave slicing to ttnn's own search
    shard_layout: ShardLayout | None = None
    act_block_h: int | None = None
    act_double_buffer: bool | None = None
    weights_double_buffer: bool | None = None


@dataclass(frozen=True)
class ConvPlan:
    """The arguments for `ttnn.conv2d`, and what the call will then use. Bytes of L1 are per core."""

    slicing: Direction | Literal["l1_full", "ttnn"]
    slice_count: int
    shard_layout: ShardLayout | None  # None: the argument is left out
    act_block_h: int
    act_double_buffer: bool
    weights_double_buffer: bool
    input_layout: Layout  # the caller converts to this first, if the input arrives otherwise
    input_dtype: DType  # likewise
    output_layout: Layout
    output_in_l1: bool  # the caller passes a `memory_config` of DRAM, which the other forms warn about
    programs: int  # of the call, with that move
    l1_bytes: int
    l1_small_bytes: int  # held for as long as the programs stay cached
    config_dram_bytes: int  # likewise
    weight_dram_bytes: int  # the prepared weight and bias
    scratch_dram_bytes: int  # the most that the call holds beside its input, its weights and its result
    decisions: tuple[Decision, ...]
    move_halo: bool = True  # ttnn's `reallocate_halo_output`, which a sliced conv cannot turn off
    untilize_result: bool = False  # the result is flat, and only in row-major is its reshape to an image a view
    zero_bias: bool = False  # the caller passes a bias of zeros, where the problem has none
